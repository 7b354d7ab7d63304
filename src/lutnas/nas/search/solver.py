"""Maximise an additive score within limits, or find its Pareto front against a cost.

The method suits the domain's layout. A chain is solved by dynamic programming along its links,
with the width as the state. Among skeletons, an integer program finds the best architecture, and
dynamic programming finds the front.
"""

import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lutnas.errors import RunError
from lutnas.spaces import Architecture, Block, Choice, Domain, Limit, PerBlock
from lutnas.spaces.donor_chain import DonorLayout
from lutnas.spaces.layouts import Chain, Link, Skeleton

Bonus = Callable[[Link, Choice], float]

_TIE = 1e-9
_MOST_POINTS = 300  # A width's front is thinned if it has more points than this.
_REWEIGHTINGS = 6
_MOST_SECONDS = 2  # for one integer program
_INFEASIBLE = 2  # a status of scipy's milp
_REDIRECTING = Lock()


class _Point(NamedTuple):
    """A partial architecture, as the choices made so far."""

    cost: float
    score: float
    choices: tuple[Any, ...]


def best_within(domain: Domain, score: PerBlock, limits: Sequence[Limit]) -> Architecture | None:
    """Return the best architecture found within the limits, or None."""
    domain_chains = _chains(domain)
    if not domain_chains:
        return _best_in_skeletons(domain, score, limits)
    optima = filter(None, (best_in_chain(chain, score, limits) for chain in domain_chains))
    return max(optima, key=lambda arch: domain.total(arch, score), default=None)


def pareto_front(domain: Domain, cost: PerBlock, score: PerBlock) -> list[Architecture]:
    """Return the architectures that no other beats on both cost and score, cheapest first."""
    domain_chains = _chains(domain)
    if not domain_chains:
        return _skeleton_front(domain, cost, score)
    archs = (arch for chain in domain_chains for arch in _chain_front(chain, cost, score))
    points = _prune(_Point(domain.total(a, cost), domain.total(a, score), (a,)) for a in archs)
    return [point.choices[0] for point in points]


def _chains(domain: Domain) -> list[Chain]:
    """Return the chains of the domain's layout. A layout of skeletons has none."""
    layout = domain.layout
    if isinstance(layout, DonorLayout):
        return [*layout.chains.values()]
    return [layout] if isinstance(layout, Chain) else []


def _chain_front(
    chain: Chain, cost: PerBlock, score: PerBlock, bonus: Bonus | None = None, most: float = np.inf
) -> list[Architecture]:
    """Return the Pareto front of cost and score, up to a cost of `most`, cheapest first."""

    def point(blocks: Sequence[Block | None], choices: tuple[Choice, ...] = ()) -> _Point:
        real = list(filter(None, blocks))
        return _Point(sum(map(cost, real)), sum(map(score, real)), choices)

    def option(link: Link, choice: Choice, block: Block | None) -> _Point:
        plain = point([block], (choice,))
        return plain._replace(score=plain.score + bonus(link, choice)) if bonus else plain

    width, before = chain.start
    fronts = {width: [point(before)]}
    for link in chain.links:
        reached: dict[int, list[_Point]] = defaultdict(list)
        for (inputs, outputs), offer in link.offers.items():
            options = _prune(option(link, choice, block) for choice, block in offer.items())
            reached[outputs] += _join(fronts[inputs], options)
        fronts = {width: _thinned(_prune(points), most) for width, points in reached.items()}
    complete: list[_Point] = []
    for width, front in fronts.items():
        ending = point(list(chain.endings[width].values()))
        complete += [each for each in _join(front, [ending]) if each.cost <= most]
    return [chain.architecture(each.choices) for each in _prune(complete)]


def best_in_chain(
    chain: Chain, score: PerBlock, limits: Sequence[Limit], bonus: Bonus | None = None
) -> Architecture | None:
    """Return the best architecture found within the limits, or None.

    Several limits are blended into one cost. Each round gives more weight to the limits that the
    last round's best architecture broke.
    """
    weights = np.ones(len(limits))
    found = {}

    def blended(block: Block) -> float:
        return sum(share * cost(block) for share, (cost, _) in zip(shares, limits, strict=True))

    def total_score(arch: Architecture) -> float:
        total = sum(map(score, chain.place(arch).values()))
        if bonus:
            choices = [choice for stage in arch.stages for choice in stage]
            total += sum(map(bonus, chain.links, choices))
        return total

    rounds = _REWEIGHTINGS if len(limits) > 1 else 1
    for _ in range(rounds):
        shares = (weights / weights.sum() / [most for _, most in limits]).tolist()
        front = _chain_front(chain, blended, score, bonus, most=1)
        for arch in reversed(front):
            blocks = chain.place(arch).values()
            used = np.array([sum(map(cost, blocks)) / most for cost, most in limits])
            if arch is front[-1]:
                weights = weights * used**8
            if (used <= 1).all():
                found[arch] = total_score(arch)
                break
        if not front or front[-1] in found:
            break
    return max(found, key=found.__getitem__, default=None)


def _thinned(front: list[_Point], most: float) -> list[_Point]:
    """Drop the points that cost over `most`, and thin a large front to the best in each cost step.

    The cheapest point always stays.
    """
    front = [front[0], *(point for point in front[1:] if point.cost <= most)]
    if len(front) <= _MOST_POINTS:
        return front
    step = (front[-1].cost - front[0].cost) / _MOST_POINTS
    # Scores rise along a front, so the last point in a step is its best.
    best_by_step = {int(point.cost / step): point for point in front[1:]}
    return [front[0], *best_by_step.values()]


class _Count(NamedTuple):
    """A solver variable: how many blocks of a stage make this choice, in any order."""

    stage: int
    is_first: bool
    choice: Choice
    block: Block


def _best_in_skeletons(
    domain: Domain, score: PerBlock, limits: Sequence[Limit]
) -> Architecture | None:
    """Return the best-scoring architecture within the limits, or None if none fits."""
    winners = []
    for skeleton in domain.skeletons:
        # The solver may overstep a limit by its tolerance; then it is asked for a little less.
        for slack in (1.0, 1 - 1e-5):
            stages = _solve(skeleton, score, [limit.scaled(slack) for limit in limits])
            if stages is None:
                break
            arch = skeleton.architecture(stages)
            if domain.fits(arch, limits):
                winners.append(arch)
                break
    return max(winners, key=lambda arch: domain.total(arch, score), default=None)


def _skeleton_front(domain: Domain, cost: PerBlock, score: PerBlock) -> list[Architecture]:
    """Return the Pareto front of cost and score, cheapest first."""

    def options(offer: dict[Choice, Block]) -> list[_Point]:
        return [_Point(cost(block), score(block), (choice,)) for choice, block in offer.items()]

    points: list[_Point] = []
    for skeleton in domain.skeletons:
        fixed = skeleton.fixed
        front = [_Point(sum(map(cost, fixed)), sum(map(score, fixed)), (skeleton,))]
        for stage in skeleton.stages:
            by_depth = {1: options(stage.first)}
            for depth in range(2, max(stage.depths) + 1):
                by_depth[depth] = _join(by_depth[depth - 1], options(stage.later))
            stages = _prune(point for depth in stage.depths for point in by_depth[depth])
            front = _join(front, [point._replace(choices=(point.choices,)) for point in stages])
        points += front
    # A point's choices are its skeleton, and then the choices of each stage.
    return [p.choices[0].architecture(p.choices[1:]) for p in _prune(points)]


def _solve(
    skeleton: Skeleton, score: PerBlock, limits: Sequence[Limit]
) -> list[list[Choice]] | None:
    """Return each stage's best choices within the limits, or None if there are none.

    The integer program has a variable for each `_Count`, and then a 0-or-1 variable for each depth
    of each stage. A row holds a constraint's coefficients and its lower and upper bounds.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    counts = [
        _Count(index, offer is stage.first, choice, block)
        for index, stage in enumerate(skeleton.stages)
        for offer in (stage.first, stage.later)
        for choice, block in offer.items()
    ]
    depths = [(index, d) for index, stage in enumerate(skeleton.stages) for d in stage.depths]
    no_counts = [0.0] * len(counts)
    no_depths = [0.0] * len(depths)

    rows: list[tuple[list[float], float, float]] = []
    for index in range(len(skeleton.stages)):
        # A stage has one first block, one depth, and as many blocks as that depth.
        first = [float(count.stage == index and count.is_first) for count in counts]
        rows.append((first + no_depths, 1, 1))
        own_depths = [float(stage == index) for stage, _ in depths]
        rows.append((no_counts + own_depths, 1, 1))
        own_counts = [float(count.stage == index) for count in counts]
        minus_depths = [-depth * float(stage == index) for stage, depth in depths]
        rows.append((own_counts + minus_depths, 0, 0))
    for cost, most in limits:
        room = most - sum(map(cost, skeleton.fixed))
        if room <= 0:
            return None
        rows.append(([cost(count.block) / room for count in counts] + no_depths, 0, 1))

    matrix, low, high = map(np.array, zip(*rows, strict=True))
    with _without_standard_output():
        result = milp(
            -np.array([score(count.block) for count in counts] + no_depths),
            constraints=LinearConstraint(matrix, low, high),
            integrality=1,
            bounds=Bounds(0, max(depth for _, depth in depths)),
            # With MACs as both score and limit, a proof of the optimum could take hours.
            options={"mip_rel_gap": 0, "time_limit": _MOST_SECONDS},
        )
    if result.status == _INFEASIBLE:
        return None
    if result.x is None:
        raise RunError(f"The solver failed: {result.message}. Try --strategy random.")
    stages: list[list[Choice]] = [[] for _ in skeleton.stages]
    for count, value in zip(counts, result.x, strict=False):
        stages[count.stage] += [count.choice] * round(value)
    return stages


@contextmanager
def _without_standard_output() -> Iterator[None]:
    """Discard standard output, where HiGHS may print a line from C that would spoil --json."""
    libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    with _REDIRECTING, open(os.devnull, "wb") as nowhere:
        libc.fflush(None)
        saved = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            libc.fflush(None)
            os.dup2(saved, 1)
            os.close(saved)


def _join(left: list[_Point], right: list[_Point]) -> list[_Point]:
    """Return the Pareto front of every left point followed by every right point."""
    costs = np.add.outer([p.cost for p in left], [p.cost for p in right]).ravel()
    scores = np.add.outer([p.score for p in left], [p.score for p in right]).ravel()
    return [
        _Point(costs[i], scores[i], left[i // len(right)].choices + right[i % len(right)].choices)
        for i in _undominated(costs, scores)
    ]


def _prune(points: Iterable[_Point]) -> list[_Point]:
    """Return the Pareto front of the points, cheapest first."""
    listed = list(points)
    costs = np.array([point.cost for point in listed])
    scores = np.array([point.score for point in listed])
    return [listed[index] for index in _undominated(costs, scores)]


def _undominated(costs: NDArray[np.float64], scores: NDArray[np.float64]) -> list[int]:
    """Return the indices of the points that outscore all cheaper ones, cheapest first."""
    order = np.lexsort((-scores, costs))
    best_before = np.maximum.accumulate(np.append(-np.inf, scores[order][:-1]))
    return [int(index) for index in order[scores[order] > best_before + _TIE]]
