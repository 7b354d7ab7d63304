"""Visiting loaded models in shuffled rounds, until each is known well enough."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import median
from time import monotonic

from lutnas.conditions import Conditions
from lutnas.errors import InputError
from lutnas.graph import Graph
from lutnas.lut_data.records import Visit
from lutnas.lut_data.summary import Timing, summarise
from lutnas.profiler.bench import Bench, Request, Subject
from lutnas.progress import Meter
from lutnas.runtimes import get_runtime

MIN_VISITS = 12
MIN_CALM_VISITS = 8
MAX_VISITS = 20
SLOW_CALL_MS = 8  # one such call fills the cache, and is long enough to average small noise
LAUNCH_COST = 3  # where each visit starts a program: a third of the visits, each three times longer

MAX_PARAMS = 400_000_000  # ONNX and LiteRT files end at 2 GB
MAX_MODEL_BYTES = 32 * 2**30


@dataclass(frozen=True)
class Effort:
    warmup_ms: float
    timed_ms: float
    uncertainty: float
    late_s: float  # After this long, a large spread earns no more visits.
    fewest_when_late: int = MIN_VISITS


# A small network needs a dozen calls to settle into the cache. A block's error averages out
# over the network that it is part of, so it may be larger.
EFFORT = {"block": Effort(1.5, 0.6, 0.01, 18), "network": Effort(10, 5, 0.005, 38)}
EFFORT |= {"file": Effort(20, 5, 0.005, 38), "probe": EFFORT["block"]}
# Calibration averages over many networks, so slow ones need half the visits.
PROFILE_EFFORT = EFFORT | {"network": Effort(10, 5, 0.005, 12, MIN_VISITS // 2)}
# A dozen sittings of probes make a table, and each is long enough to meet a calm moment.
OPERATOR_EFFORT = {kind: replace(EFFORT[kind], late_s=7, fewest_when_late=6) for kind in EFFORT}
# A GPU's calls may be long, so its sittings end after a few rounds.
GPU_EFFORT = {kind: replace(EFFORT[kind], late_s=10, fewest_when_late=3) for kind in EFFORT}


def request_for(subject: Subject, call_ms: float, stretch: int) -> Request:
    """Return a request with enough warm-up and timed calls for a model of this speed."""
    effort = EFFORT[subject.kind]
    fewest = 2 if call_ms < SLOW_CALL_MS else 1
    warmup = min(max(round(effort.warmup_ms / call_ms), fewest), 16)
    calls = min(max(round(effort.timed_ms / call_ms), fewest), 7)
    return Request(subject.key, warmup, calls * stretch)


def _vague(subject: Subject, timing: Timing, stretch: int) -> bool:
    """Return whether a timing has too few calm visits, or too large an error."""
    return (
        timing.calm_visits * stretch < MIN_CALM_VISITS
        or timing.uncertainty > EFFORT[subject.kind].uncertainty
    )


class Rounds:
    """One sitting: `subjects` and `references` loaded together, worth `share` of the meter."""

    LOADING_SHARE = 0.2

    def __init__(
        self,
        bench: Bench,
        subjects: Sequence[Subject],
        references: Sequence[Subject],
        meter: Meter,
        share: float,
        efforts: Mapping[str, Effort] = EFFORT,
    ) -> None:
        kind = subjects[0].kind
        self._bench = bench
        self._meter = meter
        self._effort = (GPU_EFFORT if bench.engine.backend.is_gpu_delegate else efforts)[kind]
        self._subjects = {subject.key: subject for subject in [*references, *subjects]}
        self._references = {reference.key for reference in references}
        self._label = f"{len(subjects)} {kind}s" if len(subjects) > 1 else f"1 {kind}"
        self._share_left = share * (1 - self.LOADING_SHARE)
        self._stretch = LAUNCH_COST if bench.engine.launches_each_visit else 1
        self._fewest = MIN_VISITS // self._stretch
        self._most = MAX_VISITS // self._stretch
        self._rng = Random()
        self._call_ms: dict[str, float] = {}
        everything = list(self._subjects.values())
        bench.keep_only(everything)
        for subject in everything:
            bench.load(subject)
            meter.advance(f"Loading {self._label}", share * self.LOADING_SHARE / len(everything))
        self._visit([Request(key, 1, 1) for key in self._subjects], sitting=0)

    def run(
        self, sitting: int, earlier: Sequence[Visit] = (), min_seconds: float = 0
    ) -> Iterator[list[Visit]]:
        """Yield each round's visits. `earlier` visits, from an interrupted run, count as made."""
        made = Counter(visit.model for visit in earlier if visit.model not in self._references)
        visits: list[Visit] = []
        started = monotonic()
        origin = None
        for number in range(10 * MAX_VISITS):
            elapsed = monotonic() - started
            too_soon = elapsed < min_seconds
            late = elapsed > self._effort.late_s
            # Every sitting has enough rounds of its own to be put on the others' scale.
            if too_soon or number < min(self._fewest // 2, self._effort.fewest_when_late):
                wanted = set(self._subjects)
            else:
                wanted = self._unsettled([*earlier, *visits], made, late)
                if not wanted:
                    break
            keys = list(wanted | self._references)
            self._rng.shuffle(keys)
            requests = [
                request_for(self._subjects[key], self._call_ms[key], self._stretch) for key in keys
            ]
            fresh = self._visit(requests, sitting)
            origin = origin or fresh[0].at
            fresh = [replace(v, at=round(v.at - origin, 3)) for v in fresh]
            visits += fresh
            made.update(keys)
            self._spend(1 / max(0.9 * self._most - number, 3))
            yield fresh
        self._spend(1)

    def _unsettled(self, visits: Sequence[Visit], made: Counter[str], late: bool) -> set[str]:
        """Return the keys of the models that need another visit."""
        timings = summarise(visits).timings
        keys = (self._subjects.keys() - self._references) or self._references
        return {key for key in keys if self._wants_more(key, made[key], timings[key], late)}

    def _wants_more(self, key: str, made: int, timing: Timing, late: bool) -> bool:
        fewest = min(self._effort.fewest_when_late, self._fewest) if late else self._fewest
        if made < fewest:
            return True
        if timing.calm_visits == 0 and self._bench.device.is_remote:  # its slowdowns pass
            return made < 2 * self._most
        return not late and made < self._most and _vague(self._subjects[key], timing, self._stretch)

    def _visit(self, requests: Sequence[Request], sitting: int) -> list[Visit]:
        """Time the requests, and remember each model's fastest visit so far."""
        visits = [
            Visit(request.key, sitting, *calls)
            for request, calls in zip(requests, self._bench.time(requests), strict=True)
        ]
        for visit in visits:
            fastest = self._call_ms.get(visit.model, math.inf)
            self._call_ms[visit.model] = min(fastest, median(visit.ms))
        return visits

    def _spend(self, part: float) -> None:
        """Advance the progress meter by this part of the share that is left."""
        self._meter.advance(f"Timing {self._label}", self._share_left * part)
        self._share_left *= 1 - part


def split_for_memory(
    subjects: Sequence[Subject], conditions: Conditions, memory_bytes: int
) -> list[list[Subject]]:
    """Split the subjects into equal groups that each fit in memory at once."""
    needed = sum(_footprint(subject, conditions) for subject in subjects)
    groups = min(math.ceil(needed / memory_bytes), len(subjects))
    return [list(subjects[start::groups]) for start in range(groups)]


def _footprint(subject: Subject, conditions: Conditions) -> float:
    """Estimate the bytes that a loaded subject needs, and refuse a graph that is too large."""
    graph = subject.source
    if not isinstance(graph, Graph):
        return 1 + 2 * graph.size
    weights = graph.params * get_runtime(conditions.runtime).copies
    maps = 2 * conditions.batch * max(node.source.elements for node in graph.nodes)
    bytes_per_value = 1.5 if conditions.precision == "int8" else 4
    needed = (weights + maps) * bytes_per_value
    if graph.params > MAX_PARAMS or needed > MAX_MODEL_BYTES:
        raise InputError(
            f"{subject.key} has {graph.params / 1e6:,.0f} M parameters and needs "
            f"{needed / 2**30:,.0f} GB; the limits are {MAX_PARAMS / 1e6:.0f} M and "
            f"{MAX_MODEL_BYTES // 2**30} GB. Narrow the space, or lower --resolution or --batch."
        )
    return needed
