"""Ways to propose finalists that fit the limits. The real score then ranks them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from lutnas.nas.search.solver import best_within
from lutnas.spaces import Architecture, Block, Domain, Limit, PerBlock

Propose = Callable[[list[Limit]], list[Architecture]]
Strategy = Callable[[Domain, Sequence[Limit], PerBlock, Random], list[Architecture]]

# The optimum sits at the limit, and search favours what the predictor underestimates. So the
# finalists are the optima of slightly tighter limits too.
_LADDER = (1.0, 0.99, 0.98, 0.97, 0.96, 0.94, 0.92)
SAMPLES = 20
_DRAWS = 100


def exact(
    domain: Domain, limits: Sequence[Limit], score: PerBlock, rng: Random
) -> list[Architecture]:
    """Propose the solver's optima at the limits and at slightly tighter ones."""
    return ladder(lambda rung: best_within(domain, score, rung), limits)


def ladder(
    best: Callable[[Sequence[Limit]], Architecture | None], limits: Sequence[Limit]
) -> list[Architecture]:
    """Return the distinct results of `best` as the limits are tightened step by step."""
    optima = (best([limit.scaled(factor) for limit in limits]) for factor in _LADDER)
    return list(dict.fromkeys(arch for arch in optima if arch))


def best_of_random(
    domain: Domain, limits: Sequence[Limit], score: PerBlock, rng: Random
) -> list[Architecture]:
    """Propose twenty random subnets that meet the limits, as in MatchNAS, section 4.5."""
    samples: dict[Architecture, None] = {}
    for arch in islice(random_within(domain, limits, rng), 20 * SAMPLES):
        samples[arch] = None
        if len(samples) == SAMPLES:
            break
    return list(samples)


def random_within(domain: Domain, limits: Sequence[Limit], rng: Random) -> Iterator[Architecture]:
    """Yield random architectures within the limits without end, or none if nothing fits.

    Samples are uniform. If they keep missing a tight budget, the last is shrunk until it fits.
    """

    def cheapness(block: Block) -> float:
        return -sum(cost(block) / most for cost, most in limits)

    cheapest = best_within(domain, cheapness, limits)
    while cheapest:
        for _ in range(_DRAWS):
            arch = Architecture.sample(domain.space, domain.resolution, rng)
            if domain.fits(arch, limits):
                break
        else:
            arch = replace(arch, width=cheapest.width)
        while not domain.fits(arch, limits):
            arch = domain.layout.step_towards(arch, cheapest, rng)
        yield arch


STRATEGIES: dict[str, Strategy] = {"exact": exact, "random": best_of_random}
