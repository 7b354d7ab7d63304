"""Propose finalists, rank them by the real score, and measure them until one is accepted."""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Protocol

from lutnas.errors import InputError, LutnasError
from lutnas.nas.search.scores import Score
from lutnas.progress import OnProgress
from lutnas.spaces import Architecture, Limit

FINALISTS = 7
ATTEMPTS = 4
_CONFIRMED_EACH = 2  # at most, in an attempt, since one may take minutes
_ROOM = 1.08

Propose = Callable[[list[Limit]], list[Architecture]]


class Budget(Protocol):
    """What the loop asks of a device. Whoever may touch one supplies it."""

    def limits(self, with_margin: bool = True) -> list[Limit]:
        """By all that has been measured so far."""

    def screen(self, finalists: Sequence[Architecture]) -> None:
        """Measure them all, cheaply."""

    def confirm(self, arch: Architecture) -> None:
        """Measure it in earnest. Until then, `accepts` is an estimate."""

    def accepts(self, arch: Architecture, with_margin: bool = True) -> bool: ...

    def missed(self) -> LutnasError: ...


def find_winner(
    targets: Sequence[Budget],
    propose: Propose,
    score: Score,
    on_progress: OnProgress,
    tolerance: float = math.inf,
) -> Architecture:
    """After a miss, it aims again by what was measured.

    So it does when it aimed too low, and while all that passed score over `tolerance` less than
    one that did not.
    """

    def limits(with_margin: bool = True) -> list[Limit]:
        return [limit for target in targets for limit in target.limits(with_margin)]

    def first_confirmed(archs: Sequence[Architecture], with_margin: bool) -> Architecture | None:
        likely = (arch for arch in archs if all(t.accepts(arch, with_margin) for t in targets))
        confirmed = (
            arch
            for arch in islice(likely, _CONFIRMED_EACH)
            if all(_holds(target, arch, with_margin) for target in targets)
        )
        return next(confirmed, None)

    screened: list[Architecture] = []
    latest: list[Architecture] = []
    passed: list[Architecture] = []
    for _ in range(ATTEMPTS):
        proposed = propose(aim := limits()) or propose(limits(with_margin=False))
        finalists = score.ranked(proposed, on_progress)[:FINALISTS]
        if set(finalists) <= set(latest):
            break
        latest = finalists
        for target in targets:
            target.screen(finalists)
        screened += finalists
        better = [a for a in finalists if all(score.of(a) > score.of(each) for each in passed)]
        passed += filter(None, [first_confirmed(better, with_margin=True)])
        has_room = any(
            now.most > _ROOM * then.most for now, then in zip(limits(), aim, strict=True)
        )
        is_good = passed and score.of(passed[-1]) >= max(map(score.of, screened)) - tolerance
        if is_good and not has_room:
            break
    if passed:
        return passed[-1]
    if not screened:
        raise InputError("Each budget can be met, but no network meets them all. Raise one.")
    # The last are the smallest, so the nearest to having a margin.
    if winner := first_confirmed(screened[::-1], with_margin=False):
        return winner
    if missed := next((t for t in targets if not _holds(t, screened[-1], False)), None):
        raise missed.missed()
    return screened[-1]


def _holds(target: Budget, arch: Architecture, with_margin: bool) -> bool:
    target.confirm(arch)
    return target.accepts(arch, with_margin)
