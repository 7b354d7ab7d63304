"""Predict a device from a few whole networks, as a mix of other devices and counts of work."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from random import Random

import numpy as np

from lutnas.lut_data.records import Prior
from lutnas.lut_data.summary import Floats
from lutnas.lut_data.table import BlockTable
from lutnas.predictors import features
from lutnas.predictors.accuracy import covering
from lutnas.predictors.blocks import BlockModel, Cost, Fit, half_width
from lutnas.predictors.calibration import calibrate
from lutnas.predictors.regression import Features, Regression, most_telling
from lutnas.spaces import Architecture, Block, Space

CANDIDATES = 1000
_PROJECTED_ON = 150


class Describer:
    """Turns networks into the features that the regression takes."""

    def __init__(self, space: Space, classes: int, priors: Sequence[Prior]) -> None:
        self._classes = classes
        self._sources = [
            BlockModel({Block.from_key(key): ms for key, ms in prior.costs_ms.items()})
            for prior in priors
        ]
        sorts = dict.fromkeys(map(_sort, space.operators(224)))
        self._sorts = {sort: column for column, sort in enumerate(sorts)}

    def block_totals(self, blocks: Sequence[Block]) -> Floats:
        """Return a row for each block: its latency on each other device, then its work counts."""
        return np.column_stack(
            [*(source(blocks) for source in self._sources), features.counts(blocks)]
        )

    def __call__(self, archs: Sequence[Architecture]) -> Features:
        networks = [list(arch.blocks(self._classes).values()) for arch in archs]
        distinct = dict.fromkeys(block for blocks in networks for block in blocks)
        rows = {block: row for row, block in enumerate(distinct)}
        by_block = self.block_totals(list(rows))
        work = np.array([block.graph.macs + 20 * block.input.elements for block in rows], float)
        columns = np.array([self._sorts.get(_sort(block), -1) for block in rows])
        totals = []
        shares = np.zeros((len(archs), len(self._sorts) + 1))
        for number, blocks in enumerate(networks):
            members = [rows[block] for block in blocks]
            totals.append(by_block[members].sum(axis=0))
            np.add.at(shares[number], columns[members], work[members] / work[members].sum())
        return Features(np.array(totals), sources=len(self._sources), shares=shares)


def networks_to_time(
    space: Space, resolution: int, classes: int, priors: Sequence[Prior], count: int
) -> list[Architecture]:
    """Choose the `count` networks whose timings would tell the regression most."""
    candidates = _spread(space, resolution, CANDIDATES)
    chosen = most_telling(Describer(space, classes, priors)(candidates), count)
    return [candidates[index] for index in chosen]


class Transfer:
    def __init__(self, table: BlockTable) -> None:
        self._table = table
        header = table.header
        self.networks = [arch for arch, _ in table.network_timings]
        self.measured_ms = np.array([ms for _, ms in table.network_timings])
        self._describe = Describer(header.space, header.classes, table.priors)
        self.regression = Regression(self._describe(self.networks), self.measured_ms)

    def fit(self, resolution: int) -> Fit:
        """Project the regression, which need not be additive, onto a cost for each block."""
        header = self._table.header
        blocks = header.space.blocks(resolution, header.classes)
        archs = _spread(header.space, resolution, _PROJECTED_ON)
        networks = [list(arch.blocks(header.classes).values()) for arch in archs]
        mixed = self.regression.mix(self._describe.block_totals(blocks))
        predicted_ms = self.regression.predict(self._describe(archs))
        projection = calibrate(blocks, mixed, networks, predicted_ms)
        # Errors partly cancel in a sum, so a block's relative error is larger than a network's.
        mean_blocks = np.mean([len(network) for network in networks])
        share = np.sqrt(np.mean(self.regression.left_out_errors**2) * mean_blocks)
        errors_ms = np.hypot(projection.deviations_ms, share * projection.costs_ms)
        costs = [
            Cost(ms, None, "estimated", error_ms)
            for ms, error_ms in zip(projection.costs_ms.tolist(), errors_ms.tolist(), strict=True)
        ]
        width = np.hypot(self._half_width, covering(projection.left_out_errors))
        return Fit(dict(zip(blocks, costs, strict=True)), float(width))

    @cached_property
    def _half_width(self) -> float:
        return half_width(self._table, self.regression.left_out_errors)


@lru_cache(maxsize=4)
def transfer_of(table: BlockTable) -> Transfer:
    """Return the table's Transfer, cached because one regression serves every resolution."""
    return Transfer(table)


def _sort(block: Block) -> Block:
    """Return the block's type: the same block, regardless of its input size and stride."""
    return replace(block, size=1, stride=1)


def _spread(space: Space, resolution: int, count: int) -> list[Architecture]:
    """Return the smallest and largest networks, and a fixed sample from small to large."""
    rng = Random(0)
    archs = (Architecture.sample(space, resolution, rng, x) for x in np.linspace(-0.6, 0.6, count))
    ends = [Architecture.smallest(space, resolution), Architecture.largest(space, resolution)]
    return list(dict.fromkeys([*ends, *archs]))
