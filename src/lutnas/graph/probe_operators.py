"""Probes of one kind of operator, often a few in a row, so that their edges count for less."""

from collections.abc import Callable
from random import Random
from typing import Literal

from lutnas.graph import ops
from lutnas.graph.ops import Binary
from lutnas.graph.probe_builder import ProbeBuilder, between, channels, image, sides, tokens

Recipe = Callable[[ProbeBuilder, Random], object]

_UNARY = ["relu", "relu6", "leaky_relu", "sigmoid", "tanh", "hswish", "hsigmoid", "silu"]
_UNARY += ["gelu", "elu", "erf", "softplus", "exp", "log", "sqrt", "reciprocal", "floor", "neg"]
_UNARY += ["sin"]
# LiteRT lacks these functions, so its probes time the nearest that it has.
_LITERT_STAND_INS = {"erf": "gelu", "softplus": "elu", "reciprocal": "rsqrt"}
_ORDERS = [(0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (0, 1, 3, 2), (0, 3, 2, 1), (2, 0, 1, 3)]


def _activation(rng: Random) -> str:
    names = ["none", "relu", "relu6", "leaky_relu", "hswish", "hsigmoid", "sigmoid", "tanh"]
    return rng.choices(names, [8, 12, 6, 1, 1, 1, 1, 0.5])[0]


def pointwise(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng)
    activation = _activation(rng)
    if rng.random() < 0.25:  # as a head, or squeeze-excite
        x = graph.global_pool(x) if rng.random() < 0.4 else x
        graph.activate(graph.conv(x, channels(rng, 1, 1300)), activation)
        return
    depth = graph.shapes[x].channels
    other = channels(rng, max(depth // 6, 4), min(depth * 6, 2100))
    for _ in range(rng.randint(1, 2)):
        y = graph.conv(graph.activate(graph.conv(x, other), activation), depth)
        x = graph.apply(Binary("add"), y, x) if rng.random() < 0.3 else y


def depthwise(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng)
    activation = _activation(rng)
    kernel = rng.choices([3, 5, 7], [12, 5, 2])[0]
    stride = rng.choices([1, 2], [2, 1])[0]
    dilation = rng.choices([1, 2, 4], [12, 1, 1])[0] if stride == 1 else 1
    for _ in range(rng.randint(1, 4) if stride == 1 else 1):
        x = graph.activate(graph.depthwise(x, kernel, stride, dilation), activation)


def convolution(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng, channels(rng, 8, 520))
    activation = _activation(rng)
    windows = [(3, 3), (5, 5), (7, 7), (2, 2), (1, 1), (1, 3), (1, 7), (3, 1)]
    kernel = rng.choices(windows, [24, 3, 1, 2, 2, 1, 1, 1])[0]
    stride = 2 if kernel == (1, 1) or rng.random() < 0.25 else 1
    dilation = rng.choices([1, 2, 3, 6], [20, 1, 1, 1])[0] if stride == 1 else 1
    depth = graph.shapes[x].channels
    width = rng.choice([depth, depth, 2 * depth, channels(rng, 2, 520)])
    is_padded = rng.random() < 0.9
    for _ in range(rng.randint(1, 3) if stride == 1 and width == depth else 1):
        x = graph.conv(x, width, kernel, stride, 1, dilation, is_padded)
        x = graph.activate(x, activation)


def stem(graph: ProbeBuilder, rng: Random) -> None:
    height, width = (side * rng.choice([2, 4]) for side in sides(rng))
    depth = rng.choices([3, 1, 4], [8, 2, 1])[0]
    x = graph.input(graph.image_shape(depth, height, width))
    windows = [(3, 2), (3, 1), (5, 2), (7, 2), (6, 2), (4, 4), (16, 16)]
    kernel, stride = rng.choices(windows, [10, 4, 2, 2, 1, 1, 1])[0]
    width = channels(rng, 8, 400 if kernel == stride else 100)
    x = graph.conv(x, width, kernel, stride, is_padded=kernel != stride and rng.random() < 0.85)
    graph.activate(x, _activation(rng))


def grouped(graph: ProbeBuilder, rng: Random) -> None:
    groups = rng.choice([2, 3, 4, 4, 8, 16, 32])
    depth = channels(rng, 2, 160)
    x = image(graph, rng, groups * depth)
    kernel = rng.choice([1, 3])
    for _ in range(rng.randint(1, 2)):
        x = graph.activate(graph.conv(x, groups * depth, kernel, 1, groups), _activation(rng))
    if rng.random() < 0.15:  # a depthwise one with a multiplier
        graph.conv(x, 2 * groups * depth, 3, 1, groups * depth)


def deconvolution(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng, channels(rng, 8, 300))
    width = channels(rng, 1, 200)
    side = rng.choice([2, 2, 3, 4])
    graph.apply(ops.Deconv(width, kernel=(side, side), stride=2, padding="same"), x)


def linear(graph: ProbeBuilder, rng: Random) -> None:
    if rng.random() < 0.6:
        x = tokens(graph, rng)
    else:
        x = graph.input(graph.shape(1, channels(rng, 32, 4100)))
    graph.apply(ops.Linear(channels(rng, 4, 2100)), x)


def matrix_product(graph: ProbeBuilder, rng: Random) -> None:
    heads = between(rng, 1, 12)
    rows, depth, columns = (between(rng, 8, 300) for _ in range(3))
    left = graph.input(graph.shape(1, heads, rows, depth))
    right = graph.input(graph.shape(1, heads, depth, columns))
    graph.apply(ops.MatMul(), left, right)


def pooling(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng)
    kind = rng.choice(["max", "max", "average", "window", "global"])
    if kind in ("window", "global"):
        graph.global_pool(x, as_window=kind == "window")
    else:
        kernel, stride = rng.choice([(2, 2), (2, 2), (3, 2), (3, 2), (3, 1), (5, 1)])
        graph.pool(ops.MaxPool if kind == "max" else ops.AveragePool, x, kernel, stride)


def resizing(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng, channels(rng, 2, 300))
    mode: Literal["nearest", "linear"] = rng.choice(["nearest", "linear", "linear"])
    factor = rng.choices([2, 4, 8, 1.7], [8, 2, 1, 1])[0]
    aligns_corners = mode == "linear" and rng.random() < 0.3
    height, width = (round(side * factor) for side in graph.shapes[x].sides)
    larger = graph.image_shape(graph.shapes[x].channels, height, width)
    graph.apply(ops.Resize(larger, mode, aligns_corners), x)


def unary(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng)
    function = rng.choice(_UNARY)
    if function not in ("log", "sqrt", "reciprocal"):
        # Centre the values on zero, because some kernels branch on the sign.
        x = graph.apply(Binary("sub"), x, graph.constant())
    if graph.layout == "NHWC":
        function = _LITERT_STAND_INS.get(function, function)
    graph.activate(x, function)


def binary(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng) if rng.random() < 0.8 else tokens(graph, rng)
    shape = graph.shapes[x]
    power = ops.Power(2 if graph.layout == "NCHW" else 0.5)
    choices = [Binary("add"), Binary("mul"), Binary("div"), Binary("max"), power]
    op = rng.choices(choices, [6, 6, 3, 2, 1])[0]
    if shape.layout:
        per_channel = graph.image_shape(shape.channels, 1, 1)
        per_position = shape.with_axis(graph.axis("C"), 1)
    else:
        per_channel = graph.shape(shape.channels)
        per_position = shape.with_axis(-1, 1)
    operand = rng.choices([shape, None, per_channel, per_position], [3, 3, 3, 1])[0]
    if op is power:
        graph.apply(op, x)
    elif operand is None:
        graph.apply(op, x, graph.constant())
    else:
        y = graph.input(operand)
        for _ in range(1 if op == Binary("div") else rng.randint(1, 3)):
            x = graph.apply(op, x, y)


def prelu(graph: ProbeBuilder, rng: Random) -> None:
    x = graph.depthwise(image(graph, rng)) if rng.random() < 0.5 else image(graph, rng)
    graph.activate(graph.apply(Binary("sub"), x, graph.constant()), "prelu")


def copying(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng)
    shape = graph.shapes[x]
    kind = rng.choice(["concat", "concat", "pad", "pad", "slice", "split", "other"])
    axis = graph.axis(rng.choice("CCCHW"))
    length = shape.dims[axis]
    if kind == "concat":
        count = rng.randint(1, 3)
        lengths = [rng.choice([length, between(rng, 1, 2 * length)]) for _ in range(count)]
        others = [graph.input(shape.with_axis(axis, each)) for each in lengths]
        graph.apply(ops.Concat(axis), x, *others)
    elif kind == "pad":
        depth = shape.channels
        height, width = shape.sides
        if rng.random() < 0.5:
            padded = shape.with_sides(depth + rng.choice([4, 8, depth]), height, width)
        else:
            padded = shape.with_sides(depth, height + 2, width + 2)
        graph.apply(ops.Pad(padded), x)
    elif kind == "slice":
        step = rng.choices([1, 2], [4, 1])[0]
        graph.apply(ops.Slice(axis, 0, max(length // 2, 1), step), x)
    elif kind == "split" and length % 2 == 0:
        graph.apply(ops.Split(axis), x)
    else:
        _rearrange(graph, rng, x)


def _rearrange(graph: ProbeBuilder, rng: Random, x: str) -> None:
    shape = graph.shapes[x]
    kind = rng.choice(["depth to space", "gather", "expand", "reshape"])
    if kind == "depth to space" and shape.channels % 4 == 0:
        graph.apply(ops.DepthToSpace(), x)
    elif kind == "gather":
        axis = rng.randint(1, 3)
        indices = tuple(index % shape.dims[axis] for index in range(between(rng, 1, 64)))
        graph.apply(ops.Gather(axis, indices), x)
    elif kind == "expand":
        graph.apply(ops.Expand(shape), graph.global_pool(x))
    else:
        doubled = graph.apply(Binary("add"), x, x)
        graph.activate(graph.reshape(doubled, 1, shape.sides[0], -1), "relu")


def transposing(graph: ProbeBuilder, rng: Random) -> None:
    if graph.layout == "NCHW" and rng.random() < 0.25:  # as a model from TensorFlow begins
        x = graph.input(graph.shape(1, *sides(rng), channels(rng, 16, 600)))
        graph.depthwise(graph.apply(ops.Transpose((0, 3, 1, 2)), x))
    else:
        x = image(graph, rng, channels(rng, 2, 600))
        graph.apply(ops.Transpose(rng.choice(_ORDERS + _ORDERS[:3])), x)


def reducing(graph: ProbeBuilder, rng: Random) -> None:
    x = image(graph, rng, channels(rng, 2, 600)) if rng.random() < 0.5 else tokens(graph, rng)
    last = len(graph.shapes[x].dims) - 1
    op = ops.Reduce(rng.choice(["mean", "sum", "max", "argmax"]), rng.choice([1, last, last]))
    graph.apply(op, x)


def normalising(graph: ProbeBuilder, rng: Random) -> None:
    on_tokens = [ops.Norm("layer"), ops.Unary("l2_norm")]
    on_images = [ops.Norm("batch"), ops.Norm("instance"), ops.Unary("lrn")]
    op = rng.choices([None, on_tokens[0], *on_images, on_tokens[1]], [4, 2, 2, 1, 1, 1])[0]
    if op:
        graph.apply(op, tokens(graph, rng) if op in on_tokens else image(graph, rng))
    else:
        x = graph.input(graph.shape(1, between(rng, 1, 9000), between(rng, 2, 1000)))
        axis = rng.choices([2, 1], [5, 1])[0]
        # LiteRT's softmax only runs over the last axis.
        graph.apply(ops.Softmax(axis if graph.layout == "NCHW" else 2), x)


def casting(graph: ProbeBuilder, rng: Random) -> None:
    if rng.random() < 0.5:
        graph.apply(ops.Cast(), image(graph, rng))
    else:
        graph.apply(ops.Bookkeeping(rng.randint(2, 40)), graph.input(graph.shape(1, 4)))


# How often each recipe is drawn.
RECIPES: dict[Recipe, int] = {
    pointwise: 26,
    depthwise: 24,
    convolution: 20,
    stem: 9,
    grouped: 6,
    deconvolution: 4,
    linear: 8,
    matrix_product: 3,
    pooling: 10,
    resizing: 7,
    unary: 14,
    binary: 12,
    prelu: 2,
    copying: 14,
    transposing: 6,
    reducing: 6,
    normalising: 8,
    casting: 2,
}
