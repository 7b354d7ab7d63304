"""How long a run will take: from trial steps at first, and then from the real ones."""

from statistics import median
from time import monotonic

from lutnas.nas.matchnas.steps import Steps

_TRIALS = 5
_TRIAL_SECONDS = 5


class Forecast:
    def __init__(self, steps: Steps, done: int) -> None:
        settings = steps.run.settings
        self._phases = [
            range(done, settings.warmup_steps),
            range(max(done, settings.warmup_steps), settings.total_steps),
        ]
        self._seconds = [_trial(steps, phase) for phase in self._phases]
        self._counts = [_TRIALS, _TRIALS]

    def learn(self, step: int, seconds: float) -> None:
        phase = step in self._phases[1]
        self._counts[phase] += 1
        self._seconds[phase] += (seconds - self._seconds[phase]) / self._counts[phase]

    def seconds_left(self, done: int) -> float:
        left = [len(range(max(done, phase.start), phase.stop)) for phase in self._phases]
        return sum(count * each for count, each in zip(left, self._seconds, strict=True))


def _trial(steps: Steps, phase: range) -> float:
    """The gradients are thrown away."""
    weights = [weight.requires_grad_() for weight in steps.supernet.weights.values()]
    times: list[float] = []
    for step in phase[: min(_TRIALS, 1 + len(phase) // 20)]:
        if sum(times) < _TRIAL_SECONDS:
            began = monotonic()
            steps.back_propagate(step).item()
            times.append(monotonic() - began)
    for weight in weights:
        weight.grad = None
        weight.requires_grad_(False)
    return median(times or [0.0])
