"""Propose finalists, rank them by the real score, and measure them until one is accepted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Protocol

from lutnas.budgets.budgets import Budgets, Kind
from lutnas.budgets.target import Target
from lutnas.errors import InputError, LutnasError
from lutnas.graph.familiarity import shipped
from lutnas.nas.search.scores import Score
from lutnas.nas.search.strategies import Propose
from lutnas.progress import OnProgress
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import UNTRAINED, Card, Model
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, Block, Domain, Limit, PerBlock

FINALISTS = 7
ATTEMPTS = 4
_REACHES = (-1.5, -1, -0.5, 0, 0.5, 1, 1.5)  # in units of a verifier's doubt; one for each finalist
_CONFIRMED_EACH = 2  # the most confirmations in an attempt, since each may take minutes
_ROOM = 1.08  # If measuring loosens a limit by more than this factor, the search tries again.
_NODE_WEIGHTS = 100  # an operator's description takes about as much room as this many weights
_SIZE_MARGIN = 0.002  # trained weights may differ from random ones by a few operators
_MEMORY_MARGIN = 0.03


class Verifier(Protocol):
    """Holds networks to one budget by measuring them: a `Target` or a `Footprint`."""

    @property
    def doubt(self) -> float:
        """How far off its limits may be, as a share, if too far to choose the finalists by."""

    def limits(self, with_margin: bool = True) -> list[Limit]:
        """Return the limits to search within, corrected by all measurements so far."""

    def screen(self, finalists: Sequence[Architecture]) -> None:
        """Measure all the finalists cheaply."""

    def confirm(self, arch: Architecture) -> None:
        """Measure one architecture thoroughly. Until then, `accepts` is an estimate."""

    def accepts(self, arch: Architecture, with_margin: bool = True) -> bool: ...

    def missed(self) -> LutnasError: ...


def find_winner(
    verifiers: Sequence[Verifier],
    propose: Propose,
    score: Score,
    on_progress: OnProgress,
    tolerance: float = math.inf,
) -> Architecture:
    """Return a high-scoring architecture that every verifier has measured and accepted.

    After a miss, the search retries with limits corrected by the measurements. It also retries if
    some of the budget is left over, or if every network that passed scores more than `tolerance`
    below one that did not.
    """

    def limits(with_margin: bool = True) -> list[Limit]:
        return [limit for verifier in verifiers for limit in verifier.limits(with_margin)]

    def first_confirmed(archs: Sequence[Architecture], with_margin: bool) -> Architecture | None:
        likely = (arch for arch in archs if all(v.accepts(arch, with_margin) for v in verifiers))
        for arch in islice(likely, _CONFIRMED_EACH):
            if all(_holds(verifier, arch, with_margin) for verifier in verifiers):
                return arch
        return None

    screened: list[Architecture] = []
    latest: list[Architecture] = []
    passed: list[Architecture] = []
    for _ in range(ATTEMPTS):
        aim = limits()
        proposed = _best_at_each_reach(verifiers, propose, score, on_progress)
        proposed = proposed or propose(aim) or propose(limits(with_margin=False))
        finalists = score.ranked(proposed, on_progress)[:FINALISTS]
        if set(finalists) <= set(latest):
            break
        latest = finalists
        for verifier in verifiers:
            verifier.screen(finalists)
        screened += finalists
        better = [a for a in finalists if all(score.of(a) > score.of(each) for each in passed)]
        if confirmed := first_confirmed(better, with_margin=True):
            passed.append(confirmed)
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
    # The latest finalists are the smallest, so they come nearest to having a margin.
    if winner := first_confirmed(screened[::-1], with_margin=False):
        return winner
    for verifier in verifiers:
        if not _holds(verifier, screened[-1], with_margin=False):
            raise verifier.missed()
    return screened[-1]


def _best_at_each_reach(
    verifiers: Sequence[Verifier], propose: Propose, score: Score, on_progress: OnProgress
) -> list[Architecture]:
    """If a table is in doubt, return candidates from under its limit to over it, to be measured."""
    if not any(verifier.doubt for verifier in verifiers):
        return []
    bests = []
    for reach in _REACHES:
        limits = [
            limit.scaled((1 + verifier.doubt) ** reach)
            for verifier in verifiers
            for limit in verifier.limits()
        ]
        bests += score.ranked(propose(limits), on_progress)[:1]
    return list(dict.fromkeys(bests))


def _holds(verifier: Verifier, arch: Architecture, with_margin: bool) -> bool:
    """Measure the architecture thoroughly, and return whether the verifier accepts it."""
    verifier.confirm(arch)
    return verifier.accepts(arch, with_margin)


@dataclass
class Footprint:
    """Verifies networks against a budget on file size or memory.

    Neither adds up over blocks. So the search limits `proxy`, which does, and measured networks
    give it a scale.
    """

    budgets: Budgets
    kind: Kind
    what: str  # for an error
    margin: float
    domain: Domain
    proxy: PerBlock
    measure_mb: Callable[[Architecture], float]
    known_mb: dict[Architecture, float] = field(default_factory=dict)
    doubt = 0.0  # measured networks correct its limit

    def __post_init__(self) -> None:
        self._least = self.domain.least(self.proxy)
        self._most = self.domain.most(self.proxy)
        self.confirm(self._least)
        if not self.accepts(self._least, with_margin=False):
            raise self.missed()
        self.confirm(self._most)
        self._nearest = self._most

    def limits(self, with_margin: bool = True) -> list[Limit]:
        """Limit the proxy, by the line from the smallest network through the last measured one."""
        start = self.domain.total(self._least, self.proxy)
        start_mb = self.known_mb[self._least]
        end = self.domain.total(self._nearest, self.proxy)
        end_mb = self.known_mb[self._nearest]
        allowance_mb = self.budgets.most[self.kind] / self._factor(with_margin)
        room_mb = max(allowance_mb - start_mb, 0)
        most = start + room_mb * (end - start) / max(end_mb - start_mb, 1e-9)
        return [Limit(self.proxy, most * (1 + 1e-6))]

    def screen(self, finalists: Sequence[Architecture]) -> None:
        """Do nothing, since only a finalist that may win is worth measuring."""

    def confirm(self, arch: Architecture) -> None:
        if arch not in self.known_mb:
            self.known_mb[arch] = self.measure_mb(arch)
            self._nearest = arch

    def accepts(self, arch: Architecture, with_margin: bool = True) -> bool:
        if arch in self.known_mb:
            return self.budgets.allows(self.kind, self.known_mb[arch] * self._factor(with_margin))
        return self.domain.fits(arch, self.limits(with_margin))

    def missed(self) -> LutnasError:
        most_mb = self.budgets.most[self.kind]
        return InputError(
            f"No network met the budget of {most_mb:g} MB for {self.what}: the smallest "
            f"measured {min(self.known_mb.values()):.3g} MB. "
            "Raise it, or use int8 or a smaller space."
        )

    def _factor(self, with_margin: bool) -> float:
        return 1 + self.margin if with_margin else 1


def size_verifier(
    budgets: Budgets,
    format: ModelFormat,
    float_blocks: frozenset[str],
    domain: Domain,
    card_of: Callable[[Architecture], Card | None],
    tells_strangers: bool,
) -> Footprint:
    """Return the verifier of the file's size, which writes files with random weights."""

    def file_mb(arch: Architecture) -> float:
        graph = shipped(arch.graph(domain.classes), float_blocks, tells_strangers)
        model = format.applied_to(Model.untrained(graph))
        model = replace(model, card=card_of(arch), warning=UNTRAINED)
        return len(get_runtime(format.runtime).write(model)) / 1e6

    what = f"the {format.runtime} file"
    return Footprint(budgets, "size", what, _SIZE_MARGIN, domain, _weights, file_mb)


def memory_verifier(target: Target, domain: Domain) -> Footprint:
    """Return the verifier of the peak memory, which starts networks on the target."""
    if not target.setup:
        raise InputError(
            f"--memory is measured on {target.name}, but {target.unverified_because}. "
            "Attach it and let it be measured, or give --size or --params instead."
        )
    batch = target.setup.conditions.batch

    def weights_and_maps(block: Block) -> float:
        """Return the proxy. Feature maps count for little, since blocks share their memory."""
        largest_map = max(node.shape.elements for node in block.graph.nodes)
        return _weights(block) + batch * largest_map / 16

    def peak_mb(arch: Architecture) -> float:
        peak = target.startup(arch).peak_memory_mb
        if peak is None:
            raise InputError(f"{target.name} does not tell its memory here. Leave out --memory.")
        return peak

    what = f"memory on {target.name}"
    return Footprint(
        target.budgets, "memory", what, _MEMORY_MARGIN, domain, weights_and_maps, peak_mb
    )


def _weights(block: Block) -> float:
    return block.graph.params + _NODE_WEIGHTS * len(block.graph.nodes)
