"""The features of a block that the regressions use, all read from its graph."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from lutnas.graph import Node
from lutnas.graph.ops import Conv
from lutnas.lut_data.summary import Floats
from lutnas.spaces import Block

COUNTS = (
    "calls",
    "operators",
    "layers with weights",
    "pointwise MACs",
    "full MACs",
    "depthwise MACs, 3 x 3 or less",
    "depthwise MACs, 5 x 5",
    "depthwise MACs, 7 x 7 or more",
    "weights",
    "weights used once",
    "values in and out",
    "values written",
    "values through hard-swish",
    "values pooled, scaled or added",
    "values through SiLU",
)
_DEAR_ACTIVATIONS = {"hswish": "hard-swish", "silu": "SiLU"}


def counts(blocks: Sequence[Block]) -> Floats:
    """Return each block's amounts of work, in the order of `COUNTS`. They add up over a network."""
    return np.array([_counts(block) for block in blocks])


def shapes(blocks: Sequence[Block]) -> Floats:
    """Return each block's shape features. A runtime treats blocks with similar features alike."""
    sizes = [(b.size, b.in_channels, b.mid_channels or b.out_channels, b.kernel) for b in blocks]
    marks = [
        (b.stride == 2, b.se_channels > 0, b.activation == "hswish", b.activation == "silu")
        for b in blocks
    ]
    return np.hstack([np.log(sizes), marks])


@lru_cache(maxsize=100_000)
def _counts(block: Block) -> Floats:
    graph = block.graph
    amounts = dict.fromkeys(COUNTS, 0)
    amounts["calls"] = 1
    amounts["operators"] = len(graph.nodes)
    amounts["values in and out"] = graph.input.elements + graph.output.shape.elements
    for node in graph.nodes:
        if not node.macs:
            amounts["values pooled, scaled or added"] += node.source.elements
        elif node.source.size == 1 and node.macs <= node.params:
            amounts["weights used once"] += node.params
        else:
            amounts[_kind_of_macs(node)] += node.macs
            amounts["weights"] += node.params
        if node.weight_shape:
            amounts["layers with weights"] += 1
        amounts["values written"] += node.shape.elements
        if node.activation in _DEAR_ACTIVATIONS:
            name = _DEAR_ACTIVATIONS[node.activation]
            amounts[f"values through {name}"] += node.shape.elements
    return np.array(list(amounts.values()), float)


def _kind_of_macs(node: Node) -> str:
    if not isinstance(node.op, Conv):  # a product of matrices, as a pointwise convolution is
        return "pointwise MACs"
    side = node.op.kernel[0]
    if not node.op.depthwise:
        return "pointwise MACs" if side == 1 else "full MACs"
    size = {1: "3 x 3 or less", 3: "3 x 3 or less", 5: "5 x 5"}.get(side, "7 x 7 or more")
    return f"depthwise MACs, {size}"
