"""Building a probe's graph, from random sizes like those of mobile models."""

import math
from dataclasses import dataclass, replace
from random import Random

from lutnas.graph import ops
from lutnas.graph.graph import GraphBuilder
from lutnas.graph.ops import Shape

_SIDES = [3, 4, 5, 6, 7, 7, 8, 10, 12, 13, 14, 14, 16, 19, 20, 24, 28, 28, 32, 33, 38, 40, 48, 56]
_SIDES += [56, 64, 65, 75, 80, 96, 112, 128, 150, 160, 256]


@dataclass
class ProbeBuilder(GraphBuilder):
    """Numbers its nodes, and builds in a runtime's own `layout`, as that runtime's models are."""

    layout: str = "NCHW"

    def apply(self, op: ops.Op, *inputs: str) -> str:
        return self.add(f"node{len(self.nodes)}", op, *inputs)

    def axis(self, letter: str) -> int:
        return self.layout.index(letter)

    def shape(self, *dims: int) -> Shape:
        """Return a shape, which is a feature map's if it has four axes."""
        return Shape(dims, self.layout if len(dims) == 4 else "")

    def image_shape(self, channels: int, height: int, width: int) -> Shape:
        return Shape.image(channels, height, width, self.layout)

    def constant(self) -> str:
        return self.apply(ops.Constant(Shape((1,)), 0.5))

    def conv(
        self,
        x: str,
        channels: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        groups: int = 1,
        dilation: int = 1,
        is_padded: bool = True,
    ) -> str:
        """Add a convolution. One whose window would not fit in the map is always padded."""
        window = (kernel, kernel) if isinstance(kernel, int) else kernel
        conv = ops.Conv(channels, groups, kernel=window, stride=stride, dilation=dilation)
        pairs = zip(conv.spans, self.shapes[x].sides, strict=True)
        is_padded |= any(span > side for span, side in pairs)
        return self.apply(replace(conv, padding="same" if is_padded else "valid"), x)

    def depthwise(self, x: str, kernel: int = 3, stride: int = 1, dilation: int = 1) -> str:
        depth = self.shapes[x].channels
        return self.conv(x, depth, kernel, stride, depth, dilation)

    def pool(self, kind: type[ops.Windowed], x: str, kernel: int, stride: int) -> str:
        return self.apply(kind(kernel=(kernel, kernel), stride=stride, padding="same"), x)

    def global_pool(self, x: str, as_window: bool = False) -> str:
        height, width = self.shapes[x].sides
        window = ops.AveragePool(kernel=(height, width), padding="valid")
        return self.apply(window if as_window else ops.Pool(), x)

    def reshape(self, x: str, *dims: int) -> str:
        """Add a reshape. One dimension may be -1, which takes what the others leave."""
        rest = self.shapes[x].elements // abs(math.prod(dims))
        shape = self.shape(*(rest if side < 0 else side for side in dims))
        return self.apply(ops.Reshape(shape), x)

    def activate(self, x: str, function: str) -> str:
        """Apply an activation to `x`, as exporters write it, and return the result."""
        if function == "none":
            return x
        if function == "silu":
            return self.apply(ops.Binary("mul"), x, self.activate(x, "sigmoid"))
        if function == "spelt hswish":  # as older exporters write it
            gate = self.activate(self.apply(ops.Binary("add"), x, self.constant()), "relu6")
            gate = self.apply(ops.Binary("div"), gate, self.constant())
            return self.apply(ops.Binary("mul"), x, gate)
        match function, self.nodes[x].op if x in self.nodes else None:
            case ("relu" | "relu6") as clamp, (ops.Conv() | ops.Binary("add")) as op:
                self.nodes[x] = replace(self.nodes[x], op=replace(op, activation=clamp))
                return x
        return self.apply(ops.Unary(function), x)


def between(rng: Random, low: float, high: float) -> int:
    """Draw an integer log-uniformly, so that each doubling is as likely as the next."""
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def channels(rng: Random, low: int = 8, high: int = 1100) -> int:
    """Draw a number of channels, usually a multiple of 8, 16 or 32."""
    step = rng.choices([32, 16, 8, 4, 1], [3, 3, 3, 1, 1])[0]
    wanted = between(rng, low, high)
    step = min(step, 2 ** int(math.log2(wanted)))
    return round(wanted / step) * step


def sides(rng: Random) -> tuple[int, int]:
    """Draw an image's height and width."""
    side = rng.choice(_SIDES)
    aspect = rng.choices([1, 0.75, 0.5, 0.1], [15, 3, 1, 1])[0]
    return max(round(side * aspect), 1), side


def image(graph: ProbeBuilder, rng: Random, depth: int | None = None) -> str:
    """Add an image input of a random size."""
    return graph.input(graph.image_shape(depth or channels(rng), *sides(rng)))


def tokens(graph: ProbeBuilder, rng: Random) -> str:
    """Add an input that is a sequence of tokens, of a random length and width."""
    return graph.input(graph.shape(1, between(rng, 4, 600), channels(rng, 16, 800)))
