"""Timing whole networks now, beside a table's reference networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean
from time import monotonic

from lutnas.lut_data.history import paces_of
from lutnas.lut_data.records import Visit
from lutnas.lut_data.summary import Summary, summarise
from lutnas.lut_data.table import BlockTable
from lutnas.profiler.bench import Bench, Subject
from lutnas.profiler.rounds import Rounds, split_for_memory
from lutnas.progress import Meter, Progress

MIN_SECONDS = 2.5
TOLERATED_DRIFT = 0.03
TAKES = 4
PATIENCE_S = 10


@dataclass(frozen=True)
class SpotCheck:
    visits: list[Visit]
    expected_ms: Mapping[str, float]
    discarded_paces: Sequence[float] = ()  # of takes that were done again

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.visits)

    @property
    def drift(self) -> float:
        """Return how much slower the reference networks ran than in their table: 0.02 is 2%."""
        ratios = [self.summary[key] / expected for key, expected in self.expected_ms.items()]
        return geometric_mean(ratios) - 1 if ratios else 0.0

    @property
    def paces(self) -> list[float]:
        """Return the device's paces relative to the table, discarded takes included."""
        timings = self.summary.timings
        pace = 1 + self.drift
        steady_ms = {model: timing.latency_ms / pace for model, timing in timings.items()}
        return [*paces_of(self.visits, steady_ms), *self.discarded_paces]


def time_now(
    bench: Bench, subjects: Sequence[Subject], table: BlockTable | None, takes: int = TAKES
) -> SpotCheck:
    """Time the subjects, together with the table's reference networks if there is a table."""
    references, expected_ms = _references(table) if table else ([], {})
    groups = split_for_memory(subjects, bench.conditions, bench.device.memory_bytes)
    if len(groups) > 1 and not references:
        references = [subjects[0]]
    meter = Meter(bench.on_progress)
    visits = []
    discarded = []
    for sitting, group in enumerate(groups):
        rounds = Rounds(bench, group, references, meter, 1 / len(groups))
        calmest, *others = _takes(bench, rounds, sitting, expected_ms, takes)
        visits += calmest.visits
        discarded += [pace for other in others for pace in other.paces]
    return SpotCheck(visits, expected_ms, discarded)


def _references(table: BlockTable) -> tuple[list[Subject], dict[str, float]]:
    """Return the table's reference networks, and the latency that it holds for each."""
    subjects = []
    expected_ms = {}
    for arch in table.references:
        subject = Subject.network(arch, table.header.classes)
        # A reference needs its own key: a subject may be the same network with another class count.
        key = f"reference {arch}"
        subjects.append(replace(subject, key=key))
        expected_ms[key] = table.summary[subject.key]
    return subjects, expected_ms


def _takes(
    bench: Bench, rounds: Rounds, sitting: int, expected_ms: Mapping[str, float], most: int
) -> list[SpotCheck]:
    """Time a group, again if the device ran slow, and return the takes, calmest first.

    The takes are ranked by the reference networks alone, so the choice biases no subject.
    """
    takes: list[SpotCheck] = []
    started = monotonic()
    while True:
        visits = []
        for round_visits in rounds.run(sitting, min_seconds=MIN_SECONDS):
            visits += round_visits
        takes.append(SpotCheck(visits, expected_ms))
        out_of_patience = len(takes) == most or monotonic() - started > PATIENCE_S
        if takes[-1].drift <= TOLERATED_DRIFT or out_of_patience:
            return sorted(takes, key=lambda take: take.drift)
        if len(takes) == 1:
            slower = f"{takes[-1].drift:.0%} slower than in its table"
            bench.on_progress(Progress(f"The device ran {slower}; timing again."))
