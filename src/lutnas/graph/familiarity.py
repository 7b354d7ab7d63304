"""The layers that tell a trained network's own kind of image from strangers.

They turn the classifier's features into one number, the familiarity, and add it to every logit.
That changes no probability, so the file keeps its one output. Since the classifier's own logits
sum to zero, their mean is the familiarity, and an image is known if that is above zero.
"""

import math
from collections.abc import Collection

from lutnas.graph.graph import Graph, GraphBuilder, Node
from lutnas.graph.ops import Binary, Conv, Linear, Shape, Unary

_FEWEST_UNITS = 64
_MOST_UNITS = 256


def unit_count(classes: int) -> int:
    """Return the width of the hidden layer: two units for each class, in multiples of 16."""
    return min(max(16 * math.ceil(classes / 8), _FEWEST_UNITS), _MOST_UNITS)


def with_familiarity(graph: Graph) -> Graph:
    """Return the graph with the layers appended. They count as part of the classifier's block."""
    classifier = graph.output
    [features] = classifier.inputs
    shapes = {features: classifier.source, classifier.name: classifier.shape}
    builder = GraphBuilder(f"{classifier.block}.", features, shapes)
    _add_layers(builder, classifier.source, classifier.name)
    extended = Graph(graph.input, (*graph.nodes, *builder.nodes.values()))
    return extended.with_float_blocks(graph.float_blocks)


def shipped(graph: Graph, float_blocks: Collection[str], tells_strangers: bool) -> Graph:
    """Return a network's graph as its file will have it."""
    graph = graph.with_float_blocks(float_blocks)
    return with_familiarity(graph) if tells_strangers else graph


def familiarity_layers(graph: Graph) -> list[Node]:
    """Return the two layers with weights that `with_familiarity` adds to this graph."""
    added = with_familiarity(graph).nodes[len(graph.nodes) :]
    return [node for node in added if node.weight_shape]


def _add_layers(builder: GraphBuilder, features: Shape, logits: str) -> None:
    units = unit_count(builder.shapes[logits].channels)
    if features.layout:
        builder.add("units", Conv(units, norm=False, activation="relu"))
    else:
        builder.add("units", Linear(units))
        builder.add("active", Unary("relu"))
    familiarity = builder.add("familiarity", Linear(1))
    builder.add("raised", Binary("add"), logits, familiarity)
