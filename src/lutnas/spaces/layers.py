"""The layers of a block that is of no named kind, and their spelling in its key.

`conv96.relu_conv96.k3.g96.relu_conv24_add.of3.of0` is three convolutions and a shortcut.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lutnas.graph import INPUT, Graph, GraphBuilder
from lutnas.graph.ops import AveragePool, Binary, Concat, Conv, MaxPool, Op, Pool, Windowed

_N = r"[1-9][0-9]{0,4}"
_LAYER = re.compile(
    rf"(?P<name>[a-z]+)(?P<channels>{_N})?(?:\.k(?P<height>{_N})(?:x(?P<width>{_N}))?)?"
    rf"(?:\.s(?P<stride>{_N}))?(?:\.d(?P<dilation>{_N}))?(?:\.(?P<padding>same|valid))?"
    rf"(?:\.g(?P<groups>{_N}))?(?P<bias>\.bias)?"
    r"(?:\.(?P<activation>relu6?|hswish|hsigmoid|silu|sigmoid))?(?P<inputs>(?:\.of[0-9]{1,4})*)"
)


class Layer(NamedTuple):
    """An operation. Among its inputs, 0 is the block's own, and n is the nth layer's output."""

    op: Op
    inputs: tuple[int, ...]


def layers_of(graph: Graph) -> tuple[Layer, ...]:
    numbers = {name: n for n, name in enumerate([INPUT, *(node.name for node in graph.nodes)])}
    return tuple(
        Layer(node.op, tuple(map(numbers.__getitem__, node.inputs))) for node in graph.nodes
    )


def add_layers(graph: GraphBuilder, layers: Sequence[Layer]) -> None:
    names = [graph.last]
    for op, inputs in layers:
        names.append(graph.add(f"layer{len(names)}", op, *(names[each] for each in inputs)))


def spelled(layers: Sequence[Layer]) -> str:
    texts = []
    for previous, (op, inputs) in enumerate(layers):
        words = _words(op)
        if inputs != (previous,):
            words += [f"of{each}" for each in inputs]
        texts.append(".".join(words))
    return "_".join(texts)


def parsed(text: str) -> tuple[Layer, ...]:
    """Return the layers that `spelled` wrote, or raise ValueError."""
    layers = []
    for previous, part in enumerate(text.split("_")):
        match = _LAYER.fullmatch(part)
        if not match:
            raise ValueError(part)
        inputs = tuple(map(int, match["inputs"].split(".of")[1:])) or (previous,)
        if max(inputs) > previous:
            raise ValueError(part)
        layers.append(Layer(_operation(match), inputs))
    return tuple(layers)


def _words(op: Op) -> list[str]:
    match op:
        case Conv():
            words = [f"conv{op.channels}", *_window_words(op)]
            if op.groups > 1:
                words.append(f"g{op.groups}")
            if not op.norm:
                words.append("bias")
            return words if op.activation == "none" else [*words, op.activation]
        case MaxPool():
            return ["max", *_window_words(op)]
        case AveragePool():
            return ["avg", *_window_words(op)]
        case Pool():
            return ["mean"]
        case Concat():
            return ["cat"]
        case Binary(function, activation):
            return [function] if activation == "none" else [function, activation]
    raise NotImplementedError(f"A block cannot hold {op}")


def _window_words(op: Windowed) -> list[str]:
    height, width = op.kernel
    words = []
    if op.kernel != (1, 1):
        words.append(f"k{height}" if height == width else f"k{height}x{width}")
    if op.stride > 1:
        words.append(f"s{op.stride}")
    if op.dilation > 1:
        words.append(f"d{op.dilation}")
    if op.padding != "centred":
        words.append(op.padding)
    return words


def _operation(match: re.Match[str]) -> Op:
    height = int(match["height"] or 1)
    window: dict[str, Any] = {
        "kernel": (height, int(match["width"] or height)),
        "stride": int(match["stride"] or 1),
        "dilation": int(match["dilation"] or 1),
        "padding": match["padding"] or "centred",
    }
    activation: Any = match["activation"] or "none"
    match match["name"]:
        case "conv" if match["channels"]:
            groups = int(match["groups"] or 1)
            return Conv(int(match["channels"]), groups, not match["bias"], activation, **window)
        case "max":
            return MaxPool(**window)
        case "avg":
            return AveragePool(**window)
        case "mean":
            return Pool()
        case "cat":
            return Concat(axis=1)
        case "add" if activation in ("none", "relu"):
            return Binary("add", activation)
        case "mul":
            return Binary("mul")
    raise ValueError(match[0])
