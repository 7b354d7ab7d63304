"""A space at one resolution and class count, where every block is known.

Its layout is `Skeletons` if the stages choose independently once a width is fixed. It is a `Chain`
if each stage chooses its width, and so shapes the next one's blocks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product
from random import Random
from typing import NamedTuple

from lutnas.spaces.blocks import Block
from lutnas.spaces.space import Architecture, Choice, Layout, PerBlock, Space


@dataclass(frozen=True)
class StageBlocks:
    """A stage's block for each choice. Only the stage's first block may change the shape."""

    depths: tuple[int, ...]
    first: dict[Choice, Block]
    later: dict[Choice, Block]

    def cheapest(self, cost: PerBlock) -> list[Choice]:
        first = min(self.first, key=lambda choice: cost(self.first[choice]))
        if not self.later:
            return [first]
        later = min(self.later, key=lambda choice: cost(self.later[choice]))
        # If a later block has a negative cost, the deepest stage is the cheapest.
        depth = self.depths[-1] if cost(self.later[later]) < 0 else self.depths[0]
        return [first] + [later] * (depth - 1)


@dataclass(frozen=True)
class Skeleton:
    """The architectures of one width."""

    space: Space
    resolution: int
    width: float
    before: dict[str, Block]
    stages: tuple[StageBlocks, ...]
    after: dict[str, Block]

    @property
    def fixed(self) -> list[Block]:
        return [*self.before.values(), *self.after.values()]

    def architecture(self, stages: Iterable[Iterable[Choice]]) -> Architecture:
        return Architecture(self.space, self.resolution, self.width, tuple(map(tuple, stages)))


@dataclass(frozen=True)
class Skeletons:
    skeletons: list[Skeleton]  # the widest last

    @cached_property
    def blocks(self) -> list[Block]:
        return list(dict.fromkeys(block for _, block in self.placements()))

    @property
    def operators(self) -> list[Block]:
        return [block for block in self.blocks if block.kind != "classifier"]

    @property
    def grids(self) -> list[dict[tuple[int, float], Block]]:
        offers = (stage.later or stage.first for stage in self.skeletons[-1].stages)
        return [{choice[:2]: block for choice, block in offer.items()} for offer in offers]

    def placements(self) -> Iterator[tuple[str, Block]]:
        for skeleton in self.skeletons:
            yield from skeleton.before.items()
            for number, stage in enumerate(skeleton.stages, start=1):
                for index in range(max(stage.depths)):
                    offer = stage.later if index else stage.first
                    yield from ((f"stage{number}.{index}", block) for block in offer.values())
            yield from skeleton.after.items()

    def place(self, arch: Architecture) -> dict[str, Block]:
        skeleton = next(each for each in self.skeletons if each.width == arch.width)
        stages = enumerate(zip(skeleton.stages, arch.stages, strict=True), start=1)
        searched = {
            f"stage{number}.{index}": (offers.later if index else offers.first)[choice]
            for number, (offers, choices) in stages
            for index, choice in enumerate(choices)
        }
        return {**skeleton.before, **searched, **skeleton.after}

    def cheapest(self, cost: PerBlock) -> Architecture:
        archs = (
            each.architecture(s.cheapest(cost) for s in each.stages) for each in self.skeletons
        )
        return min(archs, key=lambda arch: sum(map(cost, self.place(arch).values())))

    def step_towards(self, arch: Architecture, goal: Architecture, rng: Random) -> Architecture:
        """Give one random stage either one of the goal's blocks or the goal's depth."""
        stages = list(arch.stages)
        index = rng.randrange(len(stages))
        own, wanted = stages[index], goal.stages[index]
        place = rng.randrange(len(wanted) + 1)
        if place < min(len(own), len(wanted)):
            stages[index] = (*own[:place], wanted[place], *own[place + 1 :])
        else:
            stages[index] = (*own, *wanted[len(own) :])[: len(wanted)]
        return replace(arch, stages=tuple(stages))


class Operator(NamedTuple):
    """The type of a searched block. A kernel of 0 means that the block is skipped."""

    kernel: int
    se: bool = False
    hswish: bool = False

    def __str__(self) -> str:
        if not self.kernel:
            return "skip"
        se = "s" if self.se else ""
        hswish = "h" if self.hswish else ""
        return f"k{self.kernel}{se}{hswish}"

    def choice(self, expansion: float, width: int, is_first: bool) -> Choice:
        """Return this operator as a Choice. A skip has a width only if it is first in its stage."""
        if not self.kernel:
            return Choice(0, 0, width if is_first else 0)
        return Choice(self.kernel, expansion, width, self.se, self.hswish)


_EITHER = (False, True)
OPERATORS = (Operator(0), *(Operator(*each) for each in product((3, 5), _EITHER, _EITHER)))


@dataclass(frozen=True)
class Link:
    """One searched position. `offers[inputs, outputs]` holds its blocks; None is the identity."""

    position: str
    stage: int
    is_first: bool
    expansions: tuple[float, ...]
    offers: dict[tuple[int, int], dict[Choice, Block | None]]

    @cached_property
    def input_widths(self) -> list[int]:
        return sorted({inputs for inputs, _ in self.offers})

    @cached_property
    def output_widths(self) -> list[int]:
        return sorted({outputs for _, outputs in self.offers})


@dataclass(frozen=True)
class Chain:
    space: Space
    stem: Block
    links: list[Link]
    endings: dict[int, dict[str, Block]]  # by the last stage's width, the widest last

    @property
    def start(self) -> tuple[int, list[Block]]:
        """The width that the first link gets, and the blocks before it."""
        return self.stem.out_channels, [self.stem]

    @property
    def widest_ending(self) -> dict[str, Block]:
        return self.endings[max(self.endings)]

    @cached_property
    def blocks(self) -> list[Block]:
        offers = [offer for link in self.links for offer in link.offers.values()]
        found = [block for offer in offers for block in offer.values() if block]
        found += [block for ending in self.endings.values() for block in ending.values()]
        return list(dict.fromkeys([self.stem, *found]))

    @property
    def operators(self) -> list[Block]:
        """The nine operators at each position's widest, between the stem and the head."""
        widest = (block for link in self.links for block in widest_blocks(link))
        *ending, _ = self.widest_ending.values()
        return list(dict.fromkeys([self.stem, *filter(None, widest), *ending]))

    @property
    def grids(self) -> list[dict[tuple[int, float], Block]]:
        last_offers = {link.stage: link.offers[max(link.offers)] for link in self.links}
        return [
            {
                (choice.kernel, choice.expansion): block
                for choice, block in offer.items()
                if choice.kernel and block and not (choice.se or choice.hswish)
            }
            for offer in last_offers.values()
        ]

    def placements(self) -> Iterator[tuple[str, Block]]:
        yield from self.place(Architecture.largest(self.space, self.stem.size)).items()
        for link in self.links:
            yield from ((link.position, block) for block in widest_blocks(link) if block)

    def place(self, arch: Architecture) -> dict[str, Block]:
        blocks = {"stem": self.stem}
        channels = self.stem.out_channels
        choices = (choice for stage in arch.stages for choice in stage)
        for link, choice in zip(self.links, choices, strict=True):
            inputs = channels
            channels = choice.channels or inputs
            if block := link.offers[inputs, channels][choice]:
                blocks[link.position] = block
        return blocks | self.endings[channels]

    def architecture(self, choices: Iterable[Choice]) -> Architecture:
        """Return the architecture that makes these choices, one for each link."""
        by_stage = groupby(zip(self.links, choices, strict=True), lambda pair: pair[0].stage)
        stages = tuple(tuple(choice for _, choice in pairs) for _, pairs in by_stage)
        return Architecture(self.space, self.stem.size, 1, stages)

    def cheapest(self, cost: PerBlock) -> Architecture:
        # For each output width, the cost and the choices of the cheapest path so far.
        paths: dict[int, tuple[float, tuple[Choice, ...]]] = {self.start[0]: (0, ())}
        for link in self.links:
            before = paths
            paths = {}
            for (inputs, outputs), offer in link.offers.items():
                step, choice = min((cost(block) if block else 0, c) for c, block in offer.items())
                total, choices = before[inputs]
                path = (total + step, (*choices, choice))
                paths[outputs] = min(paths.get(outputs, path), path)
        width = min(paths, key=lambda w: paths[w][0] + sum(map(cost, self.endings[w].values())))
        return self.architecture(paths[width][1])

    def step_towards(self, arch: Architecture, goal: Architecture, rng: Random) -> Architecture:
        """Copy one random stage from `goal`, whole because its blocks share a width."""
        stages = list(arch.stages)
        index = rng.randrange(len(stages))
        stages[index] = goal.stages[index]
        return replace(arch, stages=tuple(stages))


def widest_blocks(link: Link) -> list[Block | None]:
    """Return each operator's block at the link's widest, in the order of `OPERATORS`."""
    shape = max(link.offers)
    choices = (each.choice(link.expansions[-1], shape[1], link.is_first) for each in OPERATORS)
    return [link.offers[shape][choice] for choice in choices]


class Limit(NamedTuple):
    """An upper bound, `most`, on the sum of `cost` over a network's blocks."""

    cost: PerBlock
    most: float

    def scaled(self, factor: float) -> "Limit":
        return Limit(self.cost, self.most * factor)


@dataclass(frozen=True)
class Domain:
    """A space at one resolution and class count."""

    space: Space
    resolution: int
    classes: int

    @property
    def skeletons(self) -> list[Skeleton]:
        """The layout's skeletons. There are none if a stage's choice shapes the next stage."""
        return self.layout.skeletons if isinstance(self.layout, Skeletons) else []

    @property
    def layout(self) -> Layout:
        return self.space.layout(self.resolution, self.classes)

    def total(self, arch: Architecture, value: PerBlock) -> float:
        """Return the sum of `value` over the architecture's blocks."""
        return sum(map(value, arch.blocks(self.classes).values()))

    def fits(self, arch: Architecture, limits: Iterable[Limit]) -> bool:
        return all(self.total(arch, cost) <= most for cost, most in limits)

    def least(self, cost: PerBlock) -> Architecture:
        """Return the cheapest architecture, which need not be the smallest."""
        return self.layout.cheapest(cost)

    def most(self, cost: PerBlock) -> Architecture:
        """Return the costliest architecture."""
        return self.layout.cheapest(lambda block: -cost(block))
