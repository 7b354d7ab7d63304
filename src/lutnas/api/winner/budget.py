"""A device with a latency budget: what its table allows, and what the device says of finalists."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from lutnas.api.tables.ensure import exact_setup, predictor_or_profile
from lutnas.api.tables.query import TableQuery
from lutnas.conditions import UNKNOWN
from lutnas.errors import InputError, LutnasError, RunError
from lutnas.lut_data.table import Kind, Table
from lutnas.nas.search.verify import safety_margin
from lutnas.predictors.table import TablePredictor
from lutnas.profiler.bench import Setup, Subject, open_bench
from lutnas.profiler.fill import fill_table
from lutnas.profiler.spot_check import time_now
from lutnas.progress import OnProgress
from lutnas.spaces import Architecture, Domain, Limit

NOTABLE_DRIFT = 0.08


class Timed(NamedTuple):
    latency_ms: float
    p50_ms: float
    p90_ms: float
    judged_ms: float  # what is held to the budget


@dataclass
class LatencyBudget:
    predictor: TablePredictor
    budget_ms: float | None
    statistic: str
    setup: Setup | None
    unverified_because: str | None
    timed: dict[Architecture, Timed] = field(default_factory=dict)
    drift: float = 0.0
    _surprise: float | None = None  # judged over predicted, once finalists have missed

    @classmethod
    def prepare(
        cls,
        query: TableQuery,
        budget_ms: float | None,
        statistic: str,
        verify: bool,
        on_progress: OnProgress,
    ) -> "LatencyBudget":
        predictor = predictor_or_profile(query, on_progress)
        table = predictor.table
        setup, because = (
            exact_setup(table.header, query) if verify else (None, "measuring was turned off")
        )
        if statistic == "p90" and table.backend == "GPU delegate":
            raise InputError("benchmark_model tells no single calls. Leave out --statistic p90.")
        if statistic == "p90" and not setup and table.header.imported:
            raise InputError("An imported table tells no single calls. Leave out --statistic p90.")
        can_grow = table.path.parent == query.store.folder and table.kind is Kind.MEASURED
        if setup and predictor.doubt_ms and can_grow:
            with query.store.writing(setup.device.hardware):
                fill_table(table.path, setup, predictor.classes, on_progress)
            predictor = TablePredictor(Table.read(table.path), predictor.classes)
        target = cls(predictor, budget_ms, statistic, setup, because)
        target.refuse_impossible()
        return target

    @property
    def name(self) -> str:
        return self.predictor.table.header.name

    @property
    def domain(self) -> Domain:
        return self.predictor.domain

    @property
    def margin(self) -> float:
        return safety_margin(self.predictor.table.retest_error)

    def refuse_impossible(self) -> None:
        if self.budget_ms is None:
            return
        fastest_ms = self.predictor.latency_ms(self.predictor.fastest)
        problem = f"No network meets {self.budget_ms:g} ms on {self.name}: the fastest takes"
        if fastest_ms > self.budget_ms:
            raise InputError(
                f"{problem} {fastest_ms:.3g} ms ({self.predictor.fastest}). "
                "Raise the budget, or use a lower resolution or a smaller space."
            )
        if not self.setup and self._allowance_ms() < fastest_ms:
            high_ms = self.predictor.high_end(fastest_ms) * self._tail
            raise InputError(
                f"{problem} {fastest_ms:.3g} ms, which may be {high_ms:.3g} ms, and it cannot be "
                f"measured since {self.unverified_because}. Raise the budget above that."
            )

    def limits(self, with_margin: bool = True) -> list[Limit]:
        if self.budget_ms is None:
            return []
        fastest_ms = self.predictor.latency_ms(self.predictor.fastest) * (1 + 1e-6)
        return [Limit(self.predictor.block_ms, max(self._allowance_ms(with_margin), fastest_ms))]

    def time(self, finalists: Sequence[Architecture], on_progress: OnProgress) -> None:
        if not self.setup:
            return
        table = self.predictor.table
        subjects = [Subject.network(arch, self.predictor.classes) for arch in finalists]
        with open_bench(self.setup, on_progress) as bench:
            spot = time_now(bench, subjects, table)
        self.drift = spot.drift
        for arch in finalists:
            latency_ms = spot.summary[str(arch)]
            p50_ms, p90_ms = spot.summary.timings[str(arch)].percentiles_ms
            # A device that is quicker now than in its table may not stay so.
            usual_ms = latency_ms / min(1 + spot.drift, 1)
            judged_ms = max(p90_ms, usual_ms) if self.statistic == "p90" else usual_ms
            timed = Timed(latency_ms, p50_ms, p90_ms, judged_ms)
            # Of two takes of one network, the slower is the more disturbed.
            self.timed[arch] = min(self.timed.get(arch, timed), timed, key=lambda t: t.judged_ms)

    def accepts(self, arch: Architecture, with_margin: bool = True) -> bool:
        if not self.setup or self.budget_ms is None:
            return True
        return self.timed[arch].judged_ms * (1 + self.margin * with_margin) <= self.budget_ms

    def turned_down(self, arch: Architecture) -> bool:
        return arch in self.timed and not self.accepts(arch)

    def learn_from(self, finalists: Sequence[Architecture]) -> None:
        if self.setup:
            ratios = [self.timed[a].judged_ms / self.predictor.latency_ms(a) for a in finalists]
            self._surprise = median(ratios)

    def notes(self, winner: Architecture) -> list[str]:
        notes = []
        if not self.setup:
            has_interval = self.budget_ms and self.predictor.table.is_calibrated
            held = " The budget was held to the interval's upper end." if has_interval else ""
            notes.append(f"Unverified on {self.name}: {self.unverified_because}.{held}")
        elif not self.accepts(winner):
            notes.append(f"It meets the budget on {self.name}, but with no margin for noise.")
        if abs(self.drift) > NOTABLE_DRIFT and self.budget_ms:
            notes.append(
                f"{self.name} ran {abs(self.drift):.0%} {'slower' if self.drift > 0 else 'faster'} "
                "than in its table, and the winner allows for the slower of the two. A larger "
                "network may fit: search again when it is idle, or check it with `lutnas validate`."
            )
        if self.predictor.table.header.conditions.runtime == UNKNOWN:
            notes.append(f"The table {self.name} names no runtime, so the model is ONNX.")
        return [*notes, *self.predictor.notes]

    def missed(self) -> LutnasError:
        best_ms = min(timed.judged_ms for timed in self.timed.values())
        problem = (
            f"No network met {self.budget_ms:g} ms on {self.name}: "
            f"the fastest measured {best_ms:.3g} ms."
        )
        if self.drift > NOTABLE_DRIFT:
            return RunError(
                f"{problem} The device ran {self.drift:.0%} slower than in its table. "
                "Search again when it is idle, or check it with `lutnas validate`."
            )
        return InputError(f"{problem} Raise the budget.")

    @property
    def _tail(self) -> float:
        return (self.predictor.tail_ratio or 1.0) if self.statistic == "p90" else 1.0

    def _allowance_ms(self, with_margin: bool = True) -> float:
        """The largest prediction that should still meet the budget."""
        assert self.budget_ms is not None
        if not self.setup:
            return self.predictor.latency_with_high_end(self.budget_ms / self._tail)
        return self.budget_ms / (1 + self.margin * with_margin) / (self._surprise or self._tail)
