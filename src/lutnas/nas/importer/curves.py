"""Activations, recognised by their values. Exporters spell each one in many ways."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lutnas.graph.ops import Activation
from lutnas.runtimes.pytorch.module import ACTIVATIONS

Curve = NDArray[Any]  # a function's value at each of POINTS

POINTS = np.r_[-40, np.linspace(-8, 8, 65), 40]


def _clip(x: Curve, low: Any = None, high: Any = None, **limits: float) -> Curve:
    """Clip as any opset does: the limits were attributes, and are now inputs."""
    low = limits.get("min", -np.inf) if low is None else low
    high = limits.get("max", np.inf) if high is None else high
    return np.asarray(np.clip(x, low, high))


# ONNX's operators that work value by value. Each takes its inputs, and then its attributes.
ELEMENTWISE: dict[str, Callable[..., Curve]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Clip": _clip,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Swish": lambda x, alpha=1: x / (1 + np.exp(-alpha * x)),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


def as_activation(curve: Curve) -> Activation | None:
    for name, function in ACTIVATIONS.items():
        if np.allclose(function(torch.from_numpy(POINTS)).numpy(), curve, rtol=1e-5, atol=1e-5):
            return name
    return None


def as_line(curve: Curve) -> tuple[float, float] | None:
    """Return the curve's slope and offset, if it is straight."""
    if not np.isfinite(curve).all():
        return None
    slope, offset = np.polyfit(POINTS, curve, 1)
    return (slope, offset) if np.allclose(slope * POINTS + offset, curve) else None
