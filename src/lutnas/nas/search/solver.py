"""Optima of additive scores, by the method that suits the domain's layout."""

from collections.abc import Sequence

from lutnas.nas.search import chains, skeletons
from lutnas.spaces import Architecture, Domain, Limit, PerBlock
from lutnas.spaces.links import Chain


def best_within(domain: Domain, score: PerBlock, limits: Sequence[Limit]) -> Architecture | None:
    if isinstance(layout := domain.layout, Chain):
        return chains.best_within(layout, score, limits)
    return skeletons.best_within(domain, score, limits)


def pareto_front(domain: Domain, cost: PerBlock, score: PerBlock) -> list[Architecture]:
    """Every architecture that none beats on both counts, cheapest first."""
    if isinstance(layout := domain.layout, Chain):
        return chains.pareto_front(layout, cost, score)
    return skeletons.pareto_front(domain, cost, score)
