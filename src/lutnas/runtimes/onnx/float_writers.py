"""Writing a graph's operations in ONNX, with float weights."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper

from lutnas.graph import INPUT, Node, Shape, ops
from lutnas.runtimes.model import (
    Model,
    Parameters,
    before_activation,
    embedding,
)

# Older Android builds of the runtime refuse anything newer.
IR_VERSION = 8
OPSET = 17
OUTPUT = "output"
_ROOT_6 = 6**0.5
_SLOPES_AND_SHIFTS = {"hswish": (1 / _ROOT_6, 0), "hsigmoid": (1 / 6, 0.5)}
# The operators for `Unary` functions, with their attributes.
_FUNCTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        kind.lower(): (kind, {})
        for kind in ("Relu", "Sigmoid", "Tanh", "Elu", "Erf", "Softplus", "Exp", "Log", "Sqrt")
    },
    **{kind.lower(): (kind, {}) for kind in ("Reciprocal", "Floor", "Neg", "Sin")},
    "hswish": ("HardSwish", {}),
    "hsigmoid": ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
    "leaky_relu": ("LeakyRelu", {}),
    "l2_norm": ("LpNormalization", {}),
    "lrn": ("LRN", {"size": 5}),
}


class Writer:
    """Writes float32. A value is named for the current node, and for its `role` in that node."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.node = model.graph.nodes[0]
        self.graph = GraphProto(name="network")
        self.constants: list[bytes] = []
        self.more_outputs: list[str] = []

    def run(self) -> bytes:
        values = {INPUT: self.enter()}
        for node in self.model.graph.nodes:
            self.node = node
            inputs = [self.settle(values[name], name) for name in node.inputs]
            result = self.operation(inputs)
            is_cast = _gives_integers(node) or isinstance(node.op, ops.Cast)
            values[node.name] = result if is_cast else self.settle(result, node.name)
        self.leave(values[self.node.name])
        self.graph.node[-1].output[0] = OUTPUT
        return self.serialise()

    def operation(self, inputs: list[str]) -> str:
        node = self.node
        match node.op:
            case ops.Conv() as conv:
                return self.activate(self.convolution(conv, inputs[0]))
            case ops.Deconv() as deconv:
                window = window_of(deconv, node.shape)
                sources = [*inputs, *self.parameters(order=(1, 0, 2, 3))]
                return self.emit("ConvTranspose", sources, **window)
            case ops.Linear() if node.source.layout:
                # Core ML's programs lack Flatten.
                shape = self.integers("rows", [self.model.batch, node.source.channels])
                flat = self.emit("Reshape", [*inputs, shape], "flat")
                return self.linear(self.settle(flat, node.inputs[0]))
            case ops.Linear():
                return self.linear(inputs[0])
            case ops.Embed():
                return self.embed(inputs[0])
            case ops.Norm() as norm:
                return self.normalise(norm, inputs[0], self.model.weights[node.name])
            case ops.Unary(function):
                return self.function(function, inputs[0])
            case ops.Binary(function, "none"):
                return self.emit(function.title(), inputs)
            case ops.Binary(function):
                return self.activate(self.emit(function.title(), inputs, "sum"))
            case ops.Power(exponent):
                return self.emit("Pow", [*inputs, self.floats("exponent", exponent)])
            case ops.MatMul():
                return self.emit("MatMul", inputs)
            case ops.Softmax(axis):
                return self.emit("Softmax", inputs, axis=axis)
            case ops.Pool():
                return self.emit("GlobalAveragePool", inputs)
            case (ops.MaxPool() | ops.AveragePool()) as pool:
                window = window_of(pool, node.source)
                return self.emit(type(pool).__name__, inputs, **window)
            case ops.Reduce("argmax", axis):
                return self.emit("ArgMax", inputs, axis=axis)
            case ops.Reduce("sum", axis):
                return self.emit("ReduceSum", [*inputs, self.integers("axes", [axis])])
            case ops.Reduce(function, axis):
                return self.emit(f"Reduce{function.title()}", inputs, axes=[axis])
            case ops.Cast():
                integers = self.emit("Cast", inputs, "integers", to=TensorProto.INT32)
                negated = self.emit("Neg", [integers], "negated")
                return self.emit("Cast", [negated], to=TensorProto.FLOAT)
            case ops.Bookkeeping(count):
                value = self.emit("Cast", inputs, to=TensorProto.INT64)
                for step in range(count):
                    value = self.emit("Sub", [self.integers(f"term{step}", [3]), value], str(step))
                return value
        return self.movement(inputs)

    def movement(self, inputs: list[str]) -> str:
        """Write an operation that only makes or moves values."""
        node = self.node
        dims = self.dims(node.shape)
        match node.op:
            case ops.Input():
                return node.name
            case ops.Constant(shape, value):
                return self.floats("value", np.full(shape.dims, value))
            case ops.Reshape() | ops.Expand():
                return self.emit(type(node.op).__name__, [*inputs, self.integers("shape", dims)])
            case ops.Pad():
                ends = np.subtract(node.shape.dims, node.source.dims)
                return self.emit("Pad", [*inputs, self.integers("pads", [*0 * ends, *ends])])
            case ops.Resize(_, mode, aligns_corners):
                way = {"coordinate_transformation_mode": "half_pixel"}
                if aligns_corners:
                    way = {"coordinate_transformation_mode": "align_corners"}
                elif mode == "nearest":
                    way = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                sizes = self.integers("sizes", dims)
                return self.emit("Resize", [*inputs, "", "", sizes], mode=mode, **way)
            case ops.DepthToSpace():
                return self.emit("DepthToSpace", inputs, blocksize=2)
            case ops.Transpose(order):
                return self.emit("Transpose", inputs, perm=order)
            case ops.Concat(axis):
                return self.emit("Concat", inputs, axis=axis)
            case ops.Slice(axis, start, length, step):
                bounds = {"start": start, "end": start + step * length, "axis": axis, "step": step}
                arguments = [self.integers(role, [value]) for role, value in bounds.items()]
                return self.emit("Slice", [*inputs, *arguments])
            case ops.Split(axis):
                first = self.emit("Split", inputs, axis=axis)
                self.graph.node[-1].output.append(self.name("rest"))
                self.more_outputs.append(self.settle(self.name("rest"), node.name))
                return first
            case ops.Gather(axis, indices):
                return self.emit("Gather", [*inputs, self.integers("indices", indices)], axis=axis)
        raise NotImplementedError(f"ONNX's writer has no case for {node.op}")

    def convolution(self, conv: ops.Conv, x: str) -> str:
        window = window_of(conv, self.node.source)
        return self.emit("Conv", [x, *self.parameters()], "raw", **window, group=conv.groups)

    def linear(self, x: str) -> str:
        if len(self.node.shape.dims) == 2:
            return self.emit("Gemm", [x, *self.parameters()], transB=1)
        raw = self.emit("MatMul", [x, self.weight(order=(1, 0))], "raw")
        bias = self.floats("bias", self.model.weights[self.node.name].bias)
        return self.emit("Add", [self.settle(raw, raw), self.settle(bias, bias)])

    def embed(self, x: str) -> str:
        batch, tokens, channels = self.dims(self.node.shape)
        shape = self.integers("shape", [batch, channels, tokens - 1])
        columns = self.emit("Reshape", [x, shape], "columns")
        rows = self.emit("Transpose", [columns], "rows", perm=(0, 2, 1))
        padded = self.emit("Pad", [rows, self.integers("pads", [0, 0, 0, 0, 1, 0])], "padded")
        added = self.floats("embedding", embedding(self.model.weights[self.node.name]))
        return self.emit("Add", [padded, added])

    def normalise(self, norm: ops.Norm, x: str, parameters: Parameters, role: str = "") -> str:
        weight, bias = parameters
        arrays = {"gain": weight, "shift": bias}
        if norm.over == "batch":
            arrays |= {"mean": np.zeros_like(bias), "variance": np.ones_like(bias)}
        inputs = [x, *(self.floats(name, array) for name, array in arrays.items())]
        return self.emit(f"{norm.over.title()}Normalization", inputs, role, epsilon=norm.epsilon)

    def activate(self, raw: str) -> str:
        """Apply the node's fused activation."""
        node = self.node
        if node.activation == "none":
            return raw
        if before_activation(node) != node.name:
            raw = self.settle(raw, before_activation(node))
        return self.function(node.activation, raw)

    def function(self, function: str, x: str, role: str = "") -> str:
        match function:
            case "relu6":
                return self.clip(x, 6, role)
            case "silu":
                gate = self.function("sigmoid", x, "gate")
                return self.emit("Mul", [x, self.settle(gate, gate)], role)
            case "gelu":  # This opset lacks it, but the runtime fuses these five operators.
                scaled = self.emit("Div", [x, self.floats("root", 2**0.5)], "scaled")
                erf = self.emit("Erf", [scaled], "erf")
                gate = self.emit("Add", [erf, self.floats("one", 1)], "gate")
                gated = self.emit("Mul", [x, gate], "gated")
                return self.emit("Mul", [gated, self.floats("half", 0.5)], role)
            case "prelu":
                slopes = np.full((self.node.shape.channels, 1, 1), 0.2)
                return self.emit("PRelu", [x, self.floats("slopes", slopes)], role)
        kind, attributes = _FUNCTIONS[function]
        return self.emit(kind, [x], role, **attributes)

    def clip(self, x: str, most: float, role: str = "") -> str:
        return self.emit("Clip", [x, self.floats("least", 0), self.floats("most", most)], role)

    def enter(self) -> str:
        """Return the float32 input, converted to the model's precision."""
        return self.settle(INPUT, INPUT)

    def leave(self, value: str) -> None:
        """Make the last operator's output float32."""

    def settle(self, value: str, tensor: str) -> str:
        """Round `value` as the precision stores `tensor`."""
        return value

    def parameters(self, order: tuple[int, ...] | None = None) -> list[str]:
        return [self.weight(order), self.bias()]

    def weight(self, order: tuple[int, ...] | None = None) -> str:
        """Add the node's weight, with its axes in `order` if that is given."""
        weight = self.model.weights[self.node.name].weight
        return self.floats("weight", weight.transpose(order) if order else weight)

    def bias(self) -> str:
        return self.floats("bias", self.model.weights[self.node.name].bias)

    def floats(self, role: str, values: ArrayLike) -> str:
        return self.constant(self.name(role), np.asarray(values, np.float32))

    def integers(self, role: str, values: Sequence[int]) -> str:
        return self.constant(self.name(role), np.array(values, np.int64))

    def constant(self, name: str, array: NDArray[Any]) -> str:
        # Serialised one by one and joined, which is several times quicker than one large message.
        part = GraphProto()
        data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        part.initializer.add(
            name=name, dims=array.shape, data_type=data_type, raw_data=array.tobytes()
        )
        self.constants.append(part.SerializeToString())
        return name

    def emit(self, kind: str, inputs: Sequence[str], role: str = "", **attributes: Any) -> str:
        return self.emit_as(self.name(role), kind, inputs, **attributes)

    def emit_as(self, name: str, kind: str, inputs: Sequence[str], **attributes: Any) -> str:
        self.graph.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def name(self, role: str) -> str:
        return f"{self.node.name}.{role}" if role else self.node.name

    def dims(self, shape: Shape) -> tuple[int, ...]:
        return shape.stored("NCHW", self.model.batch)

    def serialise(self) -> bytes:
        describe = helper.make_tensor_value_info
        model = self.model
        ends = helper.np_dtype_to_tensor_dtype(np.dtype(model.style.ends))
        for name, shape in model.graph.inputs.items():
            self.graph.input.append(describe(name, ends, self.dims(shape)))
        data_type = TensorProto.INT64 if _gives_integers(model.graph.output) else ends
        for name in [OUTPUT, *self.more_outputs]:
            self.graph.output.append(describe(name, data_type, model.output_shape))
        envelope = ModelProto(ir_version=IR_VERSION, producer_name="lutnas")
        envelope.opset_import.add(version=OPSET)
        if model.card:
            for key, value in vars(model.card).items():
                text = value if isinstance(value, str) else json.dumps(value)
                envelope.metadata_props.add(key=key, value=text)
        if model.warning:
            envelope.metadata_props.add(key="description", value=model.warning)
        graph = [self.graph.SerializeToString(), *self.constants]
        start = _field_start(ModelProto.GRAPH_FIELD_NUMBER, sum(map(len, graph)))
        return b"".join([envelope.SerializeToString(), start, *graph])


class HalfWriter(Writer):
    def enter(self) -> str:
        return self.emit_as("half", "Cast", [INPUT], to=TensorProto.FLOAT16)

    def leave(self, value: str) -> None:
        self.emit_as(OUTPUT, "Cast", [value], to=TensorProto.FLOAT)

    def floats(self, role: str, values: ArrayLike) -> str:
        return self.constant(self.name(role), np.asarray(values, np.float16))


class PortableWriter(Writer):
    """Writes no HardSigmoid, which NNAPI and Core ML's older format lack.

    A convolution's weights take the function's slope, and a Clip does the rest. With
    u = x / sqrt(6), a hard-swish is u * clip(u + sqrt(6) / 2, 0, sqrt(6)).
    """

    def __init__(self, model: Model) -> None:
        weights = dict(model.weights)
        for node in model.graph.nodes:
            if isinstance(node.op, ops.Conv) and node.activation in _SLOPES_AND_SHIFTS:
                slope, shift = _SLOPES_AND_SHIFTS[node.activation]
                weight, bias = weights[node.name]
                weights[node.name] = Parameters(slope * weight, slope * bias + shift)
        super().__init__(replace(model, weights=weights))

    def activate(self, raw: str) -> str:
        match self.node.op:
            case ops.Conv(activation="hsigmoid"):
                return self.clip(raw, 1)
            case ops.Conv(activation="hswish"):
                raised = self.emit("Add", [raw, self.floats("shift", _ROOT_6 / 2)], "raised")
                return self.emit("Mul", [raw, self.clip(raised, _ROOT_6, "gate")])
        return super().activate(raw)


class ListingWriter(Writer):
    """Lists the weights as inputs, as older exporters do, so that the runtime folds nothing."""

    def convolution(self, conv: ops.Conv, x: str) -> str:
        if conv.channels % 16:  # so that probes have layers with and without a batch norm
            return super().convolution(conv, x)
        window = window_of(conv, self.node.source)
        raw = self.emit("Conv", [x, self.weight()], "raw", **window, group=conv.groups)
        bias = self.model.weights[self.node.name].bias
        return self.normalise(
            ops.Norm("batch"), raw, Parameters(np.ones_like(bias), bias), "normed"
        )

    def floats(self, role: str, values: ArrayLike) -> str:
        name = super().floats(role, values)
        declared = helper.make_tensor_value_info(name, TensorProto.FLOAT, np.shape(values))
        self.graph.input.append(declared)
        return name


def _gives_integers(node: Node) -> bool:
    match node.op:
        case ops.Bookkeeping() | ops.Reduce("argmax"):
            return True
    return False


def window_of(op: ops.Windowed, source: Shape) -> dict[str, Any]:
    window = {"kernel_shape": op.kernel, "strides": [op.stride] * 2, "pads": op.pads(source)}
    if op.dilation > 1:
        window["dilations"] = [op.dilation] * 2
    return window


def _field_start(number: int, length: int) -> bytes:
    """Return protobuf's tag and base-128 length for an embedded message."""
    digits = [length >> shift & 0x7F for shift in range(0, length.bit_length(), 7)]
    return bytes([number << 3 | 2, *(digit | 0x80 for digit in digits[:-1]), digits[-1]])
