"""From raw visits to each model's latency on an undisturbed device.

A device changes pace for seconds at a time, and every model visited meanwhile changes with it.
So each visit is compared with its neighbours in time: log(time) = model + pace(moment).
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lutnas.lut_data.records import Visit

Floats = NDArray[np.float64]

NEIGHBOURS = 5  # on each side
FLOOR_QUANTILE = 0.04
DISTURBED = 0.1  # a pace this much slower than the undisturbed one


@dataclass(frozen=True)
class Timing:
    """One model's latency and its statistics.

    `spread` is the visits' relative interquartile range, once the pace is taken out.
    """

    latency_ms: float
    spread: float
    visits: int
    calm_visits: int
    calls_ms: list[float]  # every call, disturbed or not

    @property
    def percentiles_ms(self) -> tuple[float, float]:
        """Return the median and the 90th percentile of all the calls."""
        p50, p90 = np.percentile(self.calls_ms, [50, 90])
        return float(p50), float(p90)

    @property
    def uncertainty(self) -> float:
        """Return the latency's relative standard error."""
        return float(0.8 * self.spread / np.sqrt(self.visits))


@dataclass(frozen=True)
class Summary:
    timings: dict[str, Timing]
    disturbed_share: float

    def __getitem__(self, model: str) -> float:
        return self.timings[model].latency_ms

    def latencies_ms(self, models: Iterable[str]) -> Floats:
        return np.array([self[model] for model in models])


def summarise(visits: Sequence[Visit]) -> Summary:
    """Estimate each model's undisturbed latency from its visits."""
    if not visits:
        return Summary({}, 0.0)
    names = list(dict.fromkeys(visit.model for visit in visits))
    number = {name: index for index, name in enumerate(names)}
    models = np.array([number[visit.model] for visit in visits])
    sittings = np.array([visit.sitting for visit in visits])
    times = np.log([median(visit.ms) for visit in visits])

    pace = np.zeros(len(visits))
    known: dict[int, float] = {}
    for members in _groups(sittings):
        pace[members], levels = _separate(models[members], times[members])
        # Models that an earlier sitting also timed put both sittings on one scale.
        shared = [level - known[model] for model, level in levels.items() if model in known]
        offset = median(shared) if shared else 0.0
        pace[members] += offset
        known = {model: level - offset for model, level in levels.items()} | known

    duration = np.exp(times - pace)
    # The undisturbed pace is the usual one among the fastest. The floor itself is too rare to
    # be met again, and a fixed quantile is lost once the device is disturbed for most of a run.
    fast = pace <= _weighted_quantile(pace, duration, FLOOR_QUANTILE) + DISTURBED
    pace -= _weighted_quantile(pace[fast], duration[fast], 0.5)
    timings = {}
    for name, members in zip(names, _groups(models), strict=True):
        steady = np.sort((times - pace)[_calmest(members, pace)])
        low, high = _quartiles(steady)
        calm = int((pace[members] <= DISTURBED).sum())
        calls_ms = [call for index in members.tolist() for call in visits[index].ms]
        latency_ms = float(np.exp(_midmean(steady)))
        timings[name] = Timing(latency_ms, high - low, len(members), calm, calls_ms)
    return Summary(timings, float(np.average(pace > DISTURBED, weights=duration)))


def retest_errors(visits: Sequence[Visit], models: Iterable[str]) -> Floats:
    """Return how much slower each model was in the second half of its visits: 0.02 is 2%."""
    by_sitting = defaultdict(list)
    for visit in visits:
        by_sitting[visit.sitting].append(visit)
    early = summarise([v for each in by_sitting.values() for v in each[: len(each) // 2]])
    late = summarise([v for each in by_sitting.values() for v in each[len(each) // 2 :]])
    both = early.timings.keys() & late.timings.keys()
    return np.array([late[model] / early[model] - 1 for model in models if model in both])


def _separate(models: NDArray[np.int64], times: Floats) -> tuple[Floats, dict[int, float]]:
    """Split one sitting's log times into a pace for each visit and a level for each model.

    The paces and the levels are estimated from each other in turn.
    """
    groups = _groups(models)
    levels = np.empty_like(times)
    for members in groups:
        levels[members] = _quartiles(np.sort(times[members]))[0]
    for _ in range(3):
        pace = _median_of_neighbours(times - levels)
        steady = times - pace
        for members in groups:
            levels[members] = _midmean(np.sort(steady[members]))
    return pace, {int(models[members[0]]): float(levels[members[0]]) for members in groups}


def _median_of_neighbours(values: Floats) -> Floats:
    """Return the median of each value's neighbours, leaving out the value itself."""
    windows = sliding_window_view(np.pad(values, NEIGHBOURS, mode="reflect"), 2 * NEIGHBOURS + 1)
    neighbours = np.delete(windows, NEIGHBOURS, axis=1)
    return np.asarray(np.median(neighbours, axis=1))


def _calmest(members: NDArray[np.int64], pace: Floats) -> NDArray[np.int64]:
    """Return the undisturbed visits, or the calmer half if that is more.

    The other visits are left out because a disturbance slows models unequally.
    """
    ranked = members[np.argsort(pace[members])]
    calm = int((pace[members] <= DISTURBED).sum())
    half = (len(members) + 1) // 2
    return ranked[: max(calm, half)]


def _groups(labels: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Return the indices that hold each distinct label, in order of label."""
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(labels[order])) + 1
    return np.split(order, starts)


def _quartiles(ordered: Floats) -> tuple[float, float]:
    quarter = len(ordered) // 4
    return float(ordered[quarter]), float(ordered[-1 - quarter])


def _midmean(ordered: Floats) -> float:
    """Return the mean of the middle half of sorted values."""
    quarter = len(ordered) // 4
    return float(ordered[quarter : len(ordered) - quarter].mean())


def _weighted_quantile(values: Floats, weights: Floats, quantile: float) -> float:
    order = np.argsort(values)
    mass = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(mass, quantile * mass[-1])])
