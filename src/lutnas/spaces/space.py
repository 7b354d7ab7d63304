"""A search space: the choices on offer, and the blocks that they become."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from lutnas.errors import InputError
from lutnas.spaces.blocks import Block, round_channels
from lutnas.spaces.primitives import Activation, Shape

SMALL_INPUT = 32
RESOLUTIONS = range(8, 1025)


class Choice(NamedTuple):
    """What is chosen for one block of a stage. The last three are for chain spaces."""

    kernel: int
    expansion: float
    channels: int = 0
    se: bool = False
    hswish: bool = False

    def __str__(self) -> str:
        start = f"k{self.kernel}e{self.expansion:g}" if self.kernel else "skip"
        return (
            f"{start}{f'c{self.channels}' * bool(self.channels)}{'s' * self.se}{'h' * self.hswish}"
        )


@dataclass(frozen=True)
class Layer:
    """The fixed facts of a layer or a stage."""

    channels: int
    activation: Activation
    stride: int
    small_stride: int
    se: bool

    def stride_at(self, resolution: int) -> int:
        return self.small_stride if resolution <= SMALL_INPUT else self.stride


@dataclass(frozen=True)
class Stage(Layer):
    depths: tuple[int, ...]
    kernels: tuple[int, ...]
    expansions: tuple[float, ...]

    @property
    def choices(self) -> list[Choice]:
        """From the smallest block to the largest."""
        return [Choice(k, e) for k in self.kernels for e in self.expansions]


@dataclass(frozen=True)
class Head:
    channels: int
    features: int
    activation: Activation


@dataclass(frozen=True)
class StageBlocks:
    """What each choice becomes in a stage: first in line it changes the shape, later it cannot."""

    depths: tuple[int, ...]
    first: dict[Choice, Block]
    later: dict[Choice, Block]


@dataclass(frozen=True)
class Skeleton:
    """A space at one resolution, width and class count, where every block is known."""

    width: float
    before: dict[str, Block]
    stages: tuple[StageBlocks, ...]
    after: dict[str, Block]

    @property
    def fixed(self) -> list[Block]:
        return [*self.before.values(), *self.after.values()]

    @property
    def blocks(self) -> list[Block]:
        searched = [b for s in self.stages for b in (*s.first.values(), *s.later.values())]
        return [*self.before.values(), *searched, *self.after.values()]


@dataclass(frozen=True)
class Space:
    """A MobileNetV3-style space: a stem, a first block, searched stages and a head."""

    name: str
    widths: tuple[float, ...]
    stem: Layer
    first: Layer | None
    stages: tuple[Stage, ...]
    head: Head

    @property
    def size(self) -> int:
        """How many architectures it holds at one resolution."""
        per_stage = (sum(len(s.choices) ** depth for depth in s.depths) for s in self.stages)
        return len(self.widths) * prod(per_stage)

    def skeleton(self, resolution: int, width: float, classes: int) -> Skeleton:
        return _skeleton(self, resolution, width, classes)

    def skeletons(self, resolution: int, classes: int) -> list[Skeleton]:
        return [self.skeleton(resolution, width, classes) for width in self.widths]

    def stem_block(self, resolution: int) -> Block:
        stem, stride = self.stem, self.stem.stride_at(resolution)
        return Block("conv", resolution, 3, stem.channels, 0, 3, stride, activation=stem.activation)

    def place(
        self, resolution: int, width: float, stages: tuple[tuple[Choice, ...], ...], classes: int
    ) -> dict[str, Block]:
        """An architecture's blocks in running order, by position, such as `stage2.0`."""
        skeleton = self.skeleton(resolution, width, classes)
        searched = {
            f"stage{number}.{index}": (offer.later if index else offer.first)[choice]
            for number, (offer, stage) in enumerate(zip(skeleton.stages, stages, strict=True), 1)
            for index, choice in enumerate(stage)
        }
        return {**skeleton.before, **searched, **skeleton.after}

    def blocks(self, resolution: int, classes: int) -> list[Block]:
        """Every distinct block that an architecture can contain."""
        skeletons = self.skeletons(resolution, classes)
        return list(dict.fromkeys(block for skeleton in skeletons for block in skeleton.blocks))

    def operators(self, resolution: int) -> list[Block]:
        """The blocks that describe a device, in a fixed order, whatever the class count."""
        return [block for block in self.blocks(resolution, 1) if block.kind != "classifier"]


def check_resolution(resolution: int) -> None:
    if resolution not in RESOLUTIONS:
        raise InputError(
            f"Resolution {resolution} is out of range. "
            f"Use {RESOLUTIONS[0]} to {RESOLUTIONS[-1]} pixels."
        )


@lru_cache(maxsize=256)
def _skeleton(space: Space, resolution: int, width: float, classes: int) -> Skeleton:
    check_resolution(resolution)
    stem = space.stem_block(resolution)
    before = {"stem": stem}
    shape = stem.graph.output.shape
    if layer := space.first:
        stride = layer.stride_at(resolution)
        keeps_shape = stride == 1 and layer.channels == shape.channels
        before["first"] = _mbconv(layer, shape, layer.channels, Choice(3, 1), stride, keeps_shape)
        shape = before["first"].graph.output.shape

    stages = []
    for stage in space.stages:
        channels, stride = round_channels(stage.channels * width), stage.stride_at(resolution)
        # No residual on a stage's first block, even where rounding makes the shapes agree:
        # the wider networks that share its weights have none.
        first = {c: _mbconv(stage, shape, channels, c, stride, False) for c in stage.choices}
        shape = first[stage.choices[0]].graph.output.shape
        later = {c: _mbconv(stage, shape, channels, c, 1, True) for c in stage.choices}
        stages.append(StageBlocks(stage.depths, first, later if max(stage.depths) > 1 else {}))

    head = space.head
    after = {
        "head": Block(
            "conv", shape.size, shape.channels, head.channels, activation=head.activation
        ),
        "pool": Block("pool", shape.size, head.channels, head.channels),
        "features": Block("dense", 1, head.channels, head.features, activation=head.activation),
        "classifier": Block("classifier", 1, head.features, classes),
    }
    return Skeleton(width, before, tuple(stages), after)


def _mbconv(
    layer: Layer, source: Shape, channels: int, choice: Choice, stride: int, residual: bool
) -> Block:
    expanded = choice.expansion != 1
    mid = round_channels(source.channels * choice.expansion) if expanded else source.channels
    return Block(
        "mbconv",
        source.size,
        source.channels,
        channels,
        mid_channels=mid,
        kernel=choice.kernel,
        stride=stride,
        se_channels=round_channels(mid // 4) if layer.se else 0,
        activation=layer.activation,
        residual=residual,
    )
