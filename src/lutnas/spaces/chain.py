"""FBNetV2-style spaces, where each stage chooses its width, and so shapes the next one's blocks."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from lutnas.spaces.blocks import Block, round_channels
from lutnas.spaces.space import Choice, Space, Stage, check_resolution


class Operator(NamedTuple):
    """A kernel of 0 is the skip."""

    kernel: int
    se: bool = False
    hswish: bool = False

    def __str__(self) -> str:
        return f"k{self.kernel}{'s' * self.se}{'h' * self.hswish}" if self.kernel else "skip"

    def choice(self, expansion: float, width: int, is_first: bool) -> Choice:
        if not self.kernel:
            return Choice(0, 0, width * is_first)
        return Choice(self.kernel, expansion, width, self.se, self.hswish)


_EITHER = (False, True)
OPERATORS = (Operator(0), *(Operator(*each) for each in product((3, 5), _EITHER, _EITHER)))


@dataclass(frozen=True)
class ChainStage(Stage):
    widths: tuple[int, ...]


@dataclass(frozen=True)
class Link:
    """One searched position. `offers[inputs, outputs]` holds its blocks; None is the identity."""

    position: str
    stage: int
    is_first: bool
    expansions: tuple[float, ...]
    offers: dict[tuple[int, int], dict[Choice, Block | None]]

    @property
    def input_widths(self) -> list[int]:
        return sorted({inputs for inputs, _ in self.offers})

    @property
    def output_widths(self) -> list[int]:
        return sorted({outputs for _, outputs in self.offers})


@dataclass(frozen=True)
class ChainSpace(Space):
    """It has links in place of skeletons, and its head has no hidden layer."""

    stages: tuple[ChainStage, ...]

    @property
    def size(self) -> int:
        return prod(
            len(s.widths) * (1 + (len(OPERATORS) - 1) * len(s.expansions)) ** s.depths[0]
            for s in self.stages
        )

    def links(self, resolution: int) -> list[Link]:
        return _links(self, resolution)

    def ending(self, resolution: int, width: int, classes: int) -> dict[str, Block]:
        size, head = -(-resolution // self.stem.stride_at(resolution)), self.head
        for stage in self.stages:
            size = -(-size // stage.stride_at(resolution))
        return {
            "head": Block("conv", size, width, head.channels, activation=head.activation),
            "pool": Block("pool", size, head.channels, head.channels),
            "classifier": Block("classifier", 1, head.channels, classes),
        }

    def place(
        self, resolution: int, width: float, stages: tuple[tuple[Choice, ...], ...], classes: int
    ) -> dict[str, Block]:
        blocks, channels = {"stem": self.stem_block(resolution)}, self.stem.channels
        choices = (choice for stage in stages for choice in stage)
        for link, choice in zip(self.links(resolution), choices, strict=True):
            shape, channels = (channels, choice.channels or channels), choice.channels or channels
            if block := link.offers[shape][choice]:
                blocks[link.position] = block
        return blocks | self.ending(resolution, channels, classes)

    def blocks(self, resolution: int, classes: int) -> list[Block]:
        offers = (offer for link in self.links(resolution) for offer in link.offers.values())
        endings = (self.ending(resolution, width, classes) for width in self.stages[-1].widths)
        found = [block for offer in offers for block in offer.values() if block]
        found += [block for ending in endings for block in ending.values()]
        return list(dict.fromkeys([self.stem_block(resolution), *found]))

    def operators(self, resolution: int) -> list[Block]:
        """The nine operators at each position's widest, between the stem and the head."""
        widest = (block for link in self.links(resolution) for block in widest_blocks(link))
        *ending, _ = self.ending(resolution, self.stages[-1].widths[-1], 1).values()
        return list(dict.fromkeys([self.stem_block(resolution), *filter(None, widest), *ending]))


def middle_width(inputs: int, expansion: float) -> int:
    mid = inputs if expansion == 1 else round_channels(inputs * expansion)
    if mid == inputs and expansion != 1:  # it must keep its expanding convolution
        mid += 8 if expansion > 1 or mid == 8 else -8
    return mid


def widest_blocks(link: Link) -> list[Block | None]:
    """In the order of `OPERATORS`."""
    shape = max(link.offers)
    choices = (each.choice(link.expansions[-1], shape[1], link.is_first) for each in OPERATORS)
    return [link.offers[shape][choice] for choice in choices]


@lru_cache(maxsize=8)
def _links(space: ChainSpace, resolution: int) -> list[Link]:
    check_resolution(resolution)
    size = space.stem_block(resolution).graph.output.shape.size
    before: tuple[int, ...] = (space.stem.channels,)
    links = []
    for number, stage in enumerate(space.stages):
        stride = stage.stride_at(resolution)
        first = {pair: _offer(stage, size, *pair, stride) for pair in product(before, stage.widths)}
        size, before = -(-size // stride), stage.widths
        later = {(width, width): _offer(stage, size, width, width, None) for width in before}
        links += [
            Link(f"stage{number + 1}.{n}", number, not n, stage.expansions, later if n else first)
            for n in range(stage.depths[0])
        ]
    return links


def _offer(
    stage: ChainStage, size: int, inputs: int, outputs: int, stride: int | None
) -> dict[Choice, Block | None]:
    """Only a stage's first block has a stride. Its skip is a plain convolution."""
    skip = (
        Block("conv", size, inputs, outputs, stride=stride, activation="relu") if stride else None
    )
    offer = {OPERATORS[0].choice(0, outputs, bool(stride)): skip}
    for operator, expansion in product(OPERATORS[1:], stage.expansions):
        mid = middle_width(inputs, expansion)
        offer[operator.choice(expansion, outputs, bool(stride))] = Block(
            "mbconv",
            size,
            inputs,
            outputs,
            mid_channels=mid,
            kernel=operator.kernel,
            stride=stride or 1,
            se_channels=round_channels(mid // 4) if operator.se else 0,
            activation="hswish" if operator.hswish else "relu",
            residual=not stride,
        )
    return offer
