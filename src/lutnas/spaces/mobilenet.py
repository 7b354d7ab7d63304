"""MobileNetV3-style spaces: a stem, a first block, searched stages and a head."""

import re
from dataclasses import asdict, dataclass
from functools import lru_cache
from math import prod
from random import Random
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from lutnas._util.toml_schema import Strict, validated
from lutnas.errors import InputError
from lutnas.graph import Shape
from lutnas.spaces import schema
from lutnas.spaces.blocks import Block, round_channels
from lutnas.spaces.layouts import Skeleton, Skeletons, StageBlocks
from lutnas.spaces.schema import Activation, Channels, Factors, Stem, factors, stride_at
from lutnas.spaces.space import (
    CHOICE,
    DECIMAL,
    Architecture,
    Choice,
    Space,
    allowed,
    check_resolution,
    draw,
)

MAX_BLOCKS = 5000
_Depths = Annotated[
    list[schema.Depth], Meta(min_length=1, description="a list of whole numbers from 1 to 16")
]
_Kernels = Annotated[
    list[Literal[1, 3, 5, 7, 9, 11, 13, 15]],
    Meta(min_length=1, description="a list of odd numbers from 1 to 15"),
]


class _FirstTable(schema.LayerTable):
    se: bool = False


class _StageTable(_FirstTable):
    depths: _Depths | None = None
    kernels: _Kernels | None = None
    expansions: Factors | None = None


class _HeadTable(Strict):
    channels: Channels
    features: Channels
    activation: Activation = "relu"


class _File(Strict):
    name: schema.Name
    stem: schema.LayerTable
    stages: Annotated[list[_StageTable], schema.STAGES]
    head: _HeadTable
    version: schema.Version = 1
    widths: Factors | None = None
    first: _FirstTable | None = None
    depths: _Depths | None = None  # these three are for every stage that gives none
    kernels: _Kernels | None = None
    expansions: Factors | None = None


@dataclass(frozen=True)
class Layer:
    channels: int
    activation: Activation
    stride: int
    small_stride: int
    se: bool


@dataclass(frozen=True)
class Stage(Layer):
    depths: tuple[int, ...]
    kernels: tuple[int, ...]
    expansions: tuple[float, ...]

    @property
    def choices(self) -> list[Choice]:
        """Every choice of kernel and expansion, from the smallest block to the largest."""
        return [Choice(k, e) for k in self.kernels for e in self.expansions]


@dataclass(frozen=True)
class Head:
    channels: int
    features: int
    activation: Activation


@dataclass(frozen=True)
class MobileNetSpace(Space):
    name: str
    widths: tuple[float, ...]
    stem: Stem
    first: Layer | None
    stages: tuple[Stage, ...]
    head: Head
    trained_by: ClassVar[str] = "train"

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "MobileNetSpace":
        file = validated(fields, _File)
        stem, first, head = file.stem, file.first, file.head
        widths = factors(file.widths or [1.0])
        stages = tuple(_stage(file, number) for number in range(len(file.stages)))
        blocks = 2 * len(widths) * sum(len(s.kernels) * len(s.expansions) for s in stages)
        schema.check_size(len(stages), blocks, MAX_BLOCKS)
        return cls(
            file.name,
            widths,
            Stem(stem.channels, stem.activation, *stem.strides),
            Layer(first.channels, first.activation, *first.strides, first.se) if first else None,
            stages,
            Head(head.channels, head.features, head.activation),
        )

    def to_dict(self) -> dict[str, Any]:
        return {"version": 1} | {key: value for key, value in asdict(self).items() if value}

    @property
    def size(self) -> int:
        per_stage = (sum(len(s.choices) ** depth for depth in s.depths) for s in self.stages)
        return len(self.widths) * prod(per_stage)

    def layout(self, resolution: int, classes: int) -> Skeletons:
        return _layout(self, resolution, classes)

    def sample(self, resolution: int, rng: Random, lean: float) -> Architecture:
        stages = tuple(
            tuple(
                Choice(draw(stage.kernels, rng, lean), draw(stage.expansions, rng, lean))
                for _ in range(draw(stage.depths, rng, lean))
            )
            for stage in self.stages
        )
        return Architecture(self, resolution, draw(self.widths, rng, lean), stages)

    def medium(self, resolution: int) -> Architecture:
        """Return MatchNAS's medium network: full depth and expansion, middle kernel and width."""
        stages = tuple(
            (Choice(s.kernels[len(s.kernels) // 2], s.expansions[-1]),) * s.depths[-1]
            for s in self.stages
        )
        return Architecture(self, resolution, self.widths[(len(self.widths) - 1) // 2], stages)

    def spell(self, arch: Architecture) -> str:
        return f"w{arch.width:g}/{arch.spelled_stages}"

    def parse(self, resolution: int, parts: list[str]) -> Architecture:
        if not (parts and re.fullmatch(f"w{DECIMAL}", parts[0])):
            raise InputError(f"the width must follow the resolution, as w{self.widths[0]:g}.")
        allowed("the number of stages", len(parts) - 1, [len(self.stages)])
        width = allowed("the width", float(parts[0][1:]), self.widths)
        stages = tuple(_parse_stage(parts[n], n, stage) for n, stage in enumerate(self.stages, 1))
        return Architecture(self, resolution, width, stages)


def _stage(file: _File, index: int) -> Stage:
    """Return one stage, taking the options that it omits from the top of the file."""
    own = file.stages[index]
    options = {k: getattr(own, k) or getattr(file, k) for k in ("depths", "kernels", "expansions")}
    if missing := [key for key, values in options.items() if not values]:
        raise InputError(f"stage {index + 1} lacks {', '.join(missing)}. Add it.")
    depths = tuple(sorted(set(options["depths"])))
    kernels = tuple(sorted(set(options["kernels"])))
    expansions = factors(options["expansions"])
    return Stage(own.channels, own.activation, *own.strides, own.se, depths, kernels, expansions)


def _parse_stage(text: str, number: int, stage: Stage) -> tuple[Choice, ...]:
    choices = []
    for index, token in enumerate(text.split("-"), start=1):
        place = f"stage {number}, block {index}"
        match = CHOICE.fullmatch(token)
        if not match:
            raise InputError(f"{place} is {token!r}; write it like {stage.choices[0]}.")
        kernel = allowed(f"the kernel of {place}", int(match[1]), stage.kernels)
        expansion = allowed(f"the expansion of {place}", float(match[2]), stage.expansions)
        choices.append(Choice(kernel, expansion))
    allowed(f"the depth of stage {number}", len(choices), stage.depths)
    return tuple(choices)


@lru_cache(maxsize=128)
def _layout(space: MobileNetSpace, resolution: int, classes: int) -> Skeletons:
    check_resolution(resolution)
    return Skeletons([_skeleton(space, resolution, width, classes) for width in space.widths])


def _skeleton(space: MobileNetSpace, resolution: int, width: float, classes: int) -> Skeleton:
    before = {"stem": space.stem.block(resolution)}
    shape = before["stem"].graph.output.shape
    if layer := space.first:
        stride = stride_at(resolution, layer.stride, layer.small_stride)
        keeps_shape = stride == 1 and layer.channels == shape.channels
        before["first"] = _mbconv(layer, shape, layer.channels, Choice(3, 1), stride, keeps_shape)
        shape = before["first"].graph.output.shape

    stages = []
    for stage in space.stages:
        channels = round_channels(stage.channels * width)
        stride = stride_at(resolution, stage.stride, stage.small_stride)
        # No residual on a stage's first block, even where rounding makes the shapes agree:
        # the wider networks that share its weights have none.
        first = {c: _mbconv(stage, shape, channels, c, stride, False) for c in stage.choices}
        shape = first[stage.choices[0]].graph.output.shape
        later = {c: _mbconv(stage, shape, channels, c, 1, True) for c in stage.choices}
        stages.append(StageBlocks(stage.depths, first, later if max(stage.depths) > 1 else {}))

    head = space.head
    channels, size = shape.channels, shape.size
    after = {
        "head": Block("conv", size, channels, head.channels, activation=head.activation),
        "pool": Block("pool", size, head.channels, head.channels),
        "features": Block("dense", 1, head.channels, head.features, activation=head.activation),
        "classifier": Block("classifier", 1, head.features, classes),
    }
    return Skeleton(space, resolution, width, before, tuple(stages), after)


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
