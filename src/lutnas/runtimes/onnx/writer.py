"""A graph as an ONNX file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper

from lutnas.runtimes.model import Model
from lutnas.spaces.primitives import INPUT, Activation, Add, Conv, Linear, Node, Pool, Scale

# Older Android builds of the runtime refuse anything newer.
IR_VERSION = 8
OPSET = 17


def write(model: Model) -> bytes:
    file = _File()
    for node in model.graph.nodes:
        if node.weight_shape:
            weight, bias = model.weights[node.name]
            constants = [
                file.constant(f"{node.name}.weight", weight),
                file.constant(f"{node.name}.bias", bias),
            ]
        else:
            constants = []
        file.operation(node, [*node.inputs, *constants])
    return file.finish(model)


class _File:
    """Weights are serialised one by one and joined, several times quicker than as one message."""

    def __init__(self) -> None:
        self.graph = GraphProto(name="network")
        self.constants: list[bytes] = []

    def constant(self, name: str, array: NDArray[Any]) -> str:
        data_type = helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype))
        part = GraphProto()
        part.initializer.add(
            name=name, dims=array.shape, data_type=data_type, raw_data=array.tobytes()
        )
        self.constants.append(part.SerializeToString())
        return name

    def emit(self, kind: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        self.graph.node.append(helper.make_node(kind, inputs, [output], output, **attributes))
        return output

    def operation(self, node: Node, inputs: list[str]) -> str:
        match node.op:
            case Conv() as conv:
                raw = self.emit(
                    "Conv",
                    inputs,
                    node.name if conv.activation == "none" else f"{node.name}.raw",
                    kernel_shape=[conv.kernel] * 2,
                    strides=[conv.stride] * 2,
                    pads=[conv.kernel // 2] * 4,
                    group=conv.channels if conv.depthwise else 1,
                )
                return self.activation(conv.activation, raw, node.name)
            case Linear():
                flat = self.emit("Flatten", inputs[:1], f"{node.name}.flat")
                return self.emit("Gemm", [flat, *inputs[1:]], node.name, transB=1)
            case Pool():
                return self.emit("GlobalAveragePool", inputs, node.name)
            case Add():
                return self.emit("Add", inputs, node.name)
            case Scale():
                return self.emit("Mul", inputs, node.name)

    def activation(self, kind: Activation, source: str, output: str) -> str:
        match kind:
            case "none":
                return source
            case "relu":
                return self.emit("Relu", [source], output)
            case "hswish":
                return self.emit("HardSwish", [source], output)
            case "hsigmoid":
                return self.emit("HardSigmoid", [source], output, alpha=1 / 6, beta=0.5)

    def finish(self, model: Model) -> bytes:
        self.graph.node[-1].output[0] = "output"
        describe = helper.make_tensor_value_info
        self.graph.input.append(describe(INPUT, TensorProto.FLOAT, model.input_shape))
        self.graph.output.append(describe("output", TensorProto.FLOAT, model.output_shape))
        envelope = ModelProto(ir_version=IR_VERSION, producer_name="lutnas")
        envelope.opset_import.add(version=OPSET)
        graph = [self.graph.SerializeToString(), *self.constants]
        start = _field_start(ModelProto.GRAPH_FIELD_NUMBER, sum(map(len, graph)))
        return b"".join([envelope.SerializeToString(), start, *graph])


def _field_start(number: int, length: int) -> bytes:
    """Protobuf's tag and base-128 length for an embedded message."""
    digits = [length >> shift & 0x7F for shift in range(0, length.bit_length(), 7)]
    return bytes([number << 3 | 2, *(digit | 0x80 for digit in digits[:-1]), digits[-1]])
