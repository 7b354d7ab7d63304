"""Quantities that add up over blocks, such as latency and MACs, and limits on them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lutnas.nas.chains import chain_front
from lutnas.predictors.table import TablePredictor
from lutnas.spaces import Architecture, Block, Choice, Skeleton, Space
from lutnas.spaces.chain import ChainSpace

PerBlock = Callable[[Block], float]


class Limit(NamedTuple):
    cost: PerBlock
    most: float

    def scaled(self, factor: float) -> "Limit":
        return Limit(self.cost, self.most * factor)


@dataclass(frozen=True)
class Domain:
    """The architectures of a space at one resolution and class count."""

    space: Space
    resolution: int
    classes: int

    @classmethod
    def of(cls, predictor: TablePredictor) -> "Domain":
        return cls(predictor.space, predictor.resolution, predictor.classes)

    @property
    def skeletons(self) -> list[Skeleton]:
        return self.space.skeletons(self.resolution, self.classes)

    def architecture(self, width: float, stages: Iterable[Iterable[Choice]]) -> Architecture:
        return Architecture(self.space, self.resolution, width, tuple(map(tuple, stages)))

    def total(self, arch: Architecture, value: PerBlock) -> float:
        return sum(map(value, arch.blocks(self.classes).values()))

    def fits(self, arch: Architecture, limits: Iterable[Limit]) -> bool:
        return all(self.total(arch, cost) <= most for cost, most in limits)

    def least(self, cost: PerBlock) -> Architecture:
        """The cheapest architecture, which need not be the smallest. Costs are positive."""
        return self._extreme(cost, min)

    def most(self, cost: PerBlock) -> Architecture:
        return self._extreme(cost, max)

    def _extreme(self, cost: PerBlock, pick: Callable[..., Any]) -> Architecture:
        if isinstance(self.space, ChainSpace):
            sign = pick(-1, 1)
            return chain_front(
                self.space, self.resolution, self.classes, lambda b: 0, lambda b: sign * cost(b)
            )[-1]

        def best(offer: dict[Choice, Block], count: int) -> list[Choice]:
            return [pick(offer, key=lambda choice: cost(offer[choice])) for _ in range(count)]

        candidates = [
            self.architecture(
                skeleton.width,
                (best(s.first, 1) + best(s.later, pick(s.depths) - 1) for s in skeleton.stages),
            )
            for skeleton in self.skeletons
        ]
        extreme: Architecture = pick(candidates, key=lambda arch: self.total(arch, cost))
        return extreme
