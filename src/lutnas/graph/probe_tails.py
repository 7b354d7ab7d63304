"""Probes of what real models do around their convolutions: decode boxes, pick points, attend.

These work on narrow tensors, often outside a delegate, where a value may cost a hundred times more.
"""

from random import Random
from typing import Literal

from lutnas.graph import ops
from lutnas.graph.probe_builder import ProbeBuilder, between, image, tokens
from lutnas.graph.probe_operators import Recipe


def _narrow(graph: ProbeBuilder, rng: Random) -> str:
    """Add an input with few channels, such as an image, heat maps or a mask."""
    return image(graph, rng, between(rng, 1, 40))


def _boxes(graph: ProbeBuilder, rng: Random) -> str:
    """Add an input with a few numbers for each of a detector's anchors."""
    return graph.input(graph.shape(1, between(rng, 200, 20_000), between(rng, 2, 90)))


def broadcasting(graph: ProbeBuilder, rng: Random) -> None:
    x = rng.choice([_narrow, _narrow, _boxes, tokens])(graph, rng)
    dims = graph.shapes[x].dims
    operand = graph.shape(*(rng.choice([1, side]) for side in dims))
    functions: list[Literal["add", "sub", "mul"]] = ["add", "sub", "mul"]
    graph.apply(ops.CoarseBinary(rng.choice(functions)), x, graph.input(operand))


def gathering(graph: ProbeBuilder, rng: Random) -> None:
    x = rng.choice([image, _boxes, tokens])(graph, rng)
    dims = graph.shapes[x].dims
    axis = rng.randrange(1, len(dims))
    count = min(max(dims[axis] // rng.choice([1, 2, 8]), 1), 2000)
    graph.apply(ops.Gather(axis, tuple(rng.choices(range(dims[axis]), k=count))), x)


def converting(graph: ProbeBuilder, rng: Random) -> None:
    graph.apply(ops.Cast(), _narrow(graph, rng))


def upsampling(graph: ProbeBuilder, rng: Random) -> None:
    x = _narrow(graph, rng)
    shape = graph.shapes[x]
    factor = rng.choice([2, 4, 8, 16])
    larger = graph.image_shape(shape.channels, *(factor * side for side in shape.sides))
    mode: Literal["nearest", "linear"] = rng.choice(["nearest", "linear"])
    graph.apply(ops.Resize(larger, mode), x)


def decoding(graph: ProbeBuilder, rng: Random) -> None:
    x = _boxes(graph, rng)
    shape = graph.shapes[x]
    kind = rng.choice(["transpose", "slice", "concat", "argmax"])
    if kind == "transpose":
        graph.apply(ops.Transpose((0, 2, 1)), x)
    elif kind == "slice":
        graph.apply(ops.Slice(2, 0, rng.randint(1, shape.channels - 1)), x)
    elif kind == "concat":
        graph.apply(ops.Concat(2), x, graph.input(shape.with_axis(2, rng.randint(1, 4))))
    else:
        graph.apply(ops.Reduce("argmax", rng.choice([1, 2])), x)


def attending(graph: ProbeBuilder, rng: Random) -> None:
    heads = rng.choice([2, 3, 4, 6, 8, 12])
    length = between(rng, 16, 260)
    width = rng.choice([16, 32, 64])
    kind = rng.choice(["heads", "softmax", "gelu", "norm", "linear", "linear"])
    if kind == "heads":
        x = graph.input(graph.shape(1, length, heads, width))
        graph.apply(ops.Transpose(rng.choice([(0, 2, 1, 3), (0, 2, 3, 1)])), x)
    elif kind == "softmax":
        graph.apply(ops.Softmax(3), graph.input(graph.shape(1, heads, length, length)))
    else:
        x = graph.input(graph.shape(1, length, heads * width))
        linear = ops.Linear(rng.choice([1, 4]) * heads * width)
        graph.apply({"gelu": ops.Unary("gelu"), "norm": ops.Norm("layer")}.get(kind, linear), x)


# They are drawn in this order, again and again.
TAILS: list[Recipe] = [
    *(broadcasting, decoding, attending, gathering, broadcasting),
    *(upsampling, attending, decoding, broadcasting, converting),
]
