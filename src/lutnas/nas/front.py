"""The whole cost-score front, by dynamic programming over stages."""

from lutnas.nas.additive import Domain, PerBlock
from lutnas.nas.chains import chain_front
from lutnas.nas.points import Point, join, prune
from lutnas.spaces import Architecture, Block, Choice
from lutnas.spaces.chain import ChainSpace


def pareto_front(domain: Domain, cost: PerBlock, score: PerBlock) -> list[Architecture]:
    """Every architecture that none beats on both counts, cheapest first."""
    if isinstance(domain.space, ChainSpace):
        return chain_front(domain.space, domain.resolution, domain.classes, cost, score)

    def options(offer: dict[Choice, Block]) -> list[Point]:
        return [Point(cost(block), score(block), (choice,)) for choice, block in offer.items()]

    points: list[Point] = []
    for skeleton in domain.skeletons:
        fixed = skeleton.fixed
        front = [Point(sum(map(cost, fixed)), sum(map(score, fixed)), (skeleton.width,))]
        for stage in skeleton.stages:
            by_depth = {1: options(stage.first)}
            for depth in range(2, max(stage.depths) + 1):
                by_depth[depth] = join(by_depth[depth - 1], options(stage.later))
            stages = prune(point for depth in stage.depths for point in by_depth[depth])
            front = join(front, [point._replace(choices=(point.choices,)) for point in stages])
        points += front
    return [domain.architecture(p.choices[0], p.choices[1:]) for p in prune(points)]
