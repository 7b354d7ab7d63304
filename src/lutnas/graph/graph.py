"""Operations joined into a graph, with every shape known and no weights."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from math import prod

from lutnas.graph.ops import (
    Activation,
    AveragePool,
    Binary,
    Constant,
    Conv,
    Input,
    MaxPool,
    Op,
    Shape,
)

INPUT = "input"


@dataclass(frozen=True)
class Node:
    """An operation in its place. The first input is the main path, and `source` is its shape."""

    name: str
    op: Op
    inputs: tuple[str, ...]
    source: Shape
    shape: Shape
    stays_float: bool = False  # in an int8 file

    @property
    def block(self) -> str:
        """The position of the block that this node belongs to."""
        return self.name.rpartition(".")[0]

    @property
    def activation(self) -> Activation:
        """The activation that is fused into the operation."""
        return self.op.activation if isinstance(self.op, Conv | Binary) else "none"

    @property
    def is_depthwise(self) -> bool:
        return isinstance(self.op, Conv) and self.op.depthwise

    @property
    def is_matrix(self) -> bool:
        """Whether its weight mixes all the channels at one position."""
        is_grouped = isinstance(self.op, Conv) and self.op.groups > 1
        return not is_grouped and self.fan_in == self.source.channels

    @property
    def keeps_its_grid(self) -> bool:
        """Whether the runtimes want one int8 grid on both sides of it."""
        return isinstance(self.op, MaxPool | AveragePool)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.op.weight_shape(self.source)

    @property
    def fan_in(self) -> int:
        weight_shape = self.weight_shape
        return prod(weight_shape[1:]) if weight_shape else 0

    @property
    def macs(self) -> int:
        return self.op.macs(self.source, self.shape)

    @property
    def params(self) -> int:
        """Trainable parameters: batch norm has two for each channel, a bias one."""
        fan_in = self.fan_in
        if not fan_in:
            return 0
        has_norm = isinstance(self.op, Conv) and self.op.norm
        return (fan_in + (2 if has_norm else 1)) * self.shape.channels


@dataclass(frozen=True)
class Graph:
    """Nodes in running order, from `INPUT` to the last one."""

    input: Shape
    nodes: tuple[Node, ...]

    @property
    def inputs(self) -> dict[str, Shape]:
        """Every input by name. Only probes have more than one."""
        others = {node.name: node.shape for node in self.nodes if isinstance(node.op, Input)}
        return {INPUT: self.input, **others}

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    @property
    def params(self) -> int:
        return sum(node.params for node in self.nodes)

    @property
    def is_transformer(self) -> bool:
        return any(node.source.has_tokens or node.shape.has_tokens for node in self.nodes)

    @property
    def float_blocks(self) -> frozenset[str]:
        return frozenset(node.block for node in self.nodes if node.stays_float)

    def with_float_blocks(self, blocks: Collection[str]) -> "Graph":
        """Mark the blocks that an int8 file leaves in float."""
        nodes = (replace(node, stays_float=node.block in blocks) for node in self.nodes)
        return Graph(self.input, tuple(nodes))

    def without_classifier(self) -> "Graph":
        """Return the graph that ends with the features, before the last layer."""
        return Graph(self.input, self.nodes[:-1])

    def main_path(self) -> list[Node]:
        """Return the nodes from input to output, without side branches such as squeeze-excite."""
        by_name = {node.name: node for node in self.nodes}
        path = [self.output]
        while path[-1].inputs[0] != INPUT:
            path.append(by_name[path[-1].inputs[0]])
        return path[::-1]


@dataclass
class GraphBuilder:
    """Appends nodes. `scope` prefixes their names, which are also the names of their weights."""

    scope: str = ""
    last: str = INPUT
    shapes: dict[str, Shape] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)

    def input(self, shape: Shape) -> str:
        """Add an input, and return its name. A graph starts with one."""
        if self.shapes:
            return self.add(f"{INPUT}{len(self.nodes)}", Input(shape))
        self.shapes[INPUT] = shape
        return INPUT

    def add(self, name: str, op: Op, *inputs: str) -> str:
        """Apply `op` to `inputs`, or to the last node, and return the new node's name."""
        if not isinstance(op, Input | Constant):
            inputs = inputs or (self.last,)
        sources = [self.shapes[each] for each in inputs]
        shape = op.shape(*sources)
        self.last = self.scope + name
        self.shapes[self.last] = shape
        self.nodes[self.last] = Node(self.last, op, inputs, sources[0] if sources else shape, shape)
        return self.last

    def build(self) -> Graph:
        return Graph(self.shapes[INPUT], tuple(self.nodes.values()))
