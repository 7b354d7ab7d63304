"""The operations of a graph. Each knows the shapes of its output and of its weights.

To add one, write its class here, and a `case` in the writer of each runtime that is to take it.
"""

from dataclasses import dataclass
from math import ceil, prod
from typing import Literal, NamedTuple

Activation = Literal["none", "relu", "relu6", "hswish", "hsigmoid", "silu", "sigmoid"]
# Both "centred" and "same" give one output for each stride. The first pads all sides alike, as
# PyTorch does, and the second no more than it must, as TensorFlow does. "valid" does not pad.
Padding = Literal["centred", "same", "valid"]


class Shape(NamedTuple):
    """A tensor's dimensions, for a batch of one.

    A feature map has a `layout`, such as "NCHW", and a writer stores it in its runtime's own. Any
    other tensor is stored as it is, and its channels are its last axis.
    """

    dims: tuple[int, ...]
    layout: str = ""

    @classmethod
    def image(cls, channels: int, height: int, width: int, layout: str = "NCHW") -> "Shape":
        if layout == "NCHW":
            return cls((1, channels, height, width), layout)
        return cls((1, height, width, channels), layout)

    @property
    def channels(self) -> int:
        return self.dims[1 if self.layout == "NCHW" else -1]

    @property
    def sides(self) -> tuple[int, ...]:
        """A feature map's height and width."""
        return self.dims[2:] if self.layout == "NCHW" else self.dims[1:3]

    @property
    def size(self) -> int:
        """The side of a square feature map, or 1 for any other tensor."""
        return self.dims[2] if self.layout else 1

    @property
    def has_tokens(self) -> bool:
        """Whether this is a transformer's sequence: a batch, tokens and channels."""
        return len(self.dims) == 3

    @property
    def elements(self) -> int:
        return prod(self.dims)

    def with_sides(self, channels: int, height: int, width: int) -> "Shape":
        return Shape.image(channels, height, width, self.layout)

    def with_axis(self, axis: int, length: int) -> "Shape":
        dims = list(self.dims)
        dims[axis] = length
        return Shape(tuple(dims), self.layout)

    def stored(self, layout: str, batch: int) -> tuple[int, ...]:
        """Return the dimensions that a batch has in a runtime with this layout."""
        dims = self.dims
        if self.layout:
            dims = tuple(dims[self.layout.index(axis)] for axis in layout)
        return (batch * dims[0], *dims[1:])


@dataclass(frozen=True)
class Op:
    """An operation. By default it has no weights, and keeps the shape of its first input."""

    def shape(self, *sources: Shape) -> Shape:
        return sources[0]

    def weight_shape(self, source: Shape) -> tuple[int, ...]:
        """Return the weights' shape, with output channels first as in PyTorch, or () if none."""
        return ()

    def macs(self, source: Shape, result: Shape) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class Windowed(Op):
    """An operation that slides a window over a feature map. `kernel` is its height and width."""

    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    dilation: int = 1
    padding: Padding = "centred"

    @property
    def spans(self) -> tuple[int, int]:
        """The height and width that the window covers once it is dilated."""
        height, width = ((side - 1) * self.dilation + 1 for side in self.kernel)
        return height, width

    @property
    def margins(self) -> tuple[int, int]:
        """The rows and the columns that "centred" padding adds on each side, or else zeros."""
        height, width = self.spans
        return (height // 2, width // 2) if self.padding == "centred" else (0, 0)

    def pads(self, source: Shape) -> list[int]:
        """Return the rows and the columns that are added: at the top, left, bottom and right."""
        if self.padding != "same":
            return [*self.margins, *self.margins]
        totals = self.least_padding(source, self._slid(source, 1))
        return [total // 2 for total in totals] + [total - total // 2 for total in totals]

    def least_padding(self, source: Shape, result: Shape) -> list[int]:
        """Return how many rows and how many columns the windows reach beyond the source."""
        axes = zip(source.sides, result.sides, self.spans, strict=True)
        return [max((after - 1) * self.stride + span - before, 0) for before, after, span in axes]

    def shape(self, *sources: Shape) -> Shape:
        return self._slid(sources[0], sources[0].channels)

    def _slid(self, source: Shape, channels: int) -> Shape:
        height, width = source.sides
        if self.padding == "valid":
            height -= self.spans[0] - 1
            width -= self.spans[1] - 1
        return source.with_sides(channels, ceil(height / self.stride), ceil(width / self.stride))


# Layers with weights.


@dataclass(frozen=True)
class Conv(Windowed):
    """A convolution. It trains with batch norm if `norm` is set, and otherwise with a bias."""

    channels: int
    groups: int = 1
    norm: bool = True
    activation: Activation = "none"

    @property
    def depthwise(self) -> bool:
        return self.groups == self.channels > 1

    def shape(self, *sources: Shape) -> Shape:
        return self._slid(sources[0], self.channels)

    def weight_shape(self, source: Shape) -> tuple[int, ...]:
        return (self.channels, source.channels // self.groups, *self.kernel)

    def macs(self, source: Shape, result: Shape) -> int:
        return source.channels // self.groups * prod(self.kernel) * result.elements


@dataclass(frozen=True)
class Deconv(Windowed):
    """A transposed convolution, which multiplies the height and the width by its stride."""

    channels: int

    def shape(self, *sources: Shape) -> Shape:
        height, width = sources[0].sides
        return sources[0].with_sides(self.channels, self.stride * height, self.stride * width)

    def weight_shape(self, source: Shape) -> tuple[int, ...]:
        return (self.channels, source.channels, *self.kernel)

    def macs(self, source: Shape, result: Shape) -> int:
        return self.channels * prod(self.kernel) * source.elements


@dataclass(frozen=True)
class Linear(Op):
    """A fully connected layer on the last axis, or on a 1 x 1 feature map, which it flattens."""

    channels: int

    def shape(self, *sources: Shape) -> Shape:
        source = sources[0]
        return Shape((1, self.channels)) if source.layout else source.with_axis(-1, self.channels)

    def weight_shape(self, source: Shape) -> tuple[int, ...]:
        return (self.channels, source.channels)

    def macs(self, source: Shape, result: Shape) -> int:
        return source.channels * result.elements


@dataclass(frozen=True)
class Embed(Op):
    """A feature map as tokens, row by row, and then a class token of zeros.

    The weight has a column for each token, which is added to it, as is the bias.
    """

    def shape(self, *sources: Shape) -> Shape:
        return Shape((1, prod(sources[0].sides) + 1, sources[0].channels))

    def weight_shape(self, source: Shape) -> tuple[int, ...]:
        return (source.channels, prod(source.sides) + 1)


@dataclass(frozen=True)
class Norm(Op):
    """A normalisation that is not folded away, with a weight and a bias for each channel."""

    over: Literal["layer", "batch", "instance"]
    epsilon: float = 1e-5

    def weight_shape(self, source: Shape) -> tuple[int, ...]:
        return (source.channels,)


# Arithmetic.


@dataclass(frozen=True)
class Unary(Op):
    """A function with no settings, such as an activation, "gelu" or "exp"."""

    function: str


@dataclass(frozen=True)
class Binary(Op):
    """Arithmetic on the main path and a second input, which is broadcast to it."""

    function: Literal["add", "sub", "mul", "div", "max"]
    activation: Activation = "none"


@dataclass(frozen=True)
class CoarseBinary(Binary):
    """For probes. In 8 bits its output's grid is one that XNNPACK declines, as in some models."""


@dataclass(frozen=True)
class Power(Op):
    exponent: float


@dataclass(frozen=True)
class MatMul(Op):
    """A product of two computed matrices, over their last two axes."""

    def shape(self, *sources: Shape) -> Shape:
        return sources[0].with_axis(-1, sources[1].dims[-1])

    def macs(self, source: Shape, result: Shape) -> int:
        return source.dims[-1] * result.elements


@dataclass(frozen=True)
class Softmax(Op):
    axis: int


@dataclass(frozen=True)
class Pool(Op):
    """The mean over all positions."""

    def shape(self, *sources: Shape) -> Shape:
        return sources[0].with_sides(sources[0].channels, 1, 1)


@dataclass(frozen=True)
class MaxPool(Windowed):
    """Max pooling. In a block it follows a ReLU, so a writer may pad it with zeros."""


@dataclass(frozen=True)
class AveragePool(Windowed):
    """The mean over each window."""


@dataclass(frozen=True)
class Reduce(Op):
    function: Literal["mean", "sum", "max", "argmax"]
    axis: int

    def shape(self, *sources: Shape) -> Shape:
        return sources[0].with_axis(self.axis, 1)


@dataclass(frozen=True)
class Cast(Op):
    """A change of type, for probes. Each writer chooses one that its runtime's models have."""


@dataclass(frozen=True)
class Bookkeeping(Op):
    """`count` steps of arithmetic on a few integers, as exporters write to compute a shape."""

    count: int


# Operations that make or move values. Their axes are those of the source's own layout.


@dataclass(frozen=True)
class Shaped(Op):
    """An operation that is told the shape of its output."""

    result: Shape

    def shape(self, *sources: Shape) -> Shape:
        return self.result


@dataclass(frozen=True)
class Input(Shaped):
    """An input after the graph's first."""


@dataclass(frozen=True)
class Constant(Shaped):
    value: float


@dataclass(frozen=True)
class Reshape(Shaped):
    """The same values in another shape."""


@dataclass(frozen=True)
class Expand(Shaped):
    """The source repeated along its axes of length 1."""


@dataclass(frozen=True)
class Pad(Shaped):
    """The source with zeros at the end of each axis."""


@dataclass(frozen=True)
class Resize(Shaped):
    mode: Literal["nearest", "linear"]
    aligns_corners: bool = False


@dataclass(frozen=True)
class DepthToSpace(Op):
    """Each four channels as one channel of twice the height and width."""

    def shape(self, *sources: Shape) -> Shape:
        height, width = sources[0].sides
        return sources[0].with_sides(sources[0].channels // 4, 2 * height, 2 * width)


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]

    def shape(self, *sources: Shape) -> Shape:
        return sources[0]._replace(dims=tuple(sources[0].dims[axis] for axis in self.order))


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def shape(self, *sources: Shape) -> Shape:
        return sources[0].with_axis(self.axis, sum(each.dims[self.axis] for each in sources))


@dataclass(frozen=True)
class Slice(Op):
    axis: int
    start: int
    length: int
    step: int = 1

    def shape(self, *sources: Shape) -> Shape:
        return sources[0].with_axis(self.axis, self.length)


@dataclass(frozen=True)
class Split(Op):
    """The first half of an axis. The second half becomes one more output of the file."""

    axis: int

    def shape(self, *sources: Shape) -> Shape:
        return sources[0].with_axis(self.axis, sources[0].dims[self.axis] // 2)


@dataclass(frozen=True)
class Gather(Op):
    axis: int
    indices: tuple[int, ...]

    def shape(self, *sources: Shape) -> Shape:
        return sources[0].with_axis(self.axis, len(self.indices))
