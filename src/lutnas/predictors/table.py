"""The latency of any architecture of a table's space: the sum of its blocks' costs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from lutnas.errors import InputError
from lutnas.lut_data.summary import Floats, call_percentiles
from lutnas.lut_data.table import Table, profile_command
from lutnas.predictors.accuracy import MacsLine
from lutnas.predictors.calibration import calibrate
from lutnas.spaces import Architecture, Block, Choice

COVERAGE = 0.9
# A profile sees one minute of a device, and the next minute's pace is never quite the same.
LEAST_RETEST_ERROR = 0.015

_StageCosts = tuple[tuple[int, ...], dict[str, float], dict[str, float]]  # depths, first, later


@dataclass(frozen=True)
class Cost:
    latency_ms: float
    raw_ms: float | None
    source: Literal["measured", "estimated"]


class TablePredictor:
    """Fitted on every timed network, or with `hold_out` on the calibration networks alone."""

    def __init__(self, table: Table, classes: int | None = None, hold_out: bool = False) -> None:
        self.table = table
        self.space, self.resolution = table.header.space, table.header.resolution
        self.classes = classes or table.header.classes
        if lack := lack_of(table):
            raise InputError(
                f"The table {table.header.name} lacks {lack}. To measure what is missing, run: "
                f"{profile_command(table.header)}"
            )
        blocks = self.space.blocks(self.resolution, table.header.classes)
        raw_ms = np.array([table.summary[block.key] for block in blocks])
        networks = table.networks("calibration")
        if not hold_out:
            networks += [*table.networks("test"), *table.networks("reference")]
        self._networks = networks
        held = [Counter(arch.blocks(table.header.classes).values()) for arch in networks]
        counts = np.array([[each[block] for block in blocks] for each in held], dtype=float)
        fit = calibrate(blocks, raw_ms, counts, self.measured_ms(networks))
        self._left_out_errors = fit.left_out_errors
        self._fitted = {
            block: Cost(float(cost), float(raw), "measured")
            for block, cost, raw in zip(blocks, fit.costs_ms, raw_ms, strict=True)
        }
        self.costs = {
            block: self._fitted.get(block) or self._classifier_cost(block, like=blocks)
            for block in self.space.blocks(self.resolution, self.classes)
        }

    def block_ms(self, block: Block) -> float:
        return self.costs[block].latency_ms

    def latency_ms(self, arch: Architecture) -> float:
        return sum(map(self.block_ms, arch.blocks(self.classes).values()))

    def latency_of(self, text: str) -> float:
        """The same for a string, by look-ups alone when it is spelled the usual way."""
        try:
            name, resolution, width, *stages = text.split("/")
            total, offers = self._by_spelling[name, resolution, width]
            for stage, (depths, first, later) in zip(stages, offers, strict=True):
                tokens = stage.split("-")
                if len(tokens) not in depths:
                    raise KeyError(stage)
                total += first[tokens[0]]
                for token in tokens[1:]:
                    total += later[token]
        except (KeyError, ValueError):
            arch = Architecture.parse(text, self.space)
            if arch.resolution != self.resolution:
                raise InputError(f"{text} is not at the table's {self.resolution} px.") from None
            return self.latency_ms(arch)
        return total

    def interval(self, latency_ms: float) -> tuple[float, float]:
        factor, doubt = 1 + self.half_width, self.estimated_ms / 2
        return (latency_ms - doubt) / factor, (latency_ms + doubt) * factor

    def latency_with_high_end(self, high_ms: float) -> float:
        return high_ms / (1 + self.half_width) - self.estimated_ms / 2

    @cached_property
    def half_width(self) -> float:
        """The networks' errors when left out of the fit, with the device's change of pace."""
        errors = self._left_out_errors
        rank = min(math.ceil(COVERAGE * (len(errors) + 1)), len(errors))
        pace = 2 * max(self.retest_error, LEAST_RETEST_ERROR)
        return math.hypot(np.sort(np.abs(errors))[rank - 1], pace)

    @cached_property
    def retest_error(self) -> float:
        errors = self.table.retest_errors
        return float(np.abs(errors).mean()) if len(errors) else 0.0

    @cached_property
    def estimated_ms(self) -> float:
        """The part of every prediction that was not measured."""
        return sum(cost.latency_ms for cost in self.costs.values() if cost.source == "estimated")

    @cached_property
    def tail_ratio(self) -> float:
        """A typical network's 90th percentile over its latency."""
        table = self.table
        keys = [str(arch) for arch in table.networks("calibration")]
        ratios = [call_percentiles(table.visits, key)[1] / table.summary[key] for key in keys]
        return max(1.0, float(np.median(ratios)))

    @cached_property
    def macs_line(self) -> MacsLine:
        networks = self._networks
        macs = np.array([arch.macs(self.table.header.classes) for arch in networks], dtype=float)
        return MacsLine.fit(macs, self.measured_ms(networks))

    def measured_ms(self, networks: Sequence[Architecture]) -> Floats:
        return np.array([self.table.summary[str(arch)] for arch in networks])

    def _classifier_cost(self, block: Block, like: Sequence[Block]) -> Cost:
        """For another class count: the fitted classifier's cost, in proportion."""
        fitted = next(each for each in like if each.kind == "classifier")
        cost, summary = self._fitted[fitted].latency_ms, self.table.summary
        if block.key in self.table.done:
            raw_ms = summary[block.key]
            return Cost(cost * raw_ms / summary[fitted.key], raw_ms, "measured")
        return Cost(cost * block.out_channels / fitted.out_channels, None, "estimated")

    @cached_property
    def _by_spelling(self) -> dict[tuple[str, str, str], tuple[float, list[_StageCosts]]]:
        def spelled(offer: dict[Choice, Block]) -> dict[str, float]:
            return {str(choice): self.costs[block].latency_ms for choice, block in offer.items()}

        return {
            (self.space.name, f"r{self.resolution}", f"w{skeleton.width:g}"): (
                sum(self.costs[block].latency_ms for block in skeleton.fixed),
                [(s.depths, spelled(s.first), spelled(s.later)) for s in skeleton.stages],
            )
            for skeleton in self.space.skeletons(self.resolution, self.classes)
        }


def lack_of(table: Table) -> str | None:
    header = table.header
    blocks = header.space.blocks(header.resolution, header.classes)
    if missing := [block.key for block in blocks if block.key not in table.done]:
        return f"{len(missing)} of its {len(blocks)} blocks, such as {missing[0]}"
    if not table.planned or any(network.arch not in table.done for network in table.planned):
        return "the whole networks that calibrate it"
    return None
