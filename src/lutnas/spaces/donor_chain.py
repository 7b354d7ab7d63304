"""One donor at one resolution, as a chain of choices, and the layout that many such chains make."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random

from lutnas.spaces.blocks import FLAT, Block
from lutnas.spaces.layouts import Chain, Link
from lutnas.spaces.rewrites import AFTER_END, SHARES, SKIP, Offer, endings_of, rewrites_of
from lutnas.spaces.space import Architecture, Choice, PerBlock, Space

_GOING = 0  # the state of a network that has not ended. After its end, it is that link's number


@dataclass(frozen=True)
class DonorChain(Chain):
    """Every block before the mean over positions is a link, the stem and the head too.

    A link's states tell where the network has ended, in place of a plain chain's widths.
    """

    donor: str = ""

    @classmethod
    def of(
        cls, space: Space, donor: str, placed: Mapping[str, Block], first_end: int
    ) -> "DonorChain":
        """Return the chain of a donor's blocks. It may end at those from number `first_end` on."""
        spatial = {position: block for position, block in placed.items() if block.kind not in FLAT}
        ending = {position: block for position, block in placed.items() if block.kind in FLAT}
        endings = {_GOING: ending}
        links = []
        for number, (position, block) in enumerate(spatial.items()):
            offers: dict[tuple[int, int], Offer] = {(_GOING, _GOING): rewrites_of(block)}
            offers |= {(end, end): {AFTER_END: None} for end in endings if end != _GOING}
            # To end at the head is to drop the dense layers.
            is_pointless = position.endswith(".head") and len(ending) == 2
            if number >= first_end and not is_pointless:
                offers[_GOING, number] = endings_of(block)
                last = next(iter(offers[_GOING, number].values()))
                endings[number] = _early_ending(ending, block, last)
            links.append(Link(position, 0, False, SHARES, offers))
        return cls(space, next(iter(spatial.values())), links, endings, donor)

    @property
    def start(self) -> tuple[int, list[Block]]:
        return _GOING, []

    @cached_property
    def options(self) -> list[Offer]:
        """Link by link, the block for each choice that goes on. The whole block is the last."""
        return [link.offers[_GOING, _GOING] for link in self.links]

    @cached_property
    def ends(self) -> list[Offer]:
        """Link by link, the last layers for each choice that ends the network there."""
        return [
            link.offers.get((_GOING, number), {}) if number else {}
            for number, link in enumerate(self.links)
        ]

    @cached_property
    def body(self) -> range:
        """The numbers of the links between the stem and the head."""
        return range(1, len(self.links) - self.links[-1].position.endswith(".head"))

    @cached_property
    def whole(self) -> Architecture:
        """The donor as it is."""
        return self.architecture([*offer][-1] for offer in self.options)

    @cached_property
    def plain(self) -> Architecture:
        """The donor with no squeeze-excite, no dense layer, and ReLU for smooth activations."""
        choices = [next(c for c in offer if self._is_full(offer, c)) for offer in self.options]
        if len(self.links) - 1 not in self.body:
            choices[-1] = next(iter(self.ends[-1]), choices[-1])
        return self.architecture(choices)

    def first_blocks(self, depth: int) -> Architecture:
        """Return a transformer with every layer after the first `depth` skipped."""
        kept = self.whole.stages[0][: 1 + depth]
        return self.architecture([*kept, *[SKIP] * (len(self.links) - len(kept))])

    def architecture(self, choices: Iterable[Choice]) -> Architecture:
        """Return the network that makes these choices, as far as the first that ends it."""
        made: list[Choice] = []
        for choice, offer in zip(choices, self.options, strict=True):
            if made and made[-1].ends:
                choice = AFTER_END
            elif choice == AFTER_END:
                choice = [*offer][-1]
            made.append(choice)
        return Architecture(self.space, self.stem.size, 1, (tuple(made),), self.donor)

    def place(self, arch: Architecture) -> dict[str, Block]:
        blocks = {}
        for number, (link, choice) in enumerate(zip(self.links, arch.stages[0], strict=True)):
            block = (self.ends if choice.ends else self.options)[number][choice]
            if block:
                blocks[link.position] = block
            if choice.ends:
                return blocks | self.endings[number]
        return blocks | self.endings[_GOING]

    @property
    def size(self) -> int:
        """The number of its networks."""
        going = 1
        ended = 0
        for offer, ends in zip(self.options, self.ends, strict=True):
            ended += going * len(ends)
            going *= len(offer)
        return going + ended

    @staticmethod
    def _is_full(offer: Offer, choice: Choice) -> bool:
        """Return whether the choice keeps the block's kernel and channels."""
        return choice[:2] == [*offer][-1][:2]


def _early_ending(
    ending: Mapping[str, Block], block: Block, last: Block | None
) -> dict[str, Block]:
    """Return the mean and the classifier for a network that has `last` in place of `block`."""
    (pool_position, pool), *_, (position, classifier) = ending.items()
    size = last.output_size if last else block.size
    width = last.out_channels if last else block.in_channels
    return {
        pool_position: replace(pool, size=size, in_channels=width, out_channels=width),
        position: replace(classifier, in_channels=width),
    }


@dataclass(frozen=True)
class DonorLayout:
    chains: dict[tuple[str, int], DonorChain]

    @cached_property
    def blocks(self) -> list[Block]:
        return list(dict.fromkeys(b for chain in self.chains.values() for b in chain.blocks))

    @property
    def operators(self) -> list[Block]:
        """The whole donors' blocks, at the highest resolution."""
        whole = (b for c in self._highest for b in c.place(c.whole).values())
        return [block for block in dict.fromkeys(whole) if block.kind != "classifier"]

    @property
    def grids(self) -> list[dict[tuple[int, float], Block]]:
        chain = self._highest[-1]
        offers = [_only_cuts(chain.options[number]) for number in chain.body]
        last = {[*offer.values()][-1].out_channels: offer for offer in offers}
        return [{choice[:2]: block for choice, block in each.items()} for each in last.values()]

    def placements(self) -> Iterator[tuple[str, Block]]:
        """Yield the whole donors' blocks. A rewritten one gets weights of its own."""
        for chain in self._highest:
            yield from chain.place(chain.whole).items()

    def place(self, arch: Architecture) -> dict[str, Block]:
        return self.chains[arch.donor, arch.resolution].place(arch)

    def cheapest(self, cost: PerBlock) -> Architecture:
        archs = (chain.cheapest(cost) for chain in self.chains.values())
        return min(archs, key=lambda arch: sum(map(cost, self.place(arch).values())))

    def step_towards(self, arch: Architecture, goal: Architecture, rng: Random) -> Architecture:
        if arch.donor != goal.donor:
            return self.chains[goal.donor, arch.resolution].whole
        choices = list(arch.stages[0])
        place = rng.randrange(len(choices) + 1)
        if place == len(choices):
            return replace(arch, resolution=goal.resolution)
        choices[place] = goal.stages[0][place]
        return self.chains[arch.donor, arch.resolution].architecture(choices)

    @property
    def _highest(self) -> list[DonorChain]:
        """Each donor's chain at its highest resolution."""
        return list({donor: chain for (donor, _), chain in self.chains.items()}.values())


def _only_cuts(offer: Offer) -> dict[Choice, Block]:
    return {choice: block for choice, block in offer.items() if block and choice.keeps_its_layers}
