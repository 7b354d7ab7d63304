"""The latency of any architecture of a table's space: the sum of its blocks' costs."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from statistics import median

import numpy as np

from lutnas.errors import InputError
from lutnas.lut_data.history import Occasion, read_history
from lutnas.lut_data.records import BlockHeader, Prior, Role
from lutnas.lut_data.store import Entry, Store, read_table
from lutnas.lut_data.summary import Floats
from lutnas.lut_data.table import BlockTable, TableKind
from lutnas.predictors.accuracy import MacsLine, PaceRange
from lutnas.predictors.blocks import FEWEST_BLOCKS, Cost, Fit, extended, fit_imported, fit_measured
from lutnas.predictors.transfer import transfer_of
from lutnas.spaces import Architecture, Block, Domain
from lutnas.spaces.layouts import StageBlocks

FARTHEST_RESOLUTION = 2  # the largest ratio to a known resolution, up or down
RESOLUTION_DOUBT = 0.25  # added to the interval, for each unit of the ratio's logarithm
MOST_PRIORS = 16


class _StageCosts(dict[str, float]):
    """A stage's cost by its string, computed on the first look-up."""

    def __init__(self, stage: StageBlocks, cost: Callable[[Block], float]) -> None:
        self._depths = stage.depths
        self._first = {str(choice): cost(block) for choice, block in stage.first.items()}
        self._later = {str(choice): cost(block) for choice, block in stage.later.items()}

    def __missing__(self, text: str) -> float:
        first, *later = text.split("-")
        if 1 + len(later) not in self._depths:
            raise KeyError(text)
        self[text] = self._first[first] + sum(self._later[token] for token in later)
        return self[text]


class TablePredictor:
    """Predicts latencies from one table.

    It is fitted on every timed network, or with `hold_out` on the calibration networks alone.
    """

    def __init__(
        self,
        table: BlockTable,
        classes: int | None = None,
        hold_out: bool = False,
        resolution: int | None = None,
    ) -> None:
        header = table.header
        self.table = table
        self.space = header.space
        self.resolution = self.space.table_resolution(resolution or header.resolution)
        self.classes = classes or header.classes
        if table.kind is TableKind.UNFINISHED:
            is_quick = {network.role for network in table.planned} == {"quick"}
            raise InputError(
                f"The table {header.name} lacks {table.lack}. To measure what is missing, run: "
                f"{header.profile_command(is_quick)}"
            )
        roles: list[Role] = ["calibration"] if hold_out else ["calibration", "test", "reference"]
        self._timed = table.network_timings
        if table.kind is TableKind.MEASURED:
            self._timed = [
                (a, table.summary[str(a)]) for role in roles for a in table.networks(role)
            ]
        try:
            fit = self._with_classifier(self._fit())
        except InputError as error:
            wanted = replace(header, resolution=self.resolution)
            remedy = wanted.profile_command(quick=table.kind is TableKind.QUICK)
            raise InputError(
                f"The table {header.name} cannot predict {self.space.name} at {self.resolution} "
                f"px: {error}. To measure that, run: {remedy}"
            ) from None
        self.costs = fit.costs
        self.half_width = fit.half_width
        self.doubt_ms = fit.doubt_ms
        self._estimated = {block for block, cost in fit.costs.items() if cost.source == "estimated"}

    @property
    def domain(self) -> Domain:
        return Domain(self.space, self.resolution, self.classes)

    @cached_property
    def fastest(self) -> Architecture:
        return self.domain.least(self.block_ms)

    @cached_property
    def slowest(self) -> Architecture:
        return self.domain.most(self.block_ms)

    @property
    def range_ms(self) -> tuple[float, float]:
        return self.latency_ms(self.fastest), self.latency_ms(self.slowest)

    def block_ms(self, block: Block) -> float:
        return self.costs[block].latency_ms

    def latency_ms(self, arch: Architecture) -> float:
        return sum(map(self.block_ms, arch.blocks(self.classes).values()))

    def latency_of(self, text: str) -> float:
        """Return the latency of an architecture string.

        A string in the usual spelling needs only look-ups. Any other is parsed first.
        """
        try:
            name, resolution, width, *stages = text.split("/")
            total, offers = self._by_spelling[name, resolution, width]
            for stage, costs in zip(stages, offers, strict=True):
                total += costs[stage]
        except (KeyError, ValueError):
            arch = Architecture.parse(text, self.space)
            if self.space.table_resolution(arch.resolution) != self.resolution:
                raise InputError(f"{text} is not at the table's {self.resolution} px.") from None
            return self.latency_ms(arch)
        return total

    def is_estimated(self, text: str) -> bool:
        """Return whether the cost of any block of this architecture is an estimate."""
        if len(self._estimated) in (0, len(self.costs)):
            return bool(self._estimated)
        blocks = Architecture.parse(text, self.space).blocks(self.classes)
        return not self._estimated.isdisjoint(blocks.values())

    @cached_property
    def pace(self) -> PaceRange:
        if interval := self.table.interval:
            return PaceRange(interval.fastest_pace, interval.slowest_pace)
        return PaceRange.of(self._history)

    def learn(self, occasion: Occasion) -> None:
        """Add an occasion to the device's history in memory, and update `pace`."""
        self._history.append(occasion)
        self.pace = PaceRange.of(self._history)

    @property
    def upper_width(self) -> float:
        """The interval's relative upper width: the table's error and the device's slowdown."""
        _, upper = self.pace.widths(self.half_width or 0)
        return upper

    def interval(self, latency_ms: float) -> tuple[float, float] | tuple[None, None]:
        """Return the low and high ends around a prediction, or two Nones if there is no basis."""
        if self.half_width is None:
            return None, None
        lower, upper = self.pace.widths(self.half_width)
        low_ms = (latency_ms - self.doubt_ms) / (1 + lower)
        high_ms = (latency_ms + self.doubt_ms) * (1 + upper)
        return low_ms, high_ms

    @property
    def classifiers(self) -> list[Block]:
        return [block for block in self.costs if block.kind == "classifier"]

    @property
    def notes(self) -> list[str]:
        """What anyone who relies on these predictions should know."""
        table = self.table
        name = table.header.name
        notes = []
        if table.kind.is_networks_only:
            notes.append(f"{name} is predicted from {len(self._timed):,} whole networks alone.")
        elif not table.is_calibrated:
            notes.append(
                f"{name} is uncalibrated: it has no whole networks, so a latency is the plain sum "
                "of its blocks and has no interval."
            )
        known = table.nearest_resolution(self.resolution)
        if known != self.resolution:
            notes.append(f"At {self.resolution} px, {name} is estimated from {known} px.")
        if self.doubt_ms:
            notes.append(f"On {name}, the classifier's cost is estimated from another size.")
        return notes

    def tail_ratio(self, percentile: int) -> float:
        """Return a percentile of the networks' call times, each over its visit's median."""
        keys = {str(arch) for arch, _ in self._timed}
        visits = [visit.ms for visit in self.table.visits if visit.model in keys]
        ratios = [call / median(calls) for calls in visits for call in calls]
        return max(float(np.percentile(ratios or [1], percentile)), 1)

    def by_macs(self, networks: Sequence[Architecture]) -> Floats | None:
        """Return the predictions of a line through MACs, fitted on the table's own networks."""
        if not self._timed:
            return None
        macs = np.array([arch.macs(self.table.header.classes) for arch, _ in self._timed], float)
        line = MacsLine.fit(macs, np.array([ms for _, ms in self._timed]))
        return line(np.array([arch.macs(self.classes) for arch in networks], float))

    @cached_property
    def _history(self) -> list[Occasion]:
        return read_history(self.table)

    def _fit(self) -> Fit:
        """Fit the table in the way that suits its kind, and extend it to this resolution."""
        table = self.table
        known = table.nearest_resolution(self.resolution)
        distance = abs(math.log(known / self.resolution))
        if distance > math.log(FARTHEST_RESOLUTION) + 1e-9:
            raise InputError(f"that is too far from its {known} px to estimate")
        if table.kind.is_networks_only:
            fit = transfer_of(table).fit(self.resolution)
        elif table.kind is TableKind.IMPORTED_BLOCKS:
            fit = fit_imported(table)
        else:
            fit = fit_measured(table, [arch for arch, _ in self._timed])
        if not distance:
            return fit
        fit = extended(fit, self.space.blocks(self.resolution, table.header.classes))
        width = fit.half_width
        if width:
            width += RESOLUTION_DOUBT * distance
        return replace(fit, half_width=width)

    def _with_classifier(self, fit: Fit) -> Fit:
        """Return the fit with each classifier's cost scaled to this predictor's class count."""
        table = self.table
        costs = {}
        doubt_ms = fit.doubt_ms
        for fitted, cost in fit.costs.items():
            if fitted.kind != "classifier" or fitted.out_channels == self.classes:
                costs[fitted] = cost
                continue
            block = replace(fitted, out_channels=self.classes)
            if table.done.issuperset([block.key, fitted.key]):
                raw_ms = table.summary[block.key]
                factor = raw_ms / table.summary[fitted.key]
                error_ms = cost.uncertainty_ms and factor * cost.uncertainty_ms
                costs[block] = Cost(factor * cost.latency_ms, raw_ms, "measured", error_ms)
            else:
                own_ms = cost.latency_ms * self.classes / fitted.out_channels
                costs[block] = Cost(own_ms, None, "estimated", own_ms / 2)
                doubt_ms = max(doubt_ms, own_ms / 2)
        return fit if costs == fit.costs else Fit(costs, fit.half_width, doubt_ms)

    @cached_property
    def _by_spelling(self) -> dict[tuple[str, str, str], tuple[float, list[_StageCosts]]]:
        """The fixed blocks' cost and the stages' costs, by a string's first three parts."""
        return {
            (self.space.name, f"r{self.resolution}", f"w{skeleton.width:g}"): (
                sum(self.costs[block].latency_ms for block in skeleton.fixed),
                [_StageCosts(stage, self.block_ms) for stage in skeleton.stages],
            )
            for skeleton in self.domain.skeletons
        }


def priors_for(header: BlockHeader, store: Store, resolutions: Collection[int]) -> list[Prior]:
    """Return a prior for each other device and runtime, from its table most like this one.

    A table of few timings stores these, and predicts with their help.
    """

    def distance(entry: Entry[BlockHeader]) -> tuple[bool, float, bool]:
        ratio = entry.header.resolution / header.resolution
        return entry.header.space != header.space, abs(math.log(ratio)), entry.is_bundled

    priors: dict[object, Prior] = {}
    for entry in sorted(store.entries(BlockHeader), key=distance):
        other = entry.header
        is_new = other.identity != header.identity and other.conditions not in priors
        if is_new and len(priors) < MOST_PRIORS:
            with suppress(InputError):  # unfinished or damaged
                table = read_table(entry.path)
                assert isinstance(table, BlockTable)
                costs = _prior_costs(table, resolutions)
                if len(costs) >= FEWEST_BLOCKS:
                    priors[other.conditions] = Prior(str(other), costs)
    return list(priors.values())


def _prior_costs(table: BlockTable, wanted: Collection[int]) -> dict[str, float]:
    """Return block costs by key, at the table's resolutions nearest to the ends of `wanted`."""
    costs = {}
    for resolution in {table.nearest_resolution(end(wanted)) for end in (min, max)}:
        predictor = TablePredictor(table, resolution=resolution)
        space = table.header.space
        for block in dict.fromkeys([*space.operators(resolution), *predictor.classifiers]):
            costs[block.key] = float(f"{predictor.block_ms(block):.5g}")
    return costs
