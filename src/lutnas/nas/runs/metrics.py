"""A run's progress: the rows of metrics.csv, and the time that is left."""

import math
from dataclasses import dataclass, field
from time import monotonic
from typing import Annotated

import numpy as np
from msgspec import Meta

from lutnas._util.deadline import Deadline
from lutnas.images.split import Data
from lutnas.nas.runs.run import METRICS_VERSION, Run
from lutnas.nas.runs.trained import CachedData, Trained
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import accuracy, batch_size
from lutnas.nas.training.loop import Learner
from lutnas.nas.training.settings import Settings
from lutnas.spaces import Architecture

_ROWS = (10, 50)  # in a short run and in a long one
_TRIALS = 6  # in each phase
_TRIAL_SECONDS = 10
_CLOSING_STEPS = 15  # it takes about as long as these to validate a finished run
_LEAST_SHARE = 0.3  # of a run's steps, which are taken however late it is


@dataclass
class Metrics:
    """What a checkpoint keeps of a run's curves.

    `recent` sums the loss, the mask rate and the steps since the last row.
    """

    recent: Annotated[list[float], Meta(min_length=3, max_length=3)] = field(
        default_factory=lambda: [0.0, 0.0, 0.0]
    )
    rows: list[dict[str, object]] = field(default_factory=list)
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0

    def add_step(self, loss: float, mask_rate: float) -> None:
        self.recent = [sum(pair) for pair in zip(self.recent, [loss, mask_rate, 1], strict=True)]

    def add_row(self, run: Run, data: Data, supernet: Supernet, done: int) -> None:
        settings = run.settings
        loss, mask_rate, count = self.recent
        calibration = data.pool[: 2 * batch_size(run.image_side)]
        if done == settings.total_steps:  # the last row must agree with the summary
            calibration = Trained(run, supernet, CachedData.read(run.samples)).calibration

        def validated(arch: Architecture) -> float | None:
            if not len(data.validation):
                return None
            return accuracy(supernet, arch, calibration, data.validation)

        row: dict[str, object] = {
            "step": done,
            "phase": "warm-up" if done <= settings.warmup_steps else run.method,
            "seconds": round(self.seconds, 1),
            "learning_rate": settings.learning_rate_at(done - 1),
            "loss": loss / count,
            "mask_rate_percent": None if math.isnan(mask_rate) else 100 * mask_rate / count,
            "smallest_accuracy_percent": validated(run.landmarks["smallest"]),
            "largest_accuracy_percent": validated(run.landmarks["largest"]),
            "format_version": METRICS_VERSION,
        }
        self.rows.append(row)
        self.recent = [0.0, 0.0, 0.0]

    def headline(self, settings: Settings, done: int) -> str:
        last = self.rows[-1] if self.rows else {}
        figures = {
            "mask": last.get("mask_rate_percent"),
            "validation": last.get("largest_accuracy_percent"),
        }
        known = [f"{name} {value:.0f}%" for name, value in figures.items() if value is not None]
        phase = "Warming up" if done <= settings.warmup_steps else "Training"
        return ", ".join([phase, *known])


def is_row_due(settings: Settings, done: int) -> bool:
    rows = _ROWS[1] if settings.total_steps > 5000 else _ROWS[0]
    interval = max(settings.total_steps // rows, 50)
    return done % interval == 0 or done in (settings.warmup_steps, settings.total_steps)


class Forecast:
    """The time that the steps after `done` will take.

    Later steps may cost more, so trials are spread over each phase. The real steps then correct the
    pace of them all.
    """

    def __init__(self, learner: Learner, settings: Settings, done: int) -> None:
        warm_up = range(done, settings.warmup_steps)
        main = range(max(done, settings.warmup_steps), settings.total_steps)
        seconds = np.r_[np.zeros(done), _trials(learner, warm_up), _trials(learner, main)]
        self._before = np.r_[0, seconds.cumsum()]  # the expected seconds before each step
        self.longest_step = float(seconds.max(initial=0))
        # The trials count for a tenth of the run, so that the first real steps cannot swing it.
        self._expected = self._taken = float(self._before[-1]) / 10 + 1e-9

    def learn(self, step: int, seconds: float) -> None:
        self._expected += float(self._before[step + 1] - self._before[step])
        self._taken += seconds

    def seconds_left(self, done: int) -> float:
        return float(self._before[-1] - self._before[done]) * self._taken / self._expected


class Pacer:
    """Keeps a run to its deadline when the machine slows down, by skipping steps evenly.

    So the learning rate still falls to zero, as it would not if the run were cut off.
    """

    def __init__(self, forecast: Forecast, deadline: Deadline | None) -> None:
        self._forecast = forecast
        self._deadline = deadline
        self._credit = 1.0
        self.has_skipped = False  # the latest step
        self.skipped = 0

    def is_taken(self, step: int) -> bool:
        self.has_skipped = self._credit < 1
        self.skipped += self.has_skipped
        self._credit += self._share(step) - (0 if self.has_skipped else 1)
        return not self.has_skipped

    def _share(self, step: int) -> float:
        """Return the share of the remaining steps that there is time for."""
        if not self._deadline:
            return 1
        seconds = self._deadline.spare - _CLOSING_STEPS * self._forecast.longest_step
        share = seconds / (self._forecast.seconds_left(step) + 1e-9)
        return float(np.clip(share, _LEAST_SHARE, 1))


def _trials(learner: Learner, phase: range) -> np.ndarray:
    """Return the expected seconds of each step of a phase. The trials' gradients are dropped."""
    if not phase:
        return np.zeros(0)
    stride = len(phase) // (2 * _TRIALS) * 2 + 1  # odd, since even steps may differ from odd ones
    tried = phase[::stride][: min(_TRIALS, 1 + len(phase) // 20)]
    if len(tried) > 1:
        learner.back_propagate(phase[0]).item()  # the first call is slow
    times: list[float] = []
    for step in tried:
        if sum(times) < _TRIAL_SECONDS:
            began = monotonic()
            learner.back_propagate(step).item()
            times.append(monotonic() - began)
    learner.optimiser.zero_grad()
    means = np.convolve([times[0], *times], [0.5, 0.5], "valid")  # of an odd and an even step
    return np.asarray(np.interp(phase, tried[: len(times)], means))
