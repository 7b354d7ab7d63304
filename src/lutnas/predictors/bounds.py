"""What calibration may not do to a block's cost, however well that would fit the networks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from lutnas.lut_data.summary import Floats
from lutnas.spaces import Block

_LEAST_SHARE = 1 / 3  # of its time alone
_TOLERANCE = 0.01


@dataclass(frozen=True)
class Bounds:
    """Each cost is above its floor, and each of `larger` at least `ratios` times its `smaller`."""

    floors: Floats
    smaller: NDArray[np.int64]
    larger: NDArray[np.int64]
    ratios: Floats

    @classmethod
    def of(cls, blocks: Sequence[Block], alone_ms: Floats) -> "Bounds":
        """More work may stay cheaper where it was timed so, since some kernels are better tuned."""
        neighbours = defaultdict(list)
        for index, block in enumerate(blocks):
            neighbours[block.place, block.activation].append(index)
        pairs = [
            (smaller, larger)
            for indices in neighbours.values()
            for smaller, larger in permutations(indices, 2)
            if _has_more_work(blocks[larger], blocks[smaller])
        ]
        smaller, larger = np.array(pairs, int).reshape(-1, 2).T
        ratios = np.minimum(alone_ms[larger] / alone_ms[smaller], 1)
        return cls(_LEAST_SHARE * alone_ms, smaller, larger, ratios)

    def most_broken(self, costs: Floats) -> tuple[Floats, float] | None:
        """As weights on the costs and the least that they should sum to, in tenths of tolerance."""
        scales = self.floors / _LEAST_SHARE
        gaps = np.r_[
            (costs - self.floors) / scales,
            (costs[self.larger] - self.ratios * costs[self.smaller]) / scales[self.larger],
        ]
        if gaps[worst := int(gaps.argmin())] > -_TOLERANCE:
            return None
        weights = np.zeros(len(costs))
        if (pair := worst - len(costs)) < 0:
            block, least = worst, self.floors[worst]
        else:
            block, least = self.larger[pair], 0.0
            weights[self.smaller[pair]] = -self.ratios[pair]
        weights[block] = 1
        unit = scales[block] * _TOLERANCE / 10
        return weights / unit, least / unit

    def enforced(self, costs: Floats) -> Floats:
        """Raised to meet them exactly."""
        costs, before = np.maximum(costs, self.floors), np.zeros(0)
        while not np.array_equal(costs, before):
            before = costs.copy()
            np.maximum.at(costs, self.larger, self.ratios * before[self.smaller])
        return costs


def _has_more_work(block: Block, other: Block) -> bool:
    return (
        block.kernel >= other.kernel
        and block.mid_channels >= other.mid_channels
        and block.se_channels >= other.se_channels
        and block.residual >= other.residual
    )
