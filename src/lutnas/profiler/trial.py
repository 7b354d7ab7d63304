"""Running one model alone, as an app will: a new process, and then a plain or a paced loop."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from statistics import median

import numpy as np

from lutnas._util.units import check_choice, frames_a_second, seconds
from lutnas.errors import InputError
from lutnas.lut_data.summary import Floats
from lutnas.profiler.bench import Bench, Setup, Subject
from lutnas.profiler.engine import MAX_CALLS, Calls, Startup, Timer
from lutnas.profiler.remote.runners import RUNNERS
from lutnas.progress import Progress

PERCENTILES = {"median": 50, "p90": 90, "p99": 99}
SECONDS = 2.0  # with no duration given
_FEWEST_CALLS = {"median": 20, "p90": 100, "p99": 500}
_LONGEST = 10  # times the usual length, to reach those
_JUDGED_SHARE = 0.25  # of a given duration, at its end
_STRETCH_S = 0.1  # one request's calls
_MOMENTS = 40
_PAIRS, _PLAIN_MS = 7, 25


@dataclass(frozen=True)
class Workload:
    """How the model will be called, and which of its calls' times a budget is for."""

    statistic: str = "median"
    fps: float | None = None
    duration_s: float | None = None

    @classmethod
    def given(
        cls, statistic: str, fps: float | str | None, duration: float | str | None
    ) -> "Workload":
        check_choice("statistic", statistic, list(PERCENTILES))
        return cls(
            statistic,
            None if fps is None else frames_a_second(fps),
            None if duration is None else seconds(duration),
        )

    @property
    def is_plain(self) -> bool:
        """Then it loads the device as a profile does, so their paces compare."""
        return not self.fps and not self.duration_s

    @property
    def percentile(self) -> int:
        return PERCENTILES[self.statistic]

    def check(self, setup: Setup) -> None:
        """Refuse what the makers' runners cannot do."""
        if not setup.engine.launches_each_visit:
            return
        runner = RUNNERS[setup.conditions.runtime]
        if self.statistic != "median" and not runner.tells_calls:
            raise InputError(
                f"{runner.name} tells no single calls. Leave out --statistic {self.statistic}."
            )
        if self.fps and not runner.paces:
            raise InputError(
                f"{runner.name} cannot pace its calls. Leave out --fps, or use --runtime litert."
            )

    def __str__(self) -> str:
        loop = f"at {self.fps:g} calls a second" if self.fps else "in a plain loop"
        end = f", over the last quarter of {self.duration_s:g} s" if self.duration_s else ""
        return f"the {self.statistic} {loop}{end}"


@dataclass(frozen=True)
class Trial:
    workload: Workload
    stretches: list[Calls]  # from 0 s
    startup: Startup
    pacing_ratio: float = 1.0  # of paced calls to those of a plain loop, a moment apart

    @cached_property
    def calls_ms(self) -> Floats:
        """Those that are judged."""
        return np.concatenate([each.ms for each in self._judged])

    def percentile_ms(self, statistic: str) -> float:
        return float(np.percentile(self.calls_ms, PERCENTILES[statistic]))

    @cached_property
    def held_ms(self) -> float:
        return self.percentile_ms(self.workload.statistic)

    @cached_property
    def shape(self) -> float:
        """The held time over a plain loop's median at the same moment, whatever the pace."""
        parts = np.array_split(self.calls_ms, max(len(self.calls_ms) // 25, 1))
        ratios = np.concatenate([part / np.median(part) for part in parts])
        return float(np.percentile(ratios, self.workload.percentile)) * self.pacing_ratio

    @property
    def falls_behind(self) -> bool:
        return self.percentile_ms("median") * (self.workload.fps or 0) > 1000

    def timeline(self, most: int = _MOMENTS) -> list[tuple[float, float, float]]:
        """For equal parts of the whole run: when each began, its median, and its slowest call."""
        ends = np.linspace(0, len(self.stretches), min(most, len(self.stretches)) + 1).astype(int)
        moments = []
        for part in (self.stretches[start:stop] for start, stop in pairwise(ends)):
            calls_ms = np.concatenate([each.ms for each in part])
            moments.append(
                (round(part[0].at_s, 3), float(np.median(calls_ms)), calls_ms.max().item())
            )
        return moments

    @property
    def _judged(self) -> list[Calls]:
        from_s = (1 - _JUDGED_SHARE) * (self.workload.duration_s or 0)
        return [each for each in self.stretches if each.at_s >= from_s] or self.stretches[-1:]


def run_trial(bench: Bench, subject: Subject, workload: Workload, share: float = 1) -> Trial:
    """`share` shortens it where no duration is given. A lost worker starts it all again."""
    return bench.alone(subject, partial(_loop, bench, workload, share * SECONDS))


def start_up(bench: Bench, subject: Subject) -> Startup:
    """The costs of starting, with just enough calls for the memory to peak."""

    def briefly(timer: Timer, model: int) -> Startup:
        list(timer.time([(model, 0, 3)]))
        return timer.startup(model)

    return bench.alone(subject, briefly)


def _loop(bench: Bench, workload: Workload, usual_s: float, timer: Timer, model: int) -> Trial:
    period_ms = 1000 / workload.fps if workload.fps else 0
    length_s = workload.duration_s or usual_s
    is_launched = bench.engine.launches_each_visit
    [probe] = timer.time([(model, 3, 3)])
    step_s = max(median(probe.ms), period_ms) / 1000
    calls = min(math.ceil((1 if is_launched else _STRETCH_S) / step_s), MAX_CALLS)
    stretches, count, elapsed_s, origin_s = list[Calls](), 0, 0.0, None
    fewest = 0 if workload.duration_s else _FEWEST_CALLS[workload.statistic]
    while not count or elapsed_s < length_s * (_LONGEST if count < fewest else 1):
        bench.on_progress(Progress(f"Timing {workload}", min(elapsed_s / length_s, 1)))
        # A second's worth at once, so that the device does not rest between requests.
        ahead = math.ceil(np.clip(length_s - elapsed_s, _STRETCH_S, 1) / (calls * step_s))
        requests = [(model, 2 * is_launched, calls)] * (1 if is_launched else min(ahead, 200))
        for each in timer.time(requests, period_ms):
            origin_s = each.at_s if origin_s is None else origin_s
            stretches.append(each._replace(at_s=each.at_s - origin_s))
            count += len(each.ms)
        elapsed_s = stretches[-1].at_s + calls * max(median(stretches[-1].ms), period_ms) / 1000
    # Plain calls come last, so that they warm nothing for the paced ones.
    ratio = _pacing_ratio(timer, model, period_ms, median(probe.ms)) if period_ms else 1.0
    return Trial(workload, stretches, timer.startup(model), ratio)


def _pacing_ratio(timer: Timer, model: int, period_ms: float, call_ms: float) -> float:
    """From pairs that lie close in time, since the device's pace may change at any moment."""
    calls, ratios = min(math.ceil(_PLAIN_MS / call_ms), MAX_CALLS), []
    for _ in range(_PAIRS if period_ms < 200 else 1):
        [paced] = timer.time([(model, 0, 4)], period_ms)
        [plain] = timer.time([(model, calls, calls)])
        ratios.append(median(paced.ms[-3:]) / median(plain.ms))
    return max(median(ratios), 1)
