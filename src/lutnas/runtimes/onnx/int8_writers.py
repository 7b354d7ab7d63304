"""Writing a graph in ONNX with 8-bit weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from lutnas.graph import INPUT, Node, ops
from lutnas.runtimes.model import (
    MATTERS,
    SIGMOID_GRID,
    Grid,
    Model,
    before_activation,
)
from lutnas.runtimes.onnx.float_writers import Writer, window_of
from lutnas.runtimes.quantise import Quantised, for_writing, has_own_gate, quantise
from lutnas.runtimes.registry import RUNTIMES

_LARGEST_MATRIX_WEIGHT = RUNTIMES["onnxruntime"].largest_matrix_weight
_PROBE_SCALE = 6 / 256


class DynamicWriter(Writer):
    """Writes integer layers whose inputs are quantised at run time. All else is float32."""

    def convolution(self, conv: ops.Conv, x: str) -> str:
        if not self.model.style.has_integer_weights(self.node):
            return super().convolution(conv, x)
        window = window_of(conv, self.node.source)
        return self._layer("ConvInteger", x, (0, 1, 2, 3), **window, group=conv.groups)

    def linear(self, x: str) -> str:
        if not self.model.style.has_integer_weights(self.node):
            return super().linear(x)
        return self._layer("MatMulInteger", x, (1, 0))

    def _layer(self, kind: str, x: str, order: tuple[int, ...], **attributes: Any) -> str:
        maps = self.emit("DynamicQuantizeLinear", [x], "source")
        self.graph.node[-1].output.extend([f"{maps}.scale", f"{maps}.zero"])
        integers = _quantised(self.model, self.node, Grid(1, 0))
        weight = self.constant(self.name("weight"), integers.weight.transpose(order))
        zero = self.constant(self.name("zero"), np.array(integers.zero, integers.weight.dtype))
        sums = self.emit(kind, [maps, weight, f"{maps}.zero", zero], "sums", **attributes)
        by_channel = (1, -1, 1, 1) if kind == "ConvInteger" else (-1,)
        scales = integers.weight_scales.reshape(
            by_channel if self.model.style.is_per_channel else ()
        )
        scale = self.emit("Mul", [f"{maps}.scale", self.floats("scales", scales)], "scale")
        floats = self.emit("Cast", [sums], "floats", to=TensorProto.FLOAT)
        scaled = self.emit("Mul", [floats, scale], "scaled")
        bias = self.model.weights[self.node.name].bias.reshape(by_channel)
        return self.emit("Add", [scaled, self.floats("bias", bias)], "raw")


class StaticWriter(Writer):
    """Writes quantize-dequantize pairs, which the runtime fuses into integer kernels."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.model, (self.grids, self.factors) = for_writing(model)
        self.rounded: dict[str, str] = {}  # Maps each value to its copy on the int8 grid.
        self.clamped = {node.name for node in model.graph.nodes if _is_clamped(node)}

    def activate(self, raw: str) -> str:
        node = self.node
        if not has_own_gate(node):
            return super().activate(raw)
        source = self.settle(raw, before_activation(node))
        inverses = 1 / self.factors[node.name][:, None, None]
        gate = "sigmoid" if node.activation == "silu" else "hsigmoid"
        if node.stays_float:
            unscaled = self.emit("Mul", [source, self.floats("inverses", inverses)], "unscaled")
            return self.emit("Mul", [source, self.function(gate, unscaled, "gate")])
        # Every step is rounded, since an NPU may have no floats. Each inverse is a whole step.
        steps = np.rint(127 * inverses).astype(np.uint8)
        factor = self._dequantise("inverses", steps, np.array(1 / 127, np.float32))
        product = self.emit("Mul", [source, factor], "unscaled")
        unscaled = self._round(product, Grid.spanning(*MATTERS[gate]))
        gated = self._round(self.function(gate, unscaled, "gate"), SIGMOID_GRID)
        return self.emit("Mul", [source, gated])

    def enter(self) -> str:
        if self.model.style.ends == "float32":
            return super().enter()
        constants = self._grid_constants(INPUT, self._grid(INPUT))
        value = self.emit_as(f"{INPUT}.dq", "DequantizeLinear", [INPUT, *constants])
        self.rounded[value] = value
        return value

    def leave(self, value: str) -> None:
        if self.model.style.ends == "float32":
            return
        if value not in self.rounded:
            self._round(value, self._grid(self.node.name))
        del self.graph.node[-1]  # which turns the integers back into floats

    def settle(self, value: str, tensor: str) -> str:
        if self.node.stays_float:
            return value
        if value not in self.rounded:
            rounded = self._round(value, self._grid(tensor))
            self.rounded |= {value: rounded, rounded: rounded}
        return self.rounded[value]

    def parameters(self, order: tuple[int, ...] | None = None) -> list[str]:
        if self.node.stays_float:
            return super().parameters(order)
        integers = _quantised(self.model, self.node, self._grid(self.node.inputs[0]))
        bias_scales = integers.bias_scales
        return [self._weight(integers, order), self._dequantise("bias", integers.bias, bias_scales)]

    def weight(self, order: tuple[int, ...] | None = None) -> str:
        if self.node.stays_float:
            return super().weight(order)
        return self._weight(_quantised(self.model, self.node, Grid(1, 0)), order)

    def _weight(self, integers: Quantised, order: tuple[int, ...] | None) -> str:
        values = integers.weight.transpose(order) if order else integers.weight
        axis = order.index(0) if order else 0
        return self._dequantise("weight", values, integers.weight_scales, integers.zero, axis)

    def _grid(self, tensor: str) -> Grid:
        if self.grids:
            return self.grids[tensor]
        # A grid that starts at zero already clamps, so the runtime drops the Relu or Clip.
        return Grid(_PROBE_SCALE, -128 if tensor in self.clamped else 0)

    def _grid_constants(self, value: str, grid: Grid) -> list[str]:
        return [
            self.constant(f"{value}.scale", np.array(grid.scale, np.float32)),
            # Unsigned activations with signed weights is the pair that x86 kernels are made for.
            self.constant(f"{value}.zero", np.array(grid.zero + 128, np.uint8)),
        ]

    def _round(self, value: str, grid: Grid) -> str:
        constants = self._grid_constants(value, grid)
        integers = self.emit_as(f"{value}.q", "QuantizeLinear", [value, *constants])
        return self.emit_as(f"{value}.dq", "DequantizeLinear", [integers, *constants])

    def _dequantise(
        self, role: str, values: NDArray[Any], scales: NDArray[Any], zero: int = 0, axis: int = 0
    ) -> str:
        name = self.name(role)
        if not self.model.style.is_per_channel:
            scales = scales.reshape(())
        inputs = [
            self.constant(f"{name}.q", values),
            self.constant(f"{name}.scale", scales),
            self.constant(f"{name}.zero", np.full(scales.shape, zero, values.dtype)),
        ]
        return self.emit("DequantizeLinear", inputs, role, axis=axis)


def _quantised(model: Model, node: Node, source: Grid) -> Quantised:
    largest = 127 if node.is_depthwise else _LARGEST_MATRIX_WEIGHT
    return quantise(model.weights[node.name], source, largest, model.style)


def _is_clamped(node: Node) -> bool:
    function = node.op.function if isinstance(node.op, ops.Unary) else node.activation
    return function in ("relu", "relu6")
