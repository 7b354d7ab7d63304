"""Everything that a writer needs to make a model file."""

from collections.abc import Mapping
from dataclasses import dataclass

from lutnas.runtimes.weights import Array, Weights, random_weights
from lutnas.spaces import Graph
from lutnas.spaces.primitives import Linear


@dataclass(frozen=True)
class Card:
    """What a trained file says of itself. `mean` and `std` are for RGB from 0 to 1."""

    name: str
    version: str
    description: str
    labels: list[str]
    mean: list[float]
    std: list[float]

    @property
    def labels_file(self) -> bytes:
        lines = (" ".join(label.splitlines()) + "\n" for label in self.labels)
        return "".join(lines).encode(errors="replace")


@dataclass(frozen=True)
class Model:
    graph: Graph
    weights: Weights
    precision: str = "fp32"
    batch: int = 1
    samples: Array | None = None  # real inputs, for the ranges of int8
    ranges: Mapping[str, Array] | None = None  # or those ranges themselves
    card: Card | None = None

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
