"""Everything that a writer needs to make a model file: a graph, weights, and a number format."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lutnas.graph import INPUT, Graph, Node

Array = NDArray[np.float32]
Normalisation = tuple[ArrayLike, ArrayLike]  # a mean and a deviation, for RGB from 0 to 1
UNTRAINED = "The weights are untrained: no supernet was given. Train the network before use."
# MediaPipe takes one of each for all three channels. These are the averages of ImageNet's.
ONE_MEAN = [0.449] * 3
ONE_STD = [0.226] * 3
# An activation is flat outside these inputs, so its input's grid need not reach further.
MATTERS = {
    "hswish": (-3.2, np.inf),
    "hsigmoid": (-3.2, 3.2),
    "silu": (-9.0, np.inf),
    "sigmoid": (-7.0, 7.0),
}


class Parameters(NamedTuple):
    """A node's weight, in PyTorch's order, and its bias. Any batch norm is folded into them."""

    weight: Array
    bias: Array


Weights = Mapping[str, Parameters]  # by node name


@dataclass(frozen=True)
class Card:
    """The metadata in a trained model's file. `mean` and `std` are for RGB from 0 to 1."""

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


class Grid(NamedTuple):
    """A value is `scale * (q - zero)`, for q from -128 to 127."""

    scale: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "Grid":
        """Return the grid that covers this range and zero."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max(high - low, 1e-6) / 255
        return cls(scale, round(-128 - low / scale))

    @property
    def low(self) -> float:
        return self.scale * (-128 - self.zero)

    @property
    def high(self) -> float:
        return self.scale * (127 - self.zero)


SIGMOID_GRID = Grid(1 / 256, -128)  # LiteRT and NPUs prescribe it


class Calibration(NamedTuple):
    """For each map: its int8 grid, and the factors that the weights were equalised by."""

    grids: Mapping[str, Grid]
    factors: Mapping[str, Array]


# A probe is only timed, so its writer chooses the grids.
UNCALIBRATED = Calibration({}, {})


class Style(NamedTuple):
    """How a file stores its numbers. Integer weights between float maps are dynamic int8."""

    maps: str = "float32"
    weights: str = "float32"
    is_per_channel: bool = True  # Each output channel's weights have a scale of their own.
    ends: str = "float32"  # of the inputs and outputs
    lists_weights: bool = False  # ONNX only: the weights are inputs too.
    only_on_tokens: bool = False  # Layers that read no tokens keep float weights.

    def has_integer_weights(self, node: Node) -> bool:
        is_spared = node.stays_float or (self.only_on_tokens and not node.source.has_tokens)
        return self.weights.endswith("int8") and not is_spared

    @property
    def has_integer_maps(self) -> bool:
        return self.maps.endswith("int8")


_USUAL_STYLES = {
    "fp32": Style(),
    "fp16": Style("float16", "float16"),
    "int8": Style("int8", "int8"),
}
# A few of a transformer's values are huge, so that no fixed grid suits its maps.
_TRANSFORMER_INT8 = Style(weights="int8", only_on_tokens=True)


@dataclass(frozen=True)
class Model:
    graph: Graph
    weights: Weights
    precision: str = "fp32"
    batch: int = 1
    calibration: Calibration | None = None  # without one, int8 is calibrated on noise
    card: Card | None = None
    warning: str = ""  # for whoever finds the file alone
    own_style: Style | None = None  # in place of the precision's usual one
    is_portable: bool = False  # ONNX in fp32: it has only operators that NNAPI and Core ML take

    @classmethod
    def untrained(cls, graph: Graph, precision: str = "fp32", batch: int = 1) -> "Model":
        return cls(graph, random_weights(graph), precision, batch)

    @property
    def style(self) -> Style:
        if self.own_style:
            return self.own_style
        if self.precision == "int8" and self.graph.is_transformer:
            return _TRANSFORMER_INT8
        return _USUAL_STYLES[self.precision]

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.graph.input.stored("NCHW", self.batch)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.graph.output.shape.stored("NCHW", self.batch)


def embedding(parameters: Parameters) -> Array:
    """Return what `Embed` adds to the tokens, with a row for each."""
    return np.asarray(parameters.weight.T + parameters.bias)[None]


def before_activation(node: Node) -> str:
    """Return the name of a convolution's output before its activation.

    A ReLU needs no step of its own, because its grid starts at zero.
    """
    return f"{node.name}.raw" if node.activation in MATTERS else node.name


def with_integer_ends(model: Model) -> Model:
    """Return a calibrated int8 model that takes pixels as they are, and gives unsigned bytes."""
    assert model.calibration
    assert model.card
    # Rounding the mean to a whole level shifts every pixel by half a level at most.
    pixels = Grid(1 / (255 * model.card.std[0]), round(255 * model.card.mean[0]) - 128)
    calibration = model.calibration._replace(grids={**model.calibration.grids, INPUT: pixels})
    return replace(model, calibration=calibration, own_style=model.style._replace(ends="uint8"))


def renormalised(model: Model, old: Normalisation, new: Normalisation) -> Model:
    """Return the model for images with the `new` mean and deviation, by a change to its stem.

    That is exact but for the stem's padding, which stood for the old mean and now for the new.
    """
    stem = model.graph.nodes[0].name
    weight, bias = model.weights[stem]
    (old_mean, old_std), (mean, std) = old, new
    gains = np.divide(std, old_std, dtype=np.float32)
    offsets = np.divide(np.subtract(mean, old_mean), old_std, dtype=np.float32)
    folded = Parameters(weight * gains[:, None, None], bias + weight.sum((2, 3)) @ offsets)
    return replace(model, weights={**model.weights, stem: folded})


def random_weights(graph: Graph) -> Weights:
    """Return random weights that keep activations near 1, as denormals and NaNs change timings."""
    weights = {}
    for node in graph.nodes:
        if node.weight_shape:
            weight = noise(node.weight_shape, node.name) * np.float32(node.fan_in**-0.5)
            bias = noise((node.shape.channels,), node.name + ".bias") * np.float32(0.3)
            weights[node.name] = Parameters(weight, bias)
    return weights


def random_input(graph: Graph, batch: int) -> Array:
    return noise(graph.input.stored("NCHW", batch), "input")


def noise(shape: tuple[int, ...], seed: str) -> Array:
    """Return normal values cut from one pool, which is far quicker than drawing millions."""
    pool = _pool()
    start = crc32(seed.encode()) % len(pool)
    count = prod(shape)
    if start + count <= len(pool):
        return pool[start : start + count].reshape(shape).copy()
    return np.resize(np.roll(pool, -start), shape)


@cache
def _pool() -> Array:
    return np.random.default_rng(0).standard_normal(1_000_003, dtype=np.float32)
