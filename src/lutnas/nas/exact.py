"""The best architecture under additive limits, as an integer program."""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from lutnas.errors import RunError
from lutnas.nas.additive import Domain, Limit, PerBlock
from lutnas.nas.chains import best_in_chain
from lutnas.spaces import Architecture, Block, Choice, Skeleton
from lutnas.spaces.chain import ChainSpace

_INFEASIBLE = 2
_REDIRECTING = Lock()


class _Count(NamedTuple):
    """A variable: how many blocks of a stage make this choice. Their order changes no sum."""

    stage: int
    is_first: bool
    choice: Choice
    block: Block


def best_within(domain: Domain, score: PerBlock, limits: Sequence[Limit]) -> Architecture | None:
    if isinstance(domain.space, ChainSpace):
        return best_in_chain(domain.space, domain.resolution, domain.classes, score, limits)
    winners = []
    for skeleton in domain.skeletons:
        # The solver may overstep a limit by its tolerance; then it is asked for a little less.
        for slack in (1.0, 1 - 1e-5):
            stages = _solve(skeleton, score, [limit.scaled(slack) for limit in limits])
            if stages is None:
                break
            if domain.fits(arch := domain.architecture(skeleton.width, stages), limits):
                winners.append(arch)
                break
    return max(winners, key=lambda arch: domain.total(arch, score), default=None)


def _solve(
    skeleton: Skeleton, score: PerBlock, limits: Sequence[Limit]
) -> list[list[Choice]] | None:
    counts = [
        _Count(index, offer is stage.first, choice, block)
        for index, stage in enumerate(skeleton.stages)
        for offer in (stage.first, stage.later)
        for choice, block in offer.items()
    ]
    depths = [(index, d) for index, stage in enumerate(skeleton.stages) for d in stage.depths]
    no_counts, no_depths = [0.0] * len(counts), [0.0] * len(depths)

    rows: list[tuple[list[float], float, float]] = []
    for index in range(len(skeleton.stages)):
        first = [float(count.stage == index and count.is_first) for count in counts]
        rows.append((first + no_depths, 1, 1))
        rows.append((no_counts + [float(stage == index) for stage, _ in depths], 1, 1))
        held = [float(count.stage == index) for count in counts]
        rows.append((held + [-depth * float(stage == index) for stage, depth in depths], 0, 0))
    for cost, most in limits:
        if (room := most - sum(map(cost, skeleton.fixed))) <= 0:
            return None
        rows.append(([cost(count.block) / room for count in counts] + no_depths, 0, 1))

    matrix, low, high = map(np.array, zip(*rows, strict=True))
    with _without_standard_output():
        result = milp(
            -np.array([score(count.block) for count in counts] + no_depths),
            constraints=LinearConstraint(matrix, low, high),
            integrality=1,
            bounds=Bounds(0, max(depth for _, depth in depths)),
            options={"mip_rel_gap": 0},
        )
    if result.status == _INFEASIBLE:
        return None
    if not result.success:
        raise RunError(f"The solver failed: {result.message}. Try --strategy random.")
    stages: list[list[Choice]] = [[] for _ in skeleton.stages]
    for count, value in zip(counts, result.x, strict=False):
        stages[count.stage] += [count.choice] * round(value)
    return stages


@contextmanager
def _without_standard_output() -> Iterator[None]:
    """On some problems HiGHS prints a debugging line from C, which would spoil --json."""
    libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    with _REDIRECTING, open(os.devnull, "wb") as nowhere:
        libc.fflush(None)
        kept = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            libc.fflush(None)
            os.dup2(kept, 1)
            os.close(kept)
