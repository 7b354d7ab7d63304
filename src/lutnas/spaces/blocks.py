"""Blocks, the units that a table times. Each kind is defined once, by its operations."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, cast, get_args

from lutnas.errors import InputError
from lutnas.graph import Graph, GraphBuilder, Shape
from lutnas.graph.ops import Activation, Binary, Conv, Linear, MaxPool, Pool, Windowed
from lutnas.spaces.layers import Layer, add_layers, layers_of, parsed, spelled
from lutnas.spaces.transformer import add_encoder, add_patches, add_readout

BlockKind = Literal[
    "conv",
    "mbconv",
    "pool",
    "dense",
    "classifier",
    # ResNet's stem, and its two blocks:
    "convpool",
    "basic",
    "bottleneck",
    # A vision transformer's stem, layer and ending. The size of the last two is their tokens:
    "patches",
    "encoder",
    "readout",
    "layers",  # any other block of an imported network, which is spelled out
]
WITH_MIDDLE = ("mbconv", "basic", "bottleneck", "encoder")
_SPATIAL: tuple[BlockKind, ...] = ("conv", "convpool", "mbconv", "basic", "bottleneck")
FLAT = ("pool", "dense", "classifier", "readout")

_NUMBER = r"([1-9][0-9]*)"
_LAYERS_KEY = re.compile(rf"layers-r{_NUMBER}-i{_NUMBER}-([a-z0-9._]+)")
_KEY = re.compile(
    rf"({'|'.join(get_args(BlockKind))})-r{_NUMBER}-i{_NUMBER}(?:-m{_NUMBER})?-o{_NUMBER}"
    rf"(?:-k{_NUMBER}-s{_NUMBER})?(?:-se{_NUMBER})?(?:-(relu6?|hswish|silu|h?sigmoid))?(-res)?"
)


def round_channels(channels: float) -> int:
    """Round to the nearest multiple of 8, but never to more than a tenth below `channels`."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels else rounded


@dataclass(frozen=True)
class Block:
    """A block with every shape settled. Equal blocks cost the same wherever they stand.

    Of the kind "layers", `layers` defines it, and the fields between only sum it up.
    """

    kind: BlockKind
    size: int
    in_channels: int
    out_channels: int
    mid_channels: int = 0
    kernel: int = 1
    stride: int = 1
    se_channels: int = 0
    activation: Activation = "none"
    residual: bool = False
    layers: tuple[Layer, ...] = field(default=(), repr=False)

    @classmethod
    def of_layers(cls, size: int, in_channels: int, layers: Sequence[Layer]) -> "Block":
        """Return the block that has these layers, as one of the named kinds if any has them."""
        graph = GraphBuilder()
        graph.input(Shape.image(in_channels, size, size))
        add_layers(graph, layers)
        windows = [op for op, _ in layers if isinstance(op, Windowed)]
        convs = [op for op in windows if isinstance(op, Conv) and op.norm]
        gate = [op for op in windows if isinstance(op, Conv) and not op.norm]
        activations = [conv.activation for conv in convs if conv.activation != "none"]
        last, inputs = layers[-1]
        block = cls(
            kind="layers",
            size=size,
            in_channels=in_channels,
            out_channels=graph.shapes[graph.last].channels,
            mid_channels=convs[0].channels if convs else in_channels,
            kernel=max((max(conv.kernel) for conv in convs), default=1),
            stride=max((window.stride for window in windows), default=1),
            se_channels=gate[0].channels if gate else 0,
            activation=activations[0] if activations else "none",
            residual=isinstance(last, Binary) and last.function == "add" and 0 in inputs,
            layers=tuple(layers),
        )
        for kind in _SPATIAL:
            mid = block.mid_channels if kind in WITH_MIDDLE else 0
            named = replace(block, kind=kind, mid_channels=mid, layers=())
            if layers_of(named.graph) == block.layers and _KEY.fullmatch(named.key):
                return named
        return block

    @cached_property
    def key(self) -> str:
        """The block's name in tables, such as `mbconv-r56-i24-m72-o40-k5-s2-se24-relu`."""
        parts = [f"{self.kind}-r{self.size}-i{self.in_channels}"]
        if self.layers:
            return f"{parts[0]}-{spelled(self.layers)}"
        if self.mid_channels:
            parts.append(f"m{self.mid_channels}")
        parts.append(f"o{self.out_channels}")
        if self.kind not in FLAT:
            parts.append(f"k{self.kernel}-s{self.stride}")
        if self.se_channels:
            parts.append(f"se{self.se_channels}")
        if self.activation != "none":
            parts.append(self.activation)
        if self.residual:
            parts.append("res")
        return "-".join(parts)

    @classmethod
    def from_key(cls, key: str) -> "Block":
        if match := _LAYERS_KEY.fullmatch(key):
            with suppress(ValueError):
                return cls.of_layers(int(match[1]), int(match[2]), parsed(match[3]))
        elif match := _KEY.fullmatch(key):
            kind, size, inputs, mid, outputs, kernel, stride, se, activation, res = match.groups()
            block = cls(
                kind=cast(BlockKind, kind),
                size=int(size),
                in_channels=int(inputs),
                out_channels=int(outputs),
                mid_channels=int(mid or 0),
                kernel=int(kernel or 1),
                stride=int(stride or 1),
                se_channels=int(se or 0),
                activation=cast(Activation, activation or "none"),
                residual=bool(res),
            )
            if block.key == key and kind != "layers" and (kind in WITH_MIDDLE) == bool(mid):
                return block
        raise InputError(f"{key!r} is not a block. A key looks like conv-r224-i3-o16-k3-s2-relu.")

    @property
    def place(self) -> tuple[BlockKind, int, int, int, int]:
        """A key shared by all blocks that can replace each other in a network."""
        return self.kind, self.size, self.in_channels, self.out_channels, self.stride

    @property
    def input(self) -> Shape:
        if self.kind in ("encoder", "readout"):
            return Shape((1, self.size, self.in_channels))
        return Shape.image(self.in_channels, self.size, self.size)

    @property
    def output_size(self) -> int:
        """The size of the block that follows."""
        shape = self.graph.output.shape
        return shape.dims[1] if shape.has_tokens else shape.size

    @cached_property
    def graph(self) -> Graph:
        return lower({"block": self})

    def lower_into(self, graph: GraphBuilder) -> None:
        """Append this block's operations to the graph."""
        channels, activation = self.out_channels, self.activation
        match self.kind:
            case "conv" | "convpool":
                graph.add("conv", self._spatial(channels))
                if self.kind == "convpool":
                    graph.add("max", MaxPool(kernel=(3, 3), stride=2))
            case "basic" | "bottleneck":
                self._lower_resnet(graph)
            case "mbconv":
                self._lower_inverted_residual(graph)
            case "layers":
                add_layers(graph, self.layers)
            case "patches":
                add_patches(graph, channels, self.kernel)
            case "encoder":
                add_encoder(graph, self.mid_channels)
            case "readout":
                add_readout(graph)
            case "pool":
                graph.add("mean", Pool())
            case "dense":
                graph.add("conv", Conv(channels, norm=False, activation=activation))
            case "classifier":
                graph.add("linear", Linear(channels))

    def _spatial(self, channels: int, groups: int = 1) -> Conv:
        """Return a convolution with the block's kernel, stride and activation."""
        kernel = (self.kernel, self.kernel)
        return Conv(channels, groups, activation=self.activation, kernel=kernel, stride=self.stride)

    def _lower_inverted_residual(self, graph: GraphBuilder) -> None:
        shortcut = graph.last
        mid = self.mid_channels
        activation = self.activation
        if mid != self.in_channels:
            graph.add("expand", Conv(mid, activation=activation))
        features = graph.add("depthwise", self._spatial(mid, groups=mid))
        if self.se_channels:
            is_smooth = activation == "silu"  # EfficientNet's gate, or else MobileNetV3's
            hidden = Conv(self.se_channels, norm=False, activation="silu" if is_smooth else "relu")
            gating = Conv(mid, norm=False, activation="sigmoid" if is_smooth else "hsigmoid")
            graph.add("se_mean", Pool())
            graph.add("se_reduce", hidden)
            gate = graph.add("se_expand", gating)
            graph.add("se_scale", Binary("mul"), features, gate)
        projected = graph.add("project", Conv(self.out_channels))
        if self.residual:
            graph.add("add", Binary("add"), projected, shortcut)

    def _lower_resnet(self, graph: GraphBuilder) -> None:
        shortcut = graph.last
        mid = self.mid_channels
        is_basic = self.kind == "basic"
        spatial = self._spatial(mid)
        if is_basic:
            graph.add("expand", spatial)
        else:
            graph.add("expand", Conv(mid, activation=self.activation))
            graph.add("middle", spatial)
        side = self.kernel if is_basic else 1
        projected = graph.add("project", Conv(self.out_channels, kernel=(side, side)))
        if not self.residual:
            shortcut = graph.add("shortcut", Conv(self.out_channels, stride=self.stride), shortcut)
        graph.add("add", Binary("add", "relu"), projected, shortcut)


def lower(blocks: Mapping[str, Block]) -> Graph:
    """Chain named blocks into one graph, whose nodes are called `name.role`."""
    graph = GraphBuilder()
    graph.input(next(iter(blocks.values())).input)
    for name, block in blocks.items():
        graph.scope = f"{name}."
        block.lower_into(graph)
    return graph.build()
