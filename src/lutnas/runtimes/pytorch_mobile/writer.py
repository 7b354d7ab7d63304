"""A graph as a .ptl file, in the form that `optimize_for_mobile` gives: every layer prepacked.

Recent builds of torch have no XNNPACK and can only save the plain form, which is several times
slower. So the lite interpreter's bytecode is written directly, with no torch at all.
"""

import io
import json
import pickle
import struct
import zipfile
from collections import Counter
from typing import NamedTuple

import numpy as np

from lutnas.graph import INPUT, Node, ops
from lutnas.runtimes.model import Model
from lutnas.runtimes.pytorch.reader import EXTRA_FILE
from lutnas.runtimes.pytorch.windows import LOWEST, explicit_pads, mean_window

BYTECODE_VERSION = 8
_CONTEXTS = "__torch__.torch.classes.xnnpack"
_ACTIVATIONS = {
    "hswish": "aten::hardswish_",
    "hsigmoid": "aten::hardsigmoid_",
    "silu": "aten::silu_",
    "sigmoid": "aten::sigmoid_",
}
_CLAMPS = {"relu": (0.0, None), "relu6": (0.0, 6.0)}


class Global(NamedTuple):
    module: str
    name: str


_CLASS = Global("__torch__", "Network")


class Call(NamedTuple):
    function: Global
    arguments: tuple[object, ...]


class Instance(NamedTuple):
    of: Global
    state: object


class _Storage(NamedTuple):
    key: str
    size: int


class Archive:
    """The container of a .ptl file: a zip of tensors and of pickles in PyTorch's own dialect."""

    def __init__(self) -> None:
        self._bytes = io.BytesIO()
        self._zip = zipfile.ZipFile(self._bytes, "w")
        self._tensors = 0

    def add(self, name: str, data: bytes) -> None:
        self._zip.writestr(zipfile.ZipInfo(f"model/{name}"), data)

    def add_pickle(self, name: str, value: object) -> None:
        self.add(name, pickle.PROTO + b"\x02" + self._encode(value) + pickle.STOP)

    def finish(self) -> bytes:
        self._zip.close()
        return self._bytes.getvalue()

    def _encode(self, value: object) -> bytes:
        """Pickle a value by hand, as the standard pickler only names classes that it can import."""
        encode = self._encode
        match value:
            case None:
                return pickle.NONE
            case bool():
                return pickle.NEWTRUE if value else pickle.NEWFALSE
            case int():
                return pickle.BININT + struct.pack("<i", value)
            case float():
                return pickle.BINFLOAT + struct.pack(">d", value)
            case str():
                return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
            case Global(module, name):
                return pickle.GLOBAL + f"{module}\n{name}\n".encode()
            case Call(function, arguments):
                return encode(function) + encode(arguments) + pickle.REDUCE
            case Instance(of, state):
                return (
                    encode(of) + pickle.EMPTY_TUPLE + pickle.NEWOBJ + encode(state) + pickle.BUILD
                )
            case _Storage(key, size):
                described = ("storage", Global("torch", "FloatStorage"), key, "cpu", size)
                return encode(described) + pickle.BINPERSID
            case tuple():
                return pickle.MARK + b"".join(map(encode, value)) + pickle.TUPLE
            case list():  # of whole numbers
                items = (
                    pickle.EMPTY_LIST + pickle.MARK + b"".join(map(encode, value)) + pickle.APPENDS
                )
                builder = encode(Global("torch.jit._pickle", "build_intlist"))
                return builder + items + pickle.TUPLE1 + pickle.REDUCE
            case dict():
                pairs = b"".join(encode(part) for pair in value.items() for part in pair)
                return pickle.EMPTY_DICT + pickle.MARK + pairs + pickle.SETITEMS
        assert isinstance(value, np.ndarray)
        array = np.ascontiguousarray(value, np.float32)
        storage = _Storage(f"{self._tensors}.storage", array.size)
        self._tensors += 1
        self.add(f"constants/{storage.key}", array.tobytes())
        strides = tuple(stride // array.itemsize for stride in array.strides)
        hooks = Call(Global("collections", "OrderedDict"), ())
        arguments = (storage, 0, array.shape, strides, False, hooks)
        return encode(Call(Global("torch._utils", "_rebuild_tensor_v2"), arguments))


def write(model: Model) -> bytes:
    archive = Archive()
    archive.add_pickle("data.pkl", Instance(_CLASS, {"mobile_optimized": True}))
    archive.add_pickle("bytecode.pkl", (BYTECODE_VERSION, _Forward(model).compile()))
    archive.add_pickle("constants.pkl", ())
    archive.add(f"extra/{EXTRA_FILE}", json.dumps(model.input_shape).encode())
    if model.warning:
        archive.add("extra/description", model.warning.encode())
    archive.add("version", b"3\n")
    return archive.finish()


class _Forward:
    """Code for a stack machine. Register 1 holds `self`, and each tensor has one of its own."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.instructions = [("STOREN", 1, 2), ("DROPR", 1, 0)]
        self.operators: dict[tuple[str, str, int], int] = {}
        self.constants: list[object] = []

    def compile(self) -> tuple[object, ...]:
        nodes = self.model.graph.nodes
        registers = {INPUT: 2}
        uses_left = Counter(name for node in nodes for name in node.inputs)
        for node in nodes:
            for name in node.inputs:
                uses_left[name] -= 1  # the last use moves the tensor out, which frees it
                instruction = "LOAD" if uses_left[name] else "MOVE"
                self.instructions.append((instruction, registers[name], 0))
            self.operation(node)
            registers[node.name] = len(registers) + 2
            self.instructions.append(("STORE", registers[node.name], 0))
        self.instructions += [("MOVE", registers[nodes[-1].name], 0), ("RET", 0, 0)]
        code = (
            ("instructions", tuple(self.instructions)),
            ("operators", tuple(self.operators)),
            ("constants", tuple(self.constants)),
            ("types", ("List[Tensor]",)),
            ("register_size", len(registers) + 1),
        )
        arguments = (_argument("self", ".".join(_CLASS)), _argument("images", "Tensor"))
        schema = (("arguments", arguments), ("returns", (_argument("", "Tensor"),)))
        return (f"{'.'.join(_CLASS)}.forward", code, schema)

    def operation(self, node: Node) -> None:
        match node.op:
            case ops.Conv() as conv:
                self.pad(node, 0.0)
                geometry = ([conv.stride] * 2, [*conv.margins], [conv.dilation] * 2)
                clamp = _CLAMPS.get(conv.activation, (None, None))
                state = (*self.model.weights[node.name], *geometry, conv.groups, *clamp)
                packed = Instance(Global(_CONTEXTS, "Conv2dOpContext"), state)
                self.call("prepacked::conv2d_clamp_run", packed)
                if conv.activation in _ACTIVATIONS:
                    self.call(_ACTIVATIONS[conv.activation])
            case ops.Linear() if node.source.layout:
                self.call("aten::flatten.using_ints", 1)
                unclamped = (*self.model.weights[node.name], None, None)
                packed = Instance(Global(_CONTEXTS, "LinearOpContext"), unclamped)
                self.call("prepacked::linear_clamp_run", packed)
            case ops.Pool():
                self.call("aten::adaptive_avg_pool2d", [1, 1])
            case ops.MaxPool() as pool:
                self.pad(node, LOWEST)
                self.call("aten::max_pool2d", [*pool.kernel], [pool.stride] * 2, [*pool.margins])
            case ops.AveragePool() as pool:
                self.call("aten::avg_pool2d", *mean_window(pool, node.source))
            case ops.Concat(axis):
                self.instructions.append(("LIST_CONSTRUCT", 0, len(node.inputs)))
                self.call("aten::cat", axis)
            case ops.Binary(("add" | "mul") as function, ("none" | "relu") as activation):
                self.call(f"aten::{function}.Tensor", tensors=2)
                if activation == "relu":
                    self.call("aten::relu_")
            case _:
                raise NotImplementedError(f"PyTorch Mobile's writer has no case for {node.op}")

    def pad(self, node: Node, value: float) -> None:
        pads = explicit_pads(node)
        if pads:
            self.call("aten::constant_pad_nd", pads, value)

    def call(self, operator: str, *constants: object, tensors: int = 1) -> None:
        """Push the constants, and call an operator on them and on the stack's top `tensors`."""
        for constant in constants:
            self.instructions.append(("LOADC", len(self.constants), 0))
            self.constants.append(constant)
        name, _, overload = operator.partition(".")
        key = (name, overload, tensors + len(constants))
        index = self.operators.setdefault(key, len(self.operators))
        self.instructions.append(("OP", index, 0))


def _argument(name: str, type_name: str) -> tuple[object, ...]:
    return (("name", name), ("type", type_name), ("default_value", None))
