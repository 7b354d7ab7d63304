"""Everything that a writer needs to make a model file."""

from dataclasses import dataclass

from lutnas.runtimes.weights import Array, Weights, random_weights
from lutnas.spaces import Graph
from lutnas.spaces.primitives import Linear


@dataclass(frozen=True)
class Model:
    graph: Graph
    weights: Weights
    precision: str = "fp32"
    batch: int = 1
    samples: Array | None = None  # real inputs, for the ranges of int8

    @classmethod
    def untrained(cls, graph: Graph, precision: str = "fp32", batch: int = 1) -> "Model":
        return cls(graph, random_weights(graph), precision, batch)

    @property
    def input_shape(self) -> tuple[int, ...]:
        channels, size = self.graph.input
        return (self.batch, channels, size, size)

    @property
    def output_shape(self) -> tuple[int, ...]:
        channels, size = self.graph.output.shape
        flat = isinstance(self.graph.output.op, Linear)
        return (self.batch, channels) if flat else (self.batch, channels, size, size)
