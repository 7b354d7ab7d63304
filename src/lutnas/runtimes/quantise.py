"""Static int8: one scale for each activation tensor, and one for each channel of weights."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lutnas.runtimes.model import Model
from lutnas.runtimes.weights import Array, Parameters, random_input
from lutnas.spaces.primitives import Conv, Node

_NOISE_IMAGES = 2
_NOISE_HEADROOM = 1.1
_BATCH = 8


class Grid(NamedTuple):
    """A value is `scale * (q - zero)`, for q from -128 to 127."""

    scale: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "Grid":
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max(high - low, 1e-6) / 255
        return cls(scale, round(-128 - low / scale))


class Quantised(NamedTuple):
    weight: NDArray[np.int8]
    weight_scales: Array
    bias: NDArray[np.int32]
    bias_scales: Array


def before_activation(node: Node) -> str:
    """The name of a convolution's own output. A ReLU is no step: its grid starts at zero."""
    has_own_step = isinstance(node.op, Conv) and node.op.activation in ("hswish", "hsigmoid")
    return f"{node.name}.raw" if has_own_step else node.name


def activation_grids(model: Model) -> Mapping[str, Grid]:
    """From the ranges seen on the model's samples, or else on normal noise."""
    import torch

    from lutnas.runtimes.pytorch.module import one_thread, to_module

    samples, headroom = model.samples, 1.0
    if samples is None:
        samples, headroom = random_input(model.graph, _NOISE_IMAGES), _NOISE_HEADROOM
    runner = torch.fx.Interpreter(to_module(model), garbage_collect_values=False)
    ranges = defaultdict(list)
    with torch.inference_mode(), one_thread():
        for batch in torch.split(torch.from_numpy(samples), _BATCH):
            runner.run(batch)
            for step, values in runner.env.items():
                if name := step.meta.get("tensor"):
                    ranges[name].append((values.numpy().min(), values.numpy().max()))
    # The mean of the batches' extremes, so that one odd image does not coarsen the grid.
    return {
        name: Grid.spanning(*(headroom * np.mean(seen, axis=0, dtype=float)).tolist())
        for name, seen in ranges.items()
    }


def quantise(parameters: Parameters, source: Grid, largest: int = 127) -> Quantised:
    weight, bias = parameters
    rows = weight.reshape(len(weight), -1)
    # The second bound keeps the bias inside 32 bits when a channel's weights are nearly zero.
    peaks = np.maximum(np.abs(rows).max(axis=1) / largest, np.abs(bias) / source.scale / 2**30)
    scales = np.maximum(peaks, 1e-9).astype(np.float32)
    bias_scales = scales * np.float32(source.scale)
    return Quantised(
        np.rint(rows / scales[:, None]).astype(np.int8).reshape(weight.shape),
        scales,
        np.rint(bias / bias_scales).astype(np.int32),
        bias_scales,
    )
