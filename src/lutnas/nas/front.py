"""The whole cost-score front, by dynamic programming over stages."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lutnas.nas.additive import Domain, PerBlock
from lutnas.spaces import Architecture, Block, Choice

_TIE = 1e-9


class _Point(NamedTuple):
    cost: float
    score: float
    choices: tuple[Any, ...]


def pareto_front(domain: Domain, cost: PerBlock, score: PerBlock) -> list[Architecture]:
    """Every architecture that none beats on both counts, cheapest first."""

    def options(offer: dict[Choice, Block]) -> list[_Point]:
        return [_Point(cost(block), score(block), (choice,)) for choice, block in offer.items()]

    points: list[_Point] = []
    for skeleton in domain.skeletons:
        fixed = skeleton.fixed
        front = [_Point(sum(map(cost, fixed)), sum(map(score, fixed)), (skeleton.width,))]
        for stage in skeleton.stages:
            by_depth = {1: options(stage.first)}
            for depth in range(2, max(stage.depths) + 1):
                by_depth[depth] = _join(by_depth[depth - 1], options(stage.later))
            stages = _prune(point for depth in stage.depths for point in by_depth[depth])
            front = _join(front, [point._replace(choices=(point.choices,)) for point in stages])
        points += front
    return [domain.architecture(p.choices[0], p.choices[1:]) for p in _prune(points)]


def _join(left: list[_Point], right: list[_Point]) -> list[_Point]:
    costs = np.add.outer([p.cost for p in left], [p.cost for p in right]).ravel()
    scores = np.add.outer([p.score for p in left], [p.score for p in right]).ravel()
    return [
        _Point(costs[i], scores[i], left[i // len(right)].choices + right[i % len(right)].choices)
        for i in _undominated(costs, scores)
    ]


def _prune(points: Iterable[_Point]) -> list[_Point]:
    listed = list(points)
    costs, scores = np.array([p.cost for p in listed]), np.array([p.score for p in listed])
    return [listed[index] for index in _undominated(costs, scores)]


def _undominated(costs: NDArray[np.float64], scores: NDArray[np.float64]) -> list[int]:
    order = np.lexsort((-scores, costs))
    best_before = np.maximum.accumulate(np.append(-np.inf, scores[order][:-1]))
    return [int(index) for index in order[scores[order] > best_before + _TIE]]
