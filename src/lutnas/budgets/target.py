"""A search's target device: the networks that its table allows, and the timing of finalists."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from lutnas.budgets.budgets import Budgets
from lutnas.conditions import UNKNOWN
from lutnas.errors import InputError, LutnasError, RunError
from lutnas.graph.familiarity import shipped
from lutnas.lut_data.history import Occasion, add_to_history
from lutnas.lut_data.store import Store
from lutnas.lut_data.table import BlockTable, TableKind
from lutnas.predictors.table import TablePredictor
from lutnas.profiler.bench import Setup, Subject, open_bench
from lutnas.profiler.engine import Startup
from lutnas.profiler.fill import fill_table
from lutnas.profiler.spot_check import time_now
from lutnas.profiler.trial import Trial, Workload, run_trial, start_up
from lutnas.progress import OnProgress
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, Domain, Limit
from lutnas.tables.ensure import exact_setup, predictor_or_profile
from lutnas.tables.query import TableQuery

NOTABLE_DRIFT = 0.08
_COSTLY_DRIFT = 0.25  # which is about a step in resolution
_LEAST_MARGIN = 0.03  # for the error of one timing
_BRIEF_S = 120
_TRUSTED_ERROR = 0.08
_FLOAT_SLOWDOWN = 4  # the most that a block should gain from int8


@dataclass(frozen=True)
class Margin:
    """A margin from the device's history, unless the user has `given` a share."""

    predictor: TablePredictor
    given: float | None = None

    def planned_pace(self, now: float, shape: float) -> float:
        """Return the pace to plan for, margin included.

        `now` is a network's held time divided by its undisturbed time. `shape` is the part of that
        ratio that is not noise.
        """
        if self.given is not None:
            return now * (1 + self.given)
        return max(now, self.predictor.pace.slowest * shape) * (1 + _LEAST_MARGIN)

    def unverified(self, with_margin: bool) -> float:
        """Return the factor on a prediction. With no margin, it still covers the table's error."""
        if self.given is not None:
            return 1 + self.given
        if with_margin:
            return 1 + self.predictor.upper_width
        return 1 + (self.predictor.half_width or 0)

    @property
    def reason(self) -> str:
        pace = self.predictor.pace
        if self.given is not None:
            return "as given"
        if not pace.occasions:
            return "from its imported table"
        seen = "its profile"
        if pace.occasions > 1:
            seen += f" and {pace.occasions - 1} later timings"
        if pace.slowest < 1 + _LEAST_MARGIN:
            doubt = ""
            if pace.seconds < _BRIEF_S:
                doubt = ", though too briefly to show heat (--duration does)"
            return f"since it has been steady in {seen}{doubt}"
        slower = max(pace.slowest_seen - 1, 0)
        return (
            f"since in {seen} its pace varied by {pace.spread:.0%}, "
            f"and was up to {slower:.0%} slower than when undisturbed"
        )


class Screened(NamedTuple):
    latency_ms: float
    p50_ms: float
    p90_ms: float
    steady_ms: float  # at the table's pace


@dataclass
class Target:
    """A device with its table and its budgets. It verifies networks against the latency budget.

    Finalists are screened together, which ranks them. One that may win then gets a trial.
    """

    predictor: TablePredictor
    budgets: Budgets
    workload: Workload  # that of the budgets, run until the device is hot if it needs that
    margin: Margin
    setup: Setup | None
    unverified_because: str | None
    store: Store
    on_progress: OnProgress
    screened: dict[Architecture, Screened] = field(default_factory=dict)
    trials: dict[Architecture, Trial] = field(default_factory=dict)
    float_blocks: frozenset[str] = frozenset()  # of an int8 file
    tells_strangers: bool = False  # then networks are timed with the layers for that
    _startups: dict[Architecture, Startup] = field(default_factory=dict)
    _drift: float = 0.0
    _bias: float = 1.0  # steady time divided by predicted time, among the last finalists
    _pace_now: float = 1.0  # held time divided by steady time, as last seen
    _float_cost: float = 1.0  # if unverified: the last winner's prediction / that in pure int8
    _shape: float = 1.0  # held time divided by the median of a plain loop at the same moment

    @classmethod
    def prepare(
        cls, query: TableQuery, budgets: Budgets, verify: bool, on_progress: OnProgress
    ) -> "Target":
        """Return a target with its table ready, or refuse a latency that no network can meet."""
        workload = budgets.workload
        predictor = predictor_or_profile(query, on_progress)
        table = predictor.table
        if verify:
            setup, because = exact_setup(table.header, query)
        else:
            setup = None
            because = "measuring was turned off"
        if setup:
            workload.check(setup)
            workload = workload.sustained_on(setup.device)
        else:
            _check_unverified(workload, table, because)
        can_grow = table.path.parent == query.store.folder and table.kind is TableKind.MEASURED
        if setup and predictor.doubt_ms and can_grow:
            with query.store.writing(setup.device.hardware):
                fill_table(table.path, setup, predictor.classes, on_progress)
            predictor = TablePredictor(BlockTable.read(table.path), predictor.classes)
        margin = Margin(predictor, budgets.margin)
        target = cls(predictor, budgets, workload, margin, setup, because, query.store, on_progress)
        target._pace_now = target._shape = predictor.tail_ratio(workload.percentile)
        target._refuse_impossible()
        return target

    @property
    def name(self) -> str:
        return self.predictor.table.header.name

    @property
    def budget_ms(self) -> float | None:
        return self.budgets.latency_ms

    @property
    def domain(self) -> Domain:
        return self.predictor.domain

    @property
    def format(self) -> ModelFormat:
        return ModelFormat.of(self.predictor.table.header.conditions)

    @property
    def doubt(self) -> float:
        """The table's error on networks left out of its fit, if a GPU's blocks do not add up."""
        error = self.predictor.half_width or 0
        is_measured_whole = self.setup and not self.setup.engine.backend.adds_up
        return error if is_measured_whole and error > _TRUSTED_ERROR else 0

    def predicted_ms(self, arch: Architecture) -> float:
        """Return the predicted latency, allowing for the blocks that an int8 file keeps in float.

        The table knows no float blocks. Where they cannot be timed, they count as very slow.
        """
        blocks = arch.blocks(self.predictor.classes)
        in_float = [blocks[name] for name in self.float_blocks if name in blocks and not self.setup]
        extra_ms = (_FLOAT_SLOWDOWN - 1) * sum(map(self.predictor.block_ms, in_float))
        return self.predictor.latency_ms(arch) + extra_ms

    def expected_ms(self, arch: Architecture) -> float:
        """Return what the user's own loop should show: the trial's time, or else a prediction."""
        if arch in self.trials:
            return self.trials[arch].held_ms
        return self.predicted_ms(arch) * self.predictor.pace.usual * self._shape

    def leave_in_float(self, blocks: frozenset[str], arch: Architecture) -> None:
        """Time networks with these blocks in float from now on, as the file of `arch` has them."""
        if blocks <= self.float_blocks:
            return
        self.float_blocks |= blocks
        for timings in (self.screened, self.trials, self._startups):
            timings.clear()
        self._float_cost = self.predicted_ms(arch) / self.predictor.latency_ms(arch)

    def limits(self, with_margin: bool = True) -> list[Limit]:
        if self.budget_ms is None:
            return []
        fastest_ms = self.predictor.latency_ms(self.predictor.fastest) * (1 + 1e-6)
        return [Limit(self.predictor.block_ms, max(self._allowance_ms(with_margin), fastest_ms))]

    def screen(self, finalists: Sequence[Architecture]) -> None:
        """Time the finalists together, and update the estimates of the device's pace."""
        if not self.setup:
            return
        with open_bench(self.setup, self.on_progress) as bench:
            spot = time_now(bench, [*map(self.subject, finalists)], self.predictor.table, takes=1)
        # After a long trial, the drift would come from that trial's own heat.
        if not (self.trials and self.workload.is_long):
            self._drift = spot.drift
        self._remember(spot.paces)
        for arch in finalists:
            timing = spot.summary.timings[str(arch)]
            steady_ms = timing.latency_ms / (1 + spot.drift)
            self.screened[arch] = Screened(timing.latency_ms, *timing.percentiles_ms, steady_ms)
        self._bias = median(
            self.screened[arch].steady_ms / self.predictor.latency_ms(arch) for arch in finalists
        )
        if not self.trials:
            self._pace_now = median(spot.paces) * self._shape

    def confirm(self, arch: Architecture) -> None:
        """Give the network its one trial. A second would be a second chance of a lucky moment."""
        if not self.setup or arch in self.trials:
            return
        with open_bench(self.setup, self.on_progress) as bench:
            trial = run_trial(bench, self.subject(arch), self.workload)
            self.trials[arch] = trial
        self._startups.setdefault(arch, trial.startup)
        steady_ms = self.screened[arch].steady_ms
        self._pace_now = trial.held_ms / steady_ms
        self._shape = trial.shape
        if self.workload.is_plain:
            seconds = trial.timeline(most=max(round(trial.length_s), 2))
            self._remember([p50_ms / steady_ms for _, p50_ms, _ in seconds])

    def startup(self, arch: Architecture) -> Startup:
        assert self.setup
        if arch not in self._startups:
            with open_bench(self.setup, self.on_progress) as bench:
                self._startups[arch] = start_up(bench, self.subject(arch))
        return self._startups[arch]

    def accepts(self, arch: Architecture, with_margin: bool = True) -> bool:
        """Return whether the network meets the budget, by its own trial or else by the last one."""
        if self.budget_ms is None:
            return True
        if not self.setup:
            allowance_ms = self._allowance_ms(with_margin) * self._float_cost
            return not self.float_blocks or self.predicted_ms(arch) <= allowance_ms
        return self.budgets.allows("latency", self.needed_ms(arch, with_margin))

    def needed_ms(self, arch: Architecture, with_margin: bool = True) -> float:
        """Return the least budget that the network would meet."""
        steady_ms = self.screened[arch].steady_ms
        trial = self.trials.get(arch)
        pace = trial.held_ms / steady_ms if trial else self._pace_now
        if not with_margin:
            return trial.held_ms if trial else steady_ms * pace
        return steady_ms * self.margin.planned_pace(pace, trial.shape if trial else self._shape)

    def turned_down(self, arch: Architecture) -> bool:
        return arch in self.screened and not self.accepts(arch)

    def margin_of(self, winner: Architecture) -> float | None:
        """Return the margin above the winner's held time, or if unverified, its prediction."""
        if self.budget_ms is None:
            return None
        if not self.setup:
            return self.budget_ms / self._shape / (self._allowance_ms() * self._float_cost) - 1
        return self.needed_ms(winner) / self.trials[winner].held_ms - 1

    def notes(self, winner: Architecture) -> list[str]:
        notes = []
        predicted_ms = self.predictor.latency_ms(winner)
        if not self.setup:
            has_interval = self.budget_ms and self.predictor.table.is_calibrated
            is_held = has_interval and self.margin.given is None
            held = " The budget was held to the interval's upper end." if is_held else ""
            if self.budget_ms and predicted_ms > self._allowance_ms() * (1 + 1e-6):
                held = " It should meet the budget, but with no margin for a slow moment."
            notes.append(f"Unverified on {self.name}: {self.unverified_because}.{held}")
        elif not self.accepts(winner):
            notes.append(
                f"It meets the budget on {self.name}, but with no margin for a slow moment. "
                "If every call must meet it, raise the budget."
            )
        if self._drift > _COSTLY_DRIFT and self.budget_ms:
            notes.append(
                f"{self.name} was busy or hot, and ran {self._drift:.0%} slower than when it was "
                "profiled. Search again when it is idle, and a larger network may fit."
            )
        if winner in self.trials:
            notes += self.trials[winner].warnings(self.name)
        if self.predictor.table.header.conditions.runtime == UNKNOWN:
            notes.append(f"The table {self.name} names no runtime, so the model is ONNX.")
        return [*notes, *self.predictor.notes]

    def missed(self) -> LutnasError:
        """Return the error for a search in which no network met the budget."""
        if not self.setup:
            return InputError(
                f"To stay accurate, the int8 file keeps some blocks in float, and may then miss "
                f"{self.budget_ms:g} ms on {self.name}. It cannot be measured, since "
                f"{self.unverified_because}. Let it be measured, or raise the budget."
            )
        best_ms = min(self.needed_ms(arch, with_margin=False) for arch in self.screened)
        problem = (
            f"No network met {self.budget_ms:g} ms on {self.name}: "
            f"the fastest measured {best_ms:.3g} ms, as {self.workload}."
        )
        if self._drift > NOTABLE_DRIFT:
            return RunError(
                f"{problem} The device ran {self._drift:.0%} slower than in its table. "
                "Search again when it is idle, or check it with `lutnas validate`."
            )
        return InputError(f"{problem} Raise the budget.")

    def _refuse_impossible(self) -> None:
        if self.budget_ms is None:
            return
        fastest_ms = self.predictor.latency_ms(self.predictor.fastest)
        problem = f"No network meets {self.budget_ms:g} ms on {self.name}: the fastest takes"
        if not self.budgets.allows("latency", fastest_ms):
            raise InputError(
                f"{problem} {fastest_ms:.3g} ms ({self.predictor.fastest}). "
                "Raise the budget, or use a lower resolution or a smaller space."
            )
        if not self.setup and self._allowance_ms(with_margin=False) < fastest_ms:
            high_ms = (fastest_ms + self.predictor.doubt_ms) * self.margin.unverified(False)
            raise InputError(
                f"{problem} {fastest_ms:.3g} ms, which may be {high_ms * self._shape:.3g} ms, and "
                f"it cannot be measured since {self.unverified_because}. "
                "Raise the budget above that."
            )

    def _allowance_ms(self, with_margin: bool = True) -> float:
        """Return the largest prediction that should still meet the budget."""
        assert self.budget_ms is not None
        if not self.setup:
            factor = self._shape * self.margin.unverified(with_margin)
            return (self.budget_ms / factor - self.predictor.doubt_ms) / self._float_cost
        pace = self._pace_now
        if with_margin:
            pace = self.margin.planned_pace(pace, self._shape)
        return self.budget_ms / self._bias / pace

    def subject(self, arch: Architecture) -> Subject:
        graph = shipped(arch.graph(self.predictor.classes), self.float_blocks, self.tells_strangers)
        return Subject(str(arch), "network", graph)

    def _remember(self, paces: Sequence[float]) -> None:
        occasion = Occasion.of(self.predictor.table, paces)
        self.predictor.learn(occasion)
        add_to_history(self.predictor.table, self.store, occasion)


def _check_unverified(workload: Workload, table: BlockTable, because: str | None) -> None:
    """Refuse a workload that the table alone cannot predict."""
    if not workload.is_plain:
        raise InputError(
            f"--fps and --duration are measured on {table.header.name}, but {because}. "
            "Attach it and let it be measured, or leave them out."
        )
    if workload.statistic != "median" and table.header.imported:
        raise InputError(
            f"An imported table tells no single calls. Leave out --statistic {workload.statistic}."
        )
