"""A cost for each block of a table: calibrated if measured, and estimated if it is missing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from lutnas.errors import InputError
from lutnas.lut_data.summary import Floats
from lutnas.lut_data.table import BlockTable
from lutnas.predictors import features
from lutnas.predictors.accuracy import covering
from lutnas.predictors.calibration import calibrate
from lutnas.predictors.regression import Features, Regression
from lutnas.spaces import Architecture, Block
from lutnas.spaces.blocks import FLAT

FEWEST_BLOCKS = 16
FARTHEST = 8  # times the work of the largest known block of its kind, or of the smallest
_BLOCKS_A_NETWORK = 16  # The errors of estimates average out over this many blocks.
# A profile covers one minute, and a device never runs at quite the same pace in the next.
LEAST_RETEST_ERROR = 0.015


@dataclass(frozen=True)
class Cost:
    latency_ms: float
    raw_ms: float | None
    source: Literal["measured", "imported", "estimated"]
    uncertainty_ms: float | None = None  # one standard deviation


@dataclass(frozen=True)
class Fit:
    """Block costs, and the width of the interval around their sum.

    The interval's low end is `(sum - doubt_ms) / (1 + half_width)`, and its high end is
    `(sum + doubt_ms) * (1 + half_width)`.
    """

    costs: dict[Block, Cost]
    half_width: float | None  # None where there is nothing to base an interval on
    doubt_ms: float = 0.0


class BlockModel:
    """Estimates the latency of unmeasured blocks from the known ones."""

    def __init__(self, known_ms: Mapping[Block, float]) -> None:
        self._known_ms = known_ms

    def __call__(self, blocks: Sequence[Block]) -> Floats:
        """Return each block's known latency, or an estimate however unlike the known ones it is."""
        unknown = [block for block in blocks if block not in self._known_ms]
        estimates = self._regression.predict(_features(unknown)) if unknown else np.empty(0)
        latencies = {**self._known_ms, **dict(zip(unknown, estimates, strict=True))}
        return np.array([latencies[block] for block in blocks])

    def refuse_far(self, blocks: Sequence[Block]) -> None:
        """Raise InputError if the known blocks are too few, or too unlike these, for estimates."""
        for kind in {block.kind for block in blocks if block not in self._known_ms}:
            wanted = [block for block in blocks if block.kind == kind]
            known = [_work(block) for block in self._known_ms if block.kind == kind]
            if not known:
                raise InputError(f"it has no {kind} block to estimate {wanted[0].key} from")
            if len(self._known_ms) < FEWEST_BLOCKS:
                raise InputError(f"its {len(self._known_ms)} blocks are too few to estimate others")
            for block in (min(wanted, key=_work), max(wanted, key=_work)):
                if not min(known) / FARTHEST <= _work(block) <= max(known) * FARTHEST:
                    raise InputError(f"{block.key} is too unlike its blocks to be estimated")

    @cached_property
    def errors(self) -> Floats:
        """The relative errors of known blocks when they are left out of the fit."""
        return self._regression.left_out_errors

    @cached_property
    def error(self) -> float:
        """The root mean square of `errors`."""
        return float(np.sqrt(np.mean(np.square(self.errors))))

    @cached_property
    def _regression(self) -> Regression:
        known = self._known_ms
        return Regression(_features(list(known)), np.array(list(known.values())))


def fit_measured(table: BlockTable, networks: Sequence[Architecture]) -> Fit:
    """Estimate the unmeasured blocks, and then calibrate all blocks on the timed networks."""
    header = table.header
    blocks = header.space.blocks(header.resolution, header.classes)
    measured = {block: table.summary[block.key] for block in blocks if block.key in table.done}
    network_blocks = [list(arch.blocks(header.classes).values()) for arch in networks]
    networks_ms = np.array([table.summary[str(arch)] for arch in networks])
    model = BlockModel(measured)
    fit = calibrate(blocks, model(blocks), network_blocks, networks_ms)
    costs = {}
    for block, cost, deviation in zip(
        blocks, fit.costs_ms.tolist(), fit.deviations_ms.tolist(), strict=True
    ):
        if block in measured:
            own = cost * table.summary.timings[block.key].uncertainty
            costs[block] = Cost(cost, measured[block], "measured", math.hypot(deviation, own))
        else:
            costs[block] = Cost(cost, None, "estimated", math.hypot(deviation, cost * model.error))
    return Fit(costs, half_width(table, fit.left_out_errors))


def fit_imported(table: BlockTable) -> Fit:
    """Return an imported table's costs, with estimates for the blocks that it lacks."""
    header = table.header
    interval = table.interval
    costs = {
        Block.from_key(each.model): Cost(
            each.ms, None, "estimated" if each.estimated else "imported"
        )
        for each in table.given
    }
    fit = Fit(costs, interval.half_width, interval.doubt_ms) if interval else Fit(costs, None)
    return extended(fit, header.space.blocks(header.resolution, header.classes))


def extended(fit: Fit, blocks: Sequence[Block]) -> Fit:
    """Return a fit for exactly these blocks, estimating those that have no cost yet."""
    model = BlockModel({block: cost.latency_ms for block, cost in fit.costs.items()})
    model.refuse_far(blocks)
    costs = {
        block: fit.costs.get(block) or Cost(ms, None, "estimated", ms * model.error)
        for block, ms in zip(blocks, model(blocks).tolist(), strict=True)
    }
    width = fit.half_width
    added = len(costs.keys() - fit.costs.keys())
    if width is not None and added:
        added_error = covering(model.errors) * math.sqrt(added / len(costs) / _BLOCKS_A_NETWORK)
        width = math.hypot(width, added_error)
    return Fit(costs, width, fit.doubt_ms)


def half_width(table: BlockTable, left_out_errors: Floats) -> float:
    """Return the interval's relative half-width, from left-out errors and changes of pace."""
    pace = 2 * max(table.retest_error, LEAST_RETEST_ERROR) if table.visits else 0.0
    return math.hypot(covering(left_out_errors), pace)


def worth_measuring(blocks: Sequence[Block], count: int) -> list[Block]:
    """Choose about `count` blocks to measure, from which the others can be estimated.

    The stem and the last layers come first. Each further block is the one least like those chosen.
    """
    chosen = [i for i, block in enumerate(blocks) if i == 0 or block.kind in FLAT]
    # Donors have a pooling block and a classifier for each end, which would use up the count.
    if len(chosen) > count / 2:
        chosen = list({blocks[i].kind: i for i in reversed(chosen)}.values())
    shapes = features.shapes(blocks)
    has_middle = [2 if block.mid_channels else 0 for block in blocks]
    points = np.c_[shapes, has_middle]
    points[:, 3] *= 3  # a runtime may have code of its own for each kernel size
    nearest = np.full(len(blocks), np.inf)
    total = min(max(count, len(chosen)), len(blocks))
    for turn in range(total):
        if turn == len(chosen):
            chosen.append(int(nearest.argmax()))
        distances = np.square(points - points[chosen[turn]]).sum(axis=1)
        nearest = np.minimum(nearest, distances)
        nearest[chosen[turn]] = -1
    return [blocks[index] for index in sorted(chosen)]


def _features(blocks: Sequence[Block]) -> Features:
    return Features(features.counts(blocks), place=features.shapes(blocks))


def _work(block: Block) -> int:
    return block.graph.macs + block.input.elements
