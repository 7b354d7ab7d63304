"""What a model's author would call its operators and its stages."""

import math
import re
from collections.abc import Sequence

from lutnas.graph.operator import CALL, Layer, Operator

LAYOUT_CHANGE = "change of layout"
_NAMES = {
    "reorder input": LAYOUT_CHANGE,
    "reorder output": LAYOUT_CHANGE,
    "delegate": "handover to the delegate",
    "invalid unary op": "elementwise function",  # XNNPACK has no name for some
    "static reshape": "reshape",
    "mul": "multiply",
    "sub": "subtract",
    "div": "divide",
    "concatenation": "concat",
    "logistic": "sigmoid",
    "quick gelu": "SiLU",  # ONNX Runtime fuses x * sigmoid(x) into this
    "hard swish": "hard-swish",
    "hard sigmoid": "hard-sigmoid",
    "prelu": "PReLU",
    "relu": "ReLU",
    "relu6": "ReLU6",
    "leaky relu": "leaky ReLU",
    "gelu": "GELU",
    "bias gelu": "GELU",
    "max pool 2d": "max pool",
    "average pool 2d": "average pool",
    "quantize linear": "quantize",
    "dequantize linear": "dequantize",
}
_RUNTIME_PREFIXES = re.compile(r"^(QLinear|Nhwc|Fused|TFLite_)+")
_WORD_ENDS = re.compile(r"(?<=[a-z])(?=[A-Z])|_")


def label_of(op: Operator) -> str:
    """Return a name such as "depthwise 3x3" or "hard-swish", whichever runtime runs it."""
    family = op.family
    if family == CALL:
        return "the call itself"
    if "depthwise" in family:
        return f"depthwise {_window(op)}"
    if "deconvolution" in family:
        return "transposed convolution"
    if "pointwise" in family:
        return "pointwise convolution"
    if "convolution" in family:
        return f"{'grouped ' if op.groups > 1 else ''}convolution {_window(op)}"
    if "matrix product" in family:
        return "matrix product"
    if op.weights:
        return "linear layer"
    return label_of_kind(op.kind)


def label_of_kind(kind: str) -> str:
    bare = _RUNTIME_PREFIXES.sub("", kind.partition(" (")[0])  # XNNPACK adds layouts and types
    words = _WORD_ENDS.sub(" ", bare).lower()
    return _NAMES.get(words, words)


def stages_of(layers: Sequence[Layer | None]) -> list[str | None]:
    """Return each layer's stage: the size of the last feature map that a convolution made.

    A map of one pixel begins no stage, since squeeze-excite makes those. A model without
    convolutions has no stages.
    """
    sizes = [_map_size(layer) if layer else None for layer in layers]
    stage = next(filter(None, sizes), None)
    stages = []
    for size in sizes:
        stage = size or stage
        stages.append(stage)
    return stages


def _map_size(layer: Layer) -> str | None:
    op = layer.operator
    is_convolution = op.weights and "linear" not in op.family and "deconvolution" not in op.family
    pixels = op.rows // max(layer.shape[0], 1) if is_convolution else 0  # of one in the batch
    return f"{pixels // op.width}x{op.width}" if pixels > 1 else None


def _window(op: Operator) -> str:
    side = math.isqrt(op.taps)
    is_one_line = op.rows == op.width > 1
    return f"{side}x{side}" if side * side == op.taps and not is_one_line else f"of {op.taps} taps"
