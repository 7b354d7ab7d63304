"""Probes that are whole networks, put together at random from the field's usual blocks.

They show what single operators cannot: fusions, changes of layout, and a cache that is shared.
"""

import math
from dataclasses import dataclass
from random import Random
from typing import Literal

from lutnas.graph import ops
from lutnas.graph.ops import Binary, Linear, Transpose
from lutnas.graph.probe_builder import ProbeBuilder, between, channels, tokens

_ACTIVATIONS = {
    "relu": 10,
    "relu6": 6,
    "hswish": 3,
    "spelt hswish": 1,
    "silu": 2,
    "prelu": 1,
    "leaky_relu": 1,
}


def network(graph: ProbeBuilder, rng: Random) -> None:
    """Add a random network to the graph: usually a CNN, and sometimes a transformer."""
    if rng.random() < 0.08:
        _transformer(graph, rng)
        return
    activation = rng.choices([*_ACTIVATIONS], [*_ACTIVATIONS.values()])[0]
    parts = _Parts(graph, rng, activation)
    blocks = [
        parts.separable,
        parts.inverted,
        parts.residual,
        parts.blaze,
        parts.fire,
        parts.shuffle,
    ]
    block = rng.choices(blocks, [3, 6, 3, 1, 1, 1])[0]
    side = 16 * between(rng, 2, 20)
    step = rng.choices([16, 8, 4], [3, 6, 1])[0]
    height = rng.choice([side, side, side * 3 // 4])
    x = graph.input(graph.image_shape(3, height, side))
    width = float(channels(rng, 8, 64))
    growth = rng.uniform(1.4, 2)
    stem_kernel = rng.choices([3, 5, 7], [6, 1, 1])[0]
    x = parts.conv(x, _nearest_multiple(width, step), stem_kernel, 2)
    if rng.random() < 0.25:
        x = graph.pool(ops.MaxPool, x, rng.choice([2, 3]), 2)
    stages = []
    for stage in range(rng.randint(3, 5)):
        for place in range(rng.randint(1, 3)):
            downsamples = stage > 0 and place == 0 and graph.shapes[x].sides[0] > 4
            x = block(x, _nearest_multiple(width, step), 2 if downsamples else 1)
        stages.append(x)
        width *= growth
    head = parts.classifier if rng.random() < 0.6 else parts.pyramid
    head(stages)


def _nearest_multiple(width: float, step: int) -> int:
    return max(round(width / step), 1) * step


@dataclass
class _Parts:
    """The blocks and heads of one CNN, which share its activation."""

    graph: ProbeBuilder
    rng: Random
    activation: str

    def conv(self, x: str, width: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> str:
        y = self.graph.conv(x, width, kernel, stride, groups)
        return self.graph.activate(y, self.activation)

    def separable(self, x: str, width: int, stride: int) -> str:
        return self.conv(self._depthwise(x, 3, stride), width)

    def inverted(self, x: str, width: int, stride: int) -> str:
        """Add an inverted residual block, sometimes with squeeze-excite."""
        graph, rng = self.graph, self.rng
        middle = graph.shapes[x].channels * rng.choice([2, 3, 4, 6, 6])
        y = self._depthwise(self.conv(x, middle), rng.choice([3, 3, 5]), stride)
        if self.activation not in ("relu6", "relu") and rng.random() < 0.5:
            squeezed = graph.conv(graph.global_pool(y), math.ceil(middle / 32) * 8)
            squeezed = graph.activate(squeezed, "relu")
            gate = graph.activate(graph.conv(squeezed, middle), rng.choice(["sigmoid", "hsigmoid"]))
            y = graph.apply(Binary("mul"), y, gate)
        y = graph.conv(y, width)
        return graph.apply(Binary("add"), y, x) if graph.shapes[x] == graph.shapes[y] else y

    def residual(self, x: str, width: int, stride: int) -> str:
        """Add a ResNet block, either basic or bottleneck."""
        graph = self.graph
        if width > 48 and self.rng.random() < 0.5:
            y = self.conv(x, width // 2)
            y = self.conv(y, width // 2, 3, stride)
            y = graph.conv(y, 2 * width)
        else:
            y = graph.conv(self.conv(x, width, 3, stride), width, 3)
        if graph.shapes[x] != graph.shapes[y]:
            x = graph.conv(x, graph.shapes[y].channels, 1, stride)
        return graph.apply(Binary("add", "relu"), y, x)

    def blaze(self, x: str, width: int, stride: int) -> str:
        """Add a BlazeFace block, whose shortcut is pooled and padded to fit."""
        graph = self.graph
        y = graph.conv(graph.depthwise(x, 3, stride), max(width, graph.shapes[x].channels))
        x = graph.pool(ops.MaxPool, x, 2, 2) if stride > 1 else x
        if graph.shapes[x] != graph.shapes[y]:
            x = graph.apply(ops.Pad(graph.shapes[y]), x)
        return graph.activate(graph.apply(Binary("add"), y, x), self.activation)

    def fire(self, x: str, width: int, stride: int) -> str:
        """Add a SqueezeNet fire module."""
        x = self.graph.pool(ops.MaxPool, x, 3, 2) if stride > 1 else x
        x = self.conv(x, math.ceil(width / 16) * 8)
        branches = [self.conv(x, width, kernel) for kernel in (1, 3)]
        return self.graph.apply(ops.Concat(self.graph.axis("C")), *branches)

    def shuffle(self, x: str, width: int, stride: int) -> str:
        """Add a ShuffleNetV2 unit, which ends in a channel shuffle."""
        graph = self.graph
        axis = graph.axis("C")
        if stride == 1 and graph.shapes[x].channels == 2 * width:
            shortcut = graph.apply(ops.Slice(axis, 0, width), x)
            x = graph.apply(ops.Slice(axis, width, width), x)
        else:
            shortcut = self.separable(x, width, stride)
        branch = self.separable(self.conv(x, width), width, stride)
        y = graph.apply(ops.Concat(axis), shortcut, branch)
        shape = graph.shapes[y].dims
        order = [0, 1, 2, 3, 4]
        order[axis : axis + 2] = axis + 1, axis
        halves = graph.reshape(y, *shape[:axis], 2, width, *shape[axis + 1 :])
        return graph.reshape(graph.apply(Transpose(tuple(order)), halves), *shape)

    def classifier(self, stages: list[str]) -> None:
        graph, rng = self.graph, self.rng
        x = stages[-1]
        if rng.random() < 0.5:
            x = self.conv(x, channels(rng, 128, 1300))
        pooled = graph.global_pool(x, as_window=rng.random() < 0.4)
        x = graph.reshape(pooled, 1, -1)
        logits = graph.apply(Linear(rng.choice([2, 10, 100, 1000])), x)
        graph.apply(ops.Softmax(1), logits)

    def pyramid(self, stages: list[str]) -> None:
        """Add a detector's feature pyramid over the last three stages."""
        graph, rng = self.graph, self.rng
        width = channels(rng, 16, 100)
        outputs = rng.choice([1, 2, 4, 6, 12, 21, 32])
        x = self.conv(stages[-1], width)
        mode: Literal["nearest", "linear"] = rng.choice(["nearest", "linear"])
        heads = []
        for stage in stages[-2:-4:-1]:
            larger = graph.image_shape(width, *graph.shapes[stage].sides)
            above = graph.apply(ops.Resize(larger, mode), x)
            x = self.separable(graph.apply(Binary("add"), above, self.conv(stage, width)), width, 1)
            head = graph.conv(x, outputs, rng.choice([1, 1, 3]))
            if graph.layout == "NCHW":
                head = graph.apply(Transpose((0, 2, 3, 1)), head)
            heads.append(graph.reshape(head, 1, -1, outputs))
        graph.activate(graph.apply(ops.Concat(1), *heads), "sigmoid")

    def _depthwise(self, x: str, kernel: int, stride: int) -> str:
        depth = self.graph.shapes[x].channels
        return self.conv(x, depth, kernel, stride, depth)


def _transformer(graph: ProbeBuilder, rng: Random) -> None:
    x = tokens(graph, rng)
    heads = rng.choice([2, 4, 8])
    length = graph.shapes[x].dims[1]
    width = heads * rng.choice([16, 32, 64])
    x = graph.apply(Linear(width), x)

    def project(source: str, order: tuple[int, ...]) -> str:
        by_head = graph.reshape(graph.apply(Linear(width), source), 1, length, heads, -1)
        return graph.apply(Transpose(order), by_head)

    for _ in range(rng.randint(1, 4)):
        y = graph.apply(ops.Norm("layer"), x)
        query = project(y, (0, 2, 1, 3))
        key = project(y, (0, 2, 3, 1))
        value = project(y, (0, 2, 1, 3))
        scores = graph.apply(ops.MatMul(), query, key)
        scores = graph.apply(Binary("mul"), scores, graph.constant())
        y = graph.apply(ops.MatMul(), graph.apply(ops.Softmax(3), scores), value)
        y = graph.reshape(graph.apply(Transpose((0, 2, 1, 3)), y), 1, length, width)
        x = graph.apply(Binary("add"), x, graph.apply(Linear(width), y))
        y = graph.apply(ops.Norm("layer"), x)
        y = graph.activate(graph.apply(Linear(rng.choice([2, 4]) * width), y), "gelu")
        x = graph.apply(Binary("add"), x, graph.apply(Linear(width), y))
