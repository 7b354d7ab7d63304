"""FBNetV2-style spaces: each block chooses its operator and expansion, each stage its width."""

import re
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import product
from math import ceil, prod
from random import Random
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from lutnas._util.toml_schema import Strict, validated
from lutnas.errors import InputError
from lutnas.spaces import schema
from lutnas.spaces.blocks import Block, round_channels
from lutnas.spaces.layouts import OPERATORS, Chain, Link
from lutnas.spaces.schema import Activation, Channels, Stem, factors, stride_at
from lutnas.spaces.space import CHOICE, Architecture, Choice, Space, allowed, check_resolution, draw

MAX_BLOCKS = 50_000
_LINK = re.compile(rf"(?:{CHOICE.pattern}|skip)(?:c([0-9]{{1,6}}))?(?(1)(s)?(h)?)")


class _StageTable(schema.StrideTable, kw_only=True):
    blocks: schema.Depth
    expansions: schema.Factors
    widths: Annotated[
        list[Channels], Meta(min_length=1, description="a list of whole numbers from 1 to 8192")
    ]


class _HeadTable(Strict):
    channels: Channels
    activation: Activation = "relu"


class _File(Strict):
    name: schema.Name
    kind: Literal["chain"]
    stem: schema.LayerTable
    stages: Annotated[list[_StageTable], schema.STAGES]
    head: _HeadTable
    version: schema.Version = 1


@dataclass(frozen=True)
class Stage:
    blocks: int
    stride: int
    small_stride: int
    expansions: tuple[float, ...]
    widths: tuple[int, ...]


@dataclass(frozen=True)
class Head:
    channels: int
    activation: Activation


@dataclass(frozen=True)
class ChainSpace(Space):
    name: str
    stem: Stem
    stages: tuple[Stage, ...]
    head: Head
    trained_by: ClassVar[str] = "customize"

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "ChainSpace":
        file = validated(fields, _File)
        stem = Stem(file.stem.channels, file.stem.activation, *file.stem.strides)
        stages = []
        blocks = 0
        before: tuple[int, ...] = (stem.channels,)
        for number, each in enumerate(file.stages, start=1):
            widths = tuple(sorted(set(each.widths)))
            stage = Stage(each.blocks, *each.strides, factors(each.expansions), widths)
            _check_stage(stage, number, before)
            stages.append(stage)
            blocks += 8 * len(stage.expansions) * (len(before) + 1) * len(widths)
            before = widths
        schema.check_size(len(stages), blocks, MAX_BLOCKS)
        return cls(file.name, stem, tuple(stages), Head(file.head.channels, file.head.activation))

    def to_dict(self) -> dict[str, Any]:
        return {"version": 1, **asdict(self), "kind": "chain"}

    @property
    def size(self) -> int:
        return prod(
            len(s.widths) * (1 + (len(OPERATORS) - 1) * len(s.expansions)) ** s.blocks
            for s in self.stages
        )

    def layout(self, resolution: int, classes: int) -> Chain:
        return _layout(self, resolution, classes)

    def sample(self, resolution: int, rng: Random, lean: float) -> Architecture:
        def choices(stage: Stage) -> tuple[Choice, ...]:
            depth = draw([stage.blocks], rng, lean)
            width = draw(stage.widths, rng, lean)
            drawn = []
            for index in range(depth):
                operator = draw(OPERATORS, rng, lean)
                expansion = draw(stage.expansions, rng, lean)
                drawn.append(operator.choice(expansion, width, is_first=index == 0))
            return tuple(drawn)

        # Keep the draws that have only one option. They advance the generator too, and every device
        # must time the same plan of networks.
        stages = tuple(map(choices, self.stages))
        return Architecture(self, resolution, draw([1.0], rng, lean), stages)

    def medium(self, resolution: int) -> Architecture:
        return self.sample(resolution, Random(0), lean=0)

    def spell(self, arch: Architecture) -> str:
        return arch.spelled_stages

    def parse(self, resolution: int, parts: list[str]) -> Architecture:
        allowed("the number of stages", len(parts), [len(self.stages)])
        stages = tuple(_parse_stage(parts[n], n + 1, stage) for n, stage in enumerate(self.stages))
        return Architecture(self, resolution, 1.0, stages)


def middle_width(inputs: int, expansion: float) -> int:
    """Return a block's middle channels, which equal `inputs` only for an expansion of 1."""
    mid = inputs if expansion == 1 else round_channels(inputs * expansion)
    if mid == inputs and expansion != 1:  # The block must keep its expanding convolution.
        mid += 8 if expansion > 1 or mid == 8 else -8
    return mid


def _check_stage(stage: Stage, number: int, before: tuple[int, ...]) -> None:
    """Raise InputError if a stage's blocks cannot share weights. `before` is its input widths."""
    # A block with an expansion of 1 has no expanding convolution, unlike the others.
    if 1 in stage.expansions and len(stage.expansions) > 1:
        raise InputError(f"stage {number} mixes an expansion of 1 with others. Keep either.")
    input_widths = [before, stage.widths] if stage.blocks > 1 else [before]
    for inputs in input_widths:
        mids = [middle_width(width, each) for width in inputs for each in stage.expansions]
        if max(mids) > mids[-1]:  # the widest block lends its weights to the others
            raise InputError(
                f"in stage {number}, rounding makes a narrow block the widest. "
                "Add a larger expansion."
            )


def _parse_stage(text: str, number: int, stage: Stage) -> tuple[Choice, ...]:
    choices: list[Choice] = []
    for index, token in enumerate(text.split("-")):
        place = f"stage {number}, block {index + 1}"
        is_first = index == 0
        widths = stage.widths if is_first else [choices[0].channels]
        # The groups are the kernel, expansion, width, squeeze-excite and hard-swish.
        match = _LINK.fullmatch(token)
        may_omit_width = token == "skip" and not is_first
        if not match or not (match[3] or may_omit_width):
            shown = (op.choice(stage.expansions[0], widths[0], is_first) for op in OPERATORS[::8])
            raise InputError(f"{place} is {token!r}; write it like {' or '.join(map(str, shown))}.")
        width = allowed(f"the width of {place}", int(match[3] or widths[0]), widths)
        if match[1]:
            kernel = allowed(f"the kernel of {place}", int(match[1]), (3, 5))
            expansion = allowed(f"the expansion of {place}", float(match[2]), stage.expansions)
            choices.append(Choice(kernel, expansion, width, bool(match[4]), bool(match[5])))
        else:
            choices.append(OPERATORS[0].choice(0, width, is_first))
    allowed(f"the depth of stage {number}", len(choices), [stage.blocks])
    return tuple(choices)


@lru_cache(maxsize=16)
def _layout(space: ChainSpace, resolution: int, classes: int) -> Chain:
    check_resolution(resolution)
    links, size = _links(space, resolution)
    head = space.head
    endings = {
        width: {
            "head": Block("conv", size, width, head.channels, activation=head.activation),
            "pool": Block("pool", size, head.channels, head.channels),
            "classifier": Block("classifier", 1, head.channels, classes),
        }
        for width in space.stages[-1].widths
    }
    return Chain(space, space.stem.block(resolution), links, endings)


@lru_cache(maxsize=8)
def _links(space: ChainSpace, resolution: int) -> tuple[list[Link], int]:
    """Return the chain's links, and the size of the last link's output map."""
    size = space.stem.block(resolution).graph.output.shape.size
    before: tuple[int, ...] = (space.stem.channels,)
    links = []
    for number, stage in enumerate(space.stages):
        stride = stride_at(resolution, stage.stride, stage.small_stride)
        first = {pair: _offer(stage, size, *pair, stride) for pair in product(before, stage.widths)}
        size = ceil(size / stride)
        before = stage.widths
        later = {(width, width): _offer(stage, size, width, width, None) for width in before}
        for index in range(stage.blocks):
            position = f"stage{number + 1}.{index}"
            is_first = index == 0
            offers = first if is_first else later
            links.append(Link(position, number, is_first, stage.expansions, offers))
    return links, size


def _offer(
    stage: Stage, size: int, inputs: int, outputs: int, stride: int | None
) -> dict[Choice, Block | None]:
    """Return the block for each choice at one position, between these two widths.

    Only a stage's first block has a `stride`. Its skip is a plain convolution, not the identity.
    """
    is_first = bool(stride)
    skip = None
    if stride:
        skip = Block("conv", size, inputs, outputs, stride=stride, activation="relu")
    offer = {OPERATORS[0].choice(0, outputs, is_first): skip}
    for operator, expansion in product(OPERATORS[1:], stage.expansions):
        mid = middle_width(inputs, expansion)
        offer[operator.choice(expansion, outputs, is_first)] = Block(
            "mbconv",
            size,
            inputs,
            outputs,
            mid_channels=mid,
            kernel=operator.kernel,
            stride=stride or 1,
            se_channels=round_channels(mid // 4) if operator.se else 0,
            activation="hswish" if operator.hswish else "relu",
            residual=not is_first,
        )
    return offer
