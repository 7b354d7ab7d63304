"""Propose finalists, rank them by the real score, and measure them until one is accepted."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from lutnas.errors import InputError, LutnasError
from lutnas.nas.search.scores import Score
from lutnas.progress import OnProgress
from lutnas.spaces import Architecture, Limit

FINALISTS = 7
ATTEMPTS = 4
MARGIN = (0.05, 0.08)


class Budget(Protocol):
    """What the loop asks of a device. Whoever may touch one supplies it."""

    def limits(self, with_margin: bool = True) -> list[Limit]: ...

    def time(self, finalists: Sequence[Architecture], on_progress: OnProgress) -> None: ...

    def accepts(self, arch: Architecture, with_margin: bool = True) -> bool: ...

    def learn_from(self, finalists: Sequence[Architecture]) -> None: ...

    def missed(self) -> LutnasError: ...


def safety_margin(retest_error: float) -> float:
    """The share by which a finalist must beat its budget."""
    return min(max(2 * retest_error, MARGIN[0]), MARGIN[1])


def find_winner(
    targets: Sequence[Budget],
    propose: Callable[[list[Limit]], list[Architecture]],
    score: Score,
    on_progress: OnProgress,
    tolerance: float = math.inf,
) -> Architecture:
    """After a miss, it aims again by what was measured.

    So it does while all that passed score over `tolerance` less than one that did not.
    """

    def proposals(with_margin: bool) -> list[Architecture]:
        return propose([limit for target in targets for limit in target.limits(with_margin)])

    finalists: list[Architecture] = []
    passed: list[Architecture] = []
    without_margin: list[Architecture] = []
    best = -math.inf
    for _ in range(ATTEMPTS):
        proposed = proposals(with_margin=True) or proposals(with_margin=False)
        if set(proposed) <= set(finalists):
            break
        finalists = score.ranked(proposed, on_progress)[:FINALISTS]
        for target in targets:
            target.time(finalists, on_progress)
        best = max(best, score.of(finalists[0]))
        passed += [arch for arch in finalists if all(t.accepts(arch) for t in targets)]
        if any(score.of(arch) >= best - tolerance for arch in passed):
            break
        without_margin += [a for a in finalists if all(t.accepts(a, False) for t in targets)]
        for target in targets:
            target.learn_from(finalists)
    if passed:
        return max(passed, key=score.of)
    if not finalists:
        raise InputError("Each budget can be met, but no network meets them all. Raise one.")
    if without_margin:
        return without_margin[-1]  # the smallest, so the nearest to having one
    raise next(t for t in targets if not t.accepts(finalists[-1], with_margin=False)).missed()
