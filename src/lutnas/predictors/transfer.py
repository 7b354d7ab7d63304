"""A device known only by some whole networks, seen as a mix of other devices and of counts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from random import Random

import numpy as np

from lutnas.lut_data.records import Prior
from lutnas.lut_data.summary import Floats
from lutnas.lut_data.table import Table
from lutnas.predictors import features
from lutnas.predictors.blocks import BlockModel
from lutnas.predictors.calibration import calibrate
from lutnas.predictors.fit import Cost, Fit, covering, half_width
from lutnas.predictors.regression import Features, Regression, most_telling
from lutnas.spaces import Architecture, Block, Space

CANDIDATES = 1000
_PROJECTED_ON = 150


class Describer:
    """Networks as the regression takes them."""

    def __init__(self, space: Space, classes: int, priors: Sequence[Prior]) -> None:
        self._classes = classes
        self._sources = [
            BlockModel({Block.from_key(key): ms for key, ms in prior.costs_ms.items()})
            for prior in priors
        ]
        sorts = dict.fromkeys(map(_sort, space.operators(224)))
        self._sorts = {sort: column for column, sort in enumerate(sorts)}

    def block_totals(self, blocks: Sequence[Block]) -> Floats:
        return np.column_stack(
            [*(source(blocks) for source in self._sources), features.counts(blocks)]
        )

    def __call__(self, archs: Sequence[Architecture]) -> Features:
        held = [list(arch.blocks(self._classes).values()) for arch in archs]
        rows = {block: row for row, block in enumerate({b: 0 for each in held for b in each})}
        by_block = self.block_totals(list(rows))
        work = np.array([block.graph.macs + 20 * block.input.elements for block in rows], float)
        columns = np.array([self._sorts.get(_sort(block), -1) for block in rows])
        totals, shares = [], np.zeros((len(archs), len(self._sorts) + 1))
        for number, blocks in enumerate(held):
            members = [rows[block] for block in blocks]
            totals.append(by_block[members].sum(axis=0))
            np.add.at(shares[number], columns[members], work[members] / work[members].sum())
        return Features(np.array(totals), sources=len(self._sources), shares=shares)


def networks_to_time(
    space: Space, resolution: int, classes: int, priors: Sequence[Prior], count: int
) -> list[Architecture]:
    candidates = _spread(space, resolution, CANDIDATES)
    chosen = most_telling(Describer(space, classes, priors)(candidates), count)
    return [candidates[index] for index in chosen]


class Transfer:
    def __init__(self, table: Table) -> None:
        self._table, header = table, table.header
        self.networks = [arch for arch, _ in table.network_timings]
        self.measured_ms = np.array([ms for _, ms in table.network_timings])
        self._describe = Describer(header.space, header.classes, table.priors)
        self.regression = Regression(self._describe(self.networks), self.measured_ms)

    def fit(self, resolution: int) -> Fit:
        """The regression need not be additive, so it is projected onto a cost for each block."""
        header = self._table.header
        blocks = header.space.blocks(resolution, header.classes)
        archs = _spread(header.space, resolution, _PROJECTED_ON)
        held = [list(arch.blocks(header.classes).values()) for arch in archs]
        mixed = self.regression.mix(self._describe.block_totals(blocks))
        projection = calibrate(blocks, mixed, held, self.regression.predict(self._describe(archs)))
        # Errors that cancel in a sum are that much larger in each of its terms.
        share = np.sqrt(np.mean(self.regression.left_out_errors**2) * np.mean([*map(len, held)]))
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
def transfer_of(table: Table) -> Transfer:
    """One regression serves every resolution."""
    return Transfer(table)


def _sort(block: Block) -> Block:
    return replace(block, size=1, stride=1)


def _spread(space: Space, resolution: int, count: int) -> list[Architecture]:
    rng = Random(0)
    archs = (Architecture.sample(space, resolution, rng, x) for x in np.linspace(-0.6, 0.6, count))
    ends = [Architecture.smallest(space, resolution), Architecture.largest(space, resolution)]
    return list(dict.fromkeys([*ends, *archs]))
