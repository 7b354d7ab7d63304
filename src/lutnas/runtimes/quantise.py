"""Int8: one scale for each map, and one for each channel of weights.

A map's channels are first equalised, or brought to like ranges, since they share one grid. A
pretrained MobileNetV3's first map has channels that differ sixtyfold, and the small ones would
round to nothing. Whoever writes a channel multiplies it by a factor, and whoever reads it divides.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lutnas.graph import INPUT, Graph, Node
from lutnas.graph.ops import Binary, Concat, Conv
from lutnas.runtimes.model import (
    MATTERS,
    SIGMOID_GRID,
    Array,
    Calibration,
    Grid,
    Model,
    Parameters,
    Style,
    Weights,
    before_activation,
    random_input,
)

_NOISE_IMAGES = 2
_NOISE_HEADROOM = 1.1
_BATCH = 8
_LARGEST_FACTOR = 64
_UNSIGNED_ZERO = 121  # A converter's unsigned weights seldom have their zero in the middle.


class Quantised(NamedTuple):
    weight: NDArray[np.int8 | np.uint8]
    weight_scales: Array
    bias: NDArray[np.int32]
    bias_scales: Array
    zero: int  # of the weights


def for_writing(model: Model) -> tuple[Model, Calibration]:
    """Return the model to write in int8. One that is only to be timed is calibrated on noise."""
    if model.calibration:
        return model, model.calibration
    return calibrated(model, random_input(model.graph, _NOISE_IMAGES), _NOISE_HEADROOM)


def calibrated(model: Model, samples: Array, headroom: float = 1) -> tuple[Model, Calibration]:
    """Equalise the weights, and fit each map's grid to the range that it has on the samples."""
    graph = model.graph
    ends = {name: headroom * seen for name, seen in _channel_ends(model, samples).items()}
    activations = {n.name: n.activation for n in graph.nodes if n.activation in MATTERS}
    for name, activation in activations.items():
        ends[f"{name}.raw"] = ends[f"{name}.raw"].clip(*MATTERS[activation])
    peaks = {node.name: np.abs(ends[before_activation(node)]).max((0, 1)) for node in graph.nodes}
    factors = channel_factors(graph, peaks)
    grids = {}
    for name, seen in ends.items():
        lows, highs = seen * factors[name.removesuffix(".raw")]
        # The mean of the batches' extremes, so that one odd image does not coarsen the grid.
        grids[name] = Grid.spanning(float(lows.min(1).mean()), float(highs.max(1).mean()))
    for name, activation in activations.items():
        if activation in ("sigmoid", "silu"):
            sigmoid = f"{name}.gate" if activation == "silu" else name
            grids[sigmoid] = SIGMOID_GRID
    grids |= {n.name: grids[n.inputs[0]] for n in graph.nodes if n.keeps_its_grid}
    weights = equalised(graph, model.weights, factors)
    return replace(model, weights=weights), Calibration(grids, factors)


def _channel_ends(model: Model, samples: Array) -> dict[str, Array]:
    """Return each map's minima and maxima on the samples, by batch and channel."""
    import torch

    from lutnas.runtimes.pytorch.module import one_thread, run_with_hook

    ends = defaultdict(list)

    def record(name: str, values: torch.Tensor) -> torch.Tensor:
        axes = (0, *range(2, values.ndim))
        ends[name].append([values.amin(axes).numpy(), values.amax(axes).numpy()])
        return values

    with torch.inference_mode(), one_thread():
        for batch in torch.split(torch.from_numpy(samples), _BATCH):
            run_with_hook(model, {}, batch, record)
    return {name: np.stack(seen, axis=1) for name, seen in ends.items()}


def quantise(
    parameters: Parameters, source: Grid, largest: int = 127, style: Style | None = None
) -> Quantised:
    """Return 8-bit weights and an int32 bias. By default, they are signed and scaled by channel."""
    weight, bias = parameters
    zero = _UNSIGNED_ZERO if style and style.weights == "uint8" else 0
    if zero:
        largest = min(largest, zero)
    rows = weight.reshape(len(weight), -1)
    # The second bound keeps the bias inside 32 bits when a channel's weights are nearly zero.
    peaks = np.maximum(np.abs(rows).max(axis=1) / largest, np.abs(bias) / source.scale / 2**30)
    if style and not style.is_per_channel:
        peaks = peaks.max(keepdims=True)
    scales = np.maximum(peaks, 1e-9).astype(np.float32)
    bias_scales = scales * np.float32(source.scale)
    steps = np.rint(rows / scales[:, None]).reshape(weight.shape)
    integers = (steps + zero).astype(np.uint8) if zero else steps.astype(np.int8)
    return Quantised(
        integers, scales, np.rint(bias / bias_scales).astype(np.int32), bias_scales, zero
    )


def has_own_gate(node: Node) -> bool:
    """Return whether the node is a stem whose activation is x * gate(x).

    There, one more operator is worth its cost: it gives the gate an unscaled x.
    """
    is_gated = node.activation in ("hswish", "silu")
    return is_gated and node.source.channels == 3 and node.inputs == (INPUT,)


def channel_factors(graph: Graph, peaks: Mapping[str, Array]) -> dict[str, Array]:
    """Return the factors for each map's channels.

    Each factor is 127 over a whole number, so that its inverse is exact in int8.
    """
    groups: dict[str, list[Node]] = {INPUT: []}
    shapes = {INPUT: graph.input} | {node.name: node.shape for node in graph.nodes}
    for node in graph.nodes:
        if node.weight_shape or isinstance(node.op, Concat):
            sources: Sequence[str] = ()
        else:
            is_sum = isinstance(node.op, Binary) and node.op.function == "add"
            is_broadcast = any(shapes[name] != node.shape for name in node.inputs)
            sources = node.inputs if is_sum and not is_broadcast else node.inputs[:1]
        group = [*dict.fromkeys(each for name in sources for each in groups[name]), node]
        groups |= dict.fromkeys((each.name for each in group), group)
    unscaled = {graph.output.name}
    for node in graph.nodes:
        is_product = isinstance(node.op, Binary) and node.op.function == "mul"
        if isinstance(node.op, Concat):
            unscaled |= {node.name, *node.inputs}
        elif is_product:  # its result has the factors of its first input alone
            unscaled.add(node.inputs[1])
    factors = {INPUT: np.ones(graph.input.channels, np.float32)}
    for node in graph.nodes:
        group = groups[node.name]
        peak = np.max([peaks[each.name] for each in group], axis=0)
        own = factors_of(group, peak)
        is_fixed = any(each.name in unscaled for each in group)
        factors[node.name] = np.ones_like(own) if is_fixed else own
    return factors


def factors_of(group: Sequence[Node], peaks: Array) -> Array:
    """Return the factors for a group of maps that must share them, given each channel's peak."""
    share = (peaks / max(peaks.max(), 1e-9)).clip(1 / _LARGEST_FACTOR, 1)
    if not all(map(_can_scale, group)):
        share = np.ones_like(share)
    elif not any(map(has_own_gate, group)):
        share = np.sqrt(share)  # Go halfway, because the readers' weights become as uneven.
    return np.asarray(127 / np.ceil(127 * share), np.float32)


def equalised(graph: Graph, weights: Weights, factors: Mapping[str, Array]) -> Weights:
    """Return weights whose outputs are multiplied, and inputs divided, by the factors."""
    scaled = {}
    for node in graph.nodes:
        if node.weight_shape:
            weight, bias = weights[node.name]
            own = factors[node.name]
            groups = node.op.groups if isinstance(node.op, Conv) else 1
            source = factors[node.inputs[0]].reshape(groups, -1).repeat(len(own) // groups, 0)
            ratios = np.expand_dims(own[:, None] / source, tuple(range(2, weight.ndim)))
            scaled[node.name] = Parameters(weight * ratios, bias * own)
    return scaled


def _can_scale(node: Node) -> bool:
    if isinstance(node.op, Conv):
        return node.op.activation in ("none", "relu") or has_own_gate(node)
    return bool(node.weight_shape) or INPUT not in node.inputs
