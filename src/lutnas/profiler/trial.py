"""Running one model alone in a new process: in a loop as an app will, or under a profiler."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from json import JSONDecodeError
from statistics import median

import numpy as np

from lutnas._util.units import check_choice, frames_a_second, seconds
from lutnas.devices import Device
from lutnas.devices.base import Health
from lutnas.errors import InputError, LutnasError
from lutnas.lut_data.summary import Floats
from lutnas.profiler.bench import Bench, ModelError, Setup, Subject
from lutnas.profiler.engine import MAX_CALLS, Calls, Startup, Timer
from lutnas.progress import Progress
from lutnas.runtimes.breakdown import OperatorTime, read_breakdown
from lutnas.runtimes.model_files import FedFile

PERCENTILES = {"median": 50, "p90": 90, "p99": 99}
SECONDS = 2.0  # a trial's length, unless it has a duration or runs until the device is hot
_FEWEST_CALLS = {"median": 20, "p90": 100, "p99": 500}
_OVERRUN = 10  # A trial may run this many times its usual length to make that many calls.
_JUDGED_SHARE = 0.25  # of a long run, at its end
_STRETCH_S = 0.1  # one request's calls
_MOMENTS = 40
_PAIRS = 7
_PLAIN_MS = 25

# A device keeps its full speed until it reaches a limit, and only then throttles. So a trial until
# it is hot runs for a minimum time, and for as long as the device gets slower or warmer.
SHORTEST_S = 120.0
LONGEST_S = 600.0
CHECK_EVERY_S = 10.0
_TOLERATED_RISE = 0.01  # of the latency
_TOLERATED_RISE_C = 0.5

Series = Sequence[tuple[float, float]]  # each value after its time in seconds

_PROFILED_MS = 1000
_FEWEST_PROFILED_CALLS = 5
_MOST_PROFILED_CALLS = 30


@dataclass(frozen=True)
class Workload:
    """How the model will be called, and which statistic of its times a budget applies to."""

    statistic: str = "median"
    fps: float | None = None
    duration_s: float | None = None
    until_hot: bool = False  # in place of a duration

    @classmethod
    def given(
        cls, statistic: str, fps: float | str | None, duration: float | str | None
    ) -> "Workload":
        """Return the workload that the user's options describe, after checking them."""
        check_choice("statistic", statistic, list(PERCENTILES))
        return cls(
            statistic,
            None if fps is None else frames_a_second(fps),
            None if duration is None else seconds(duration),
        )

    def sustained_on(self, device: Device) -> "Workload":
        """Return the workload for checking a budget: a phone or a board runs until it is hot."""
        return replace(self, until_hot=device.is_remote and not self.duration_s)

    @property
    def is_long(self) -> bool:
        """Whether it may heat the device, so that only its end is judged."""
        return self.until_hot or bool(self.duration_s)

    @property
    def is_plain(self) -> bool:
        """Whether it loads the device as a profile does, so that their paces are comparable."""
        return not self.fps and not self.duration_s

    @property
    def percentile(self) -> int:
        return PERCENTILES[self.statistic]

    def check(self, setup: Setup) -> None:
        """Refuse what the setup's back end cannot time."""
        backend = setup.engine.backend
        if self.fps and not backend.paces:
            raise InputError(
                f"{backend.runner} cannot pace its calls. Leave out --fps, or use --runtime litert."
            )

    def __str__(self) -> str:
        loop = f"at {self.fps:g} calls a second" if self.fps else "in a plain loop"
        end = f", over the last quarter of {self.duration_s:g} s" if self.duration_s else ""
        if self.until_hot:
            end = f", once the device is hot (within {LONGEST_S / 60:g} min)"
        return f"the {self.statistic} {loop}{end}"


@dataclass(frozen=True)
class Trial:
    workload: Workload
    stretches: list[Calls]  # from 0 s
    startup: Startup
    pacing_ratio: float = 1.0  # of paced calls to those of a plain loop, a moment apart

    @cached_property
    def calls_ms(self) -> Floats:
        """Return the times of the calls that are judged."""
        return np.concatenate([each.ms for each in self._judged])

    def percentile_ms(self, statistic: str) -> float:
        return float(np.percentile(self.calls_ms, PERCENTILES[statistic]))

    @cached_property
    def held_ms(self) -> float:
        """Return the time that is held to the budget: the workload's statistic of the calls."""
        return self.percentile_ms(self.workload.statistic)

    @cached_property
    def shape(self) -> float:
        """Return the held time divided by a plain loop's median at the same moment.

        This ratio does not depend on the device's pace.
        """
        parts = np.array_split(self.calls_ms, max(len(self.calls_ms) // 25, 1))
        ratios = np.concatenate([part / np.median(part) for part in parts])
        return float(np.percentile(ratios, self.workload.percentile)) * self.pacing_ratio

    @property
    def falls_behind(self) -> bool:
        """Whether the median call is too slow for the frame rate."""
        return self.percentile_ms("median") * (self.workload.fps or 0) > 1000

    @property
    def length_s(self) -> float:
        return self.workload.duration_s or self.stretches[-1].at_s

    @property
    def was_cut_short(self) -> bool:
        """Whether its latency was still rising when it had run for the longest time."""
        return self.workload.until_hot and is_slowing(self.stretches)

    def warnings(self, device: str) -> list[str]:
        """Return warnings about problems that the held time does not show."""
        found = []
        if self.falls_behind:
            found.append(f"On {device} it cannot keep up with {self.workload.fps:g} a second.")
        if self.was_cut_short:
            found.append(
                f"{device} was still slowing after {LONGEST_S / 60:g} min, and was judged "
                "there. If your app runs for longer, give that as --duration."
            )
        return found

    def timeline(self, most: int = _MOMENTS) -> list[tuple[float, float, float]]:
        """Return the start, the median and the slowest call of each equal part of the run."""
        ends = np.linspace(0, len(self.stretches), min(most, len(self.stretches)) + 1).astype(int)
        moments = []
        for start, stop in pairwise(ends):
            part = self.stretches[start:stop]
            calls_ms = np.concatenate([each.ms for each in part])
            began_s = round(part[0].at_s, 3)
            moments.append((began_s, float(np.median(calls_ms)), calls_ms.max().item()))
        return moments

    @property
    def _judged(self) -> list[Calls]:
        """Return the stretches that count: all of a brief run, or the end of a long one."""
        if not self.workload.is_long:
            return self.stretches
        from_s = (1 - _JUDGED_SHARE) * self.length_s
        return [each for each in self.stretches if each.at_s >= from_s] or self.stretches[-1:]


def run_trial(bench: Bench, subject: Subject, workload: Workload, share: float = 1) -> Trial:
    """Time one model alone. `share` shortens a brief trial. A lost worker starts it again."""
    return bench.alone(subject, partial(_run, bench, workload, share * SECONDS))


def start_up(bench: Bench, subject: Subject) -> Startup:
    """Measure the costs of starting, with just enough calls for the memory to peak."""

    def briefly(timer: Timer, model: int) -> Startup:
        list(timer.time([(model, 0, 3)]))
        return timer.startup(model)

    return bench.alone(subject, briefly)


def _run(bench: Bench, workload: Workload, usual_s: float, timer: Timer, model: int) -> Trial:
    loop = _Loop(timer, model, workload.fps, bench.engine.launches_each_visit)
    if workload.until_hot:
        _run_until_hot(loop, bench, workload)
    else:
        length_s = workload.duration_s or usual_s
        fewest = 0 if workload.duration_s else _FEWEST_CALLS[workload.statistic]
        while loop.elapsed_s < length_s * (_OVERRUN if loop.count < fewest else 1):
            bench.on_progress(Progress(f"Timing {workload}", min(loop.elapsed_s / length_s, 1)))
            loop.advance(length_s)
    # Plain calls come last, so that they warm nothing for the paced ones.
    ratio = _pacing_ratio(timer, model, loop.period_ms, loop.call_ms) if workload.fps else 1.0
    return Trial(workload, loop.stretches, timer.startup(model), ratio)


def _run_until_hot(loop: "_Loop", bench: Bench, workload: Workload) -> None:
    """Run until the device gets neither slower nor warmer, or the time limit is reached."""
    temperatures = Heating()
    while loop.elapsed_s < LONGEST_S:
        check_s = min(loop.elapsed_s + CHECK_EVERY_S, LONGEST_S)
        while loop.elapsed_s < check_s:
            bench.on_progress(Progress(f"Timing {workload}", loop.elapsed_s / LONGEST_S))
            loop.advance(check_s)
        temperatures.record(loop.elapsed_s, bench.device.health())
        if loop.elapsed_s < SHORTEST_S:
            continue
        if not (temperatures.is_warming() or is_slowing(loop.stretches)):
            return


class _Loop:
    """A model that is called again and again, and the times so far."""

    def __init__(self, timer: Timer, model: int, fps: float | None, is_launched: bool) -> None:
        self._timer = timer
        self._model = model
        self._is_launched = is_launched
        self.period_ms = 1000 / fps if fps else 0
        [probe] = timer.time([(model, 3, 3)])
        self.call_ms = median(probe.ms)
        self._step_s = max(self.call_ms, self.period_ms) / 1000
        stretch_s = 1 if is_launched else _STRETCH_S
        self._calls = min(math.ceil(stretch_s / self._step_s), MAX_CALLS)
        self._origin_s = 0.0
        self.stretches: list[Calls] = []
        self.count = 0
        self.elapsed_s = 0.0

    def advance(self, end_s: float) -> None:
        """Time up to a second's calls at once, so that the device does not rest between them."""
        if self._is_launched:
            requests = [(self._model, 2, self._calls)]
        else:
            ahead_s = np.clip(end_s - self.elapsed_s, _STRETCH_S, 1)
            stretches = math.ceil(ahead_s / (self._calls * self._step_s))
            requests = [(self._model, 0, self._calls)] * min(stretches, 200)
        for each in self._timer.time(requests, self.period_ms):
            if not self.stretches:
                self._origin_s = each.at_s
            self.stretches.append(each._replace(at_s=each.at_s - self._origin_s))
            self.count += len(each.ms)
        last = self.stretches[-1]
        self.elapsed_s = last.at_s + self._calls * max(median(last.ms), self.period_ms) / 1000


def _pacing_ratio(timer: Timer, model: int, period_ms: float, call_ms: float) -> float:
    """Return how many times slower a paced call is than a plain one, and at least 1.

    The two are timed in close pairs, since the device's pace may change at any moment.
    """
    calls = min(math.ceil(_PLAIN_MS / call_ms), MAX_CALLS)
    pairs = _PAIRS if period_ms < 200 else 1
    ratios = []
    for _ in range(pairs):
        [paced] = timer.time([(model, 0, 4)], period_ms)
        [plain] = timer.time([(model, calls, calls)])
        ratios.append(median(paced.ms[-3:]) / median(plain.ms))
    return max(median(ratios), 1)


@dataclass
class Heating:
    """The temperatures that a device has reported since a trial began."""

    hottest_c: list[tuple[float, float]] = field(default_factory=list)
    battery_c: list[tuple[float, float]] = field(default_factory=list)

    def record(self, at_s: float, health: Health) -> None:
        if health.hottest_c is not None:
            self.hottest_c.append((at_s, health.hottest_c))
        if health.battery_c is not None:
            self.battery_c.append((at_s, health.battery_c))

    def is_warming(self) -> bool:
        """Whether a sensor read more in the last quarter of the run than in the second."""
        return any(
            _median_of(series, 0.75, 1) > _median_of(series, 0.25, 0.5) + _TOLERATED_RISE_C
            for series in (self.hottest_c, self.battery_c)
            if series
        )


def is_slowing(stretches: Sequence[Calls]) -> bool:
    """Whether the calls took longer at the end of the run than in its second quarter."""
    series = [(each.at_s, median(each.ms)) for each in stretches]
    # Throttling that has only just begun does not move the last quarter's median.
    latest_ms = max(_median_of(series, 0.75, 1), _median_of(series, 0.97, 1))
    return latest_ms > _median_of(series, 0.25, 0.5) * (1 + _TOLERATED_RISE)


def _median_of(series: Series, start: float, stop: float) -> float:
    """Return the median between two shares of the run's length.

    If no value lies between them, return the first value of the series.
    """
    end_s = series[-1][0]
    values = [value for at_s, value in series if start * end_s <= at_s <= stop * end_s]
    return median(values or [series[0][1]])


def check_profiler(setup: Setup) -> None:
    """Refuse a breakdown where the runtime has no profiler that we can read."""
    if not setup.engine.backend.has_profiler:
        raise InputError(
            f"{setup.conditions.runtime} tells no operator's time on that device. "
            "Leave out --breakdown and --csv."
        )


def time_operators(bench: Bench, subject: Subject, call_ms: float) -> list[OperatorTime] | None:
    """Return each operator's time. If the profiler fails, report why and return None."""
    file = subject.source
    assert isinstance(file, FedFile)
    calls = min(max(round(_PROFILED_MS / call_ms), _FEWEST_PROFILED_CALLS), _MOST_PROFILED_CALLS)

    def profiled(timer: Timer, model: int) -> bytes:
        list(timer.time([(model, 0, calls)]))
        return timer.events(model)

    try:
        events = bench.alone(replace(subject, kind="profiled"), profiled)
        if times := read_breakdown(events, file, bench.conditions.accelerator != "cpu"):
            return times
        why = "its profiler saw no operator"
    except JSONDecodeError:
        why = "its profiler's file was cut short, as on a full disk"
    except LutnasError as error:  # The model has just run, so the profiler is at fault.
        cause = error.cause if isinstance(error, ModelError) else error
        why = f"its profiler failed: {cause}"
    bench.on_progress(Progress(f"There is no breakdown of {subject.key}, since {why.rstrip('.')}."))
    return None
