"""Reading and checking anyone's ONNX file: its inputs, its precision, and what steers it."""

import math
import tempfile
from collections import ChainMap, Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from lutnas._util.files import write_failure
from lutnas.errors import InputError
from lutnas.runtimes.description import (
    Declared,
    Dependencies,
    Description,
    Steering,
    check_count,
    check_size,
)
from lutnas.runtimes.onnx.schema import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

_INTEGER_KERNELS = ["QLinear", "QGemm", "QAttention", "DynamicQuantize", "ConvInteger"]
_INTEGER_KERNELS += ["MatMulInteger", "DequantizeLinear"]
_PRECISIONS: dict[int, str] = {
    TensorProto.FLOAT: "fp32",
    TensorProto.FLOAT16: "fp16",
    TensorProto.DOUBLE: "fp64",
}
_DTYPES = {1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"}
_DTYPES |= {8: "text", 9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64"}
# The index of the input whose values are the output's size.
_SIZE_INPUT = {"ConstantOfShape": 0, "Expand": 1, "Tile": 1, "Resize": 3}
_SHAPE_READERS = ("Shape", "Size", "SequenceLength", "OptionalHasElement")
# The places of the inputs whose values set an output's size, or a recurrent layer's steps.
_SIZED_BY: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["ConstantOfShape", "NonZero", "Unique"], (0,)),
    **dict.fromkeys(["Compress", "Expand", "Pad", "Split", "Tile", "TopK", "Upsample"], (1,)),
    **dict.fromkeys(["GRU", "LSTM", "RNN", "DynamicQuantizeLSTM"], (4,)),
    "GroupQueryAttention": (5, 6),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 4),
}

Scope = ChainMap[str, Hashable]  # a subgraph sees the names around it, but not its siblings'
_TEST_BYTES = 2**20


def read(path: Path) -> Description:
    if _is_ort_format(path):
        return _asked_of_the_runtime(path)
    model = _parsed(path)
    _check_expansion(model)
    nodes = [*_within(model.graph.node), *(n for f in model.functions for n in _within(f.node))]
    tensors = [*_tensors(model, nodes)]
    for tensor in tensors:
        check_size(f"its weight {tensor.name!r}", tuple(tensor.dims))
    _check_made_tensors(nodes, tensors)
    files = dict.fromkeys(
        _weight_file(path, entry.value)
        for tensor in tensors
        for entry in tensor.external_data
        if entry.key == "location"
    )
    inputs = [*map(_declared, _inputs(model))]
    steers = _steering(model, [each.name for each in inputs])
    return Description(inputs, _precision(nodes, tensors, inputs), tuple(files), steers)


def in_one_file(path: Path) -> bytes:
    """Return the model with its external weights inside, for a device that gets only one file.

    `read` has already checked where the weights lie.
    """
    import onnx

    try:
        return bytes(onnx.load(path, format="protobuf").SerializeToString())
    except (ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path}: {error}. Save it as one file, of under 2 GB.") from None


def kernel_name(event: dict[str, Any]) -> str | None:
    """Return the name of the node that one of the profiler's events times, if it times one.

    Branches and loops do not count, because the operators inside them have events of their own.
    """
    name: str = event["name"]
    if not name.endswith("_kernel_time") or event["args"]["op_name"] in ("If", "Loop", "Scan"):
        return None
    return name.removesuffix("_kernel_time")


def _parsed(path: Path) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise ValueError("it is cut short, nested too deeply, or not ONNX") from None
    if not model.graph.output:
        raise ValueError("it holds no graph")
    return model


def _is_ort_format(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"ORTM"


def _asked_of_the_runtime(path: Path) -> Description:
    """Describe a file in the ORT format, by loading it in the runtime."""
    from lutnas.runtimes.onnx.session import ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    with scratch_folder() as folder:  # The runtime shows its graph only by saving it as ONNX.
        options.optimized_model_filepath = str(folder / "model.onnx")
        try:
            specs = ort.InferenceSession(path, options, ["CPUExecutionProvider"]).get_inputs()
        except Exception as error:  # its errors share no other base
            raise ValueError(error) from None
        steers = _steering(_parsed(folder / "model.onnx"), [spec.name for spec in specs])
    types = {"float": "float32", "double": "float64"}
    inputs = []
    for spec in specs:
        shape = tuple(side or "" for side in spec.shape)
        element = spec.type.removeprefix("tensor(").removesuffix(")")
        inputs.append(Declared(spec.name, shape, types.get(element, element)))
    data = path.read_bytes()
    is_int8 = any(kind.encode() in data for kind in _INTEGER_KERNELS)
    precision = "int8" if is_int8 else _precision([], [], inputs)
    return Description(inputs, precision, steering=steers)


def _inputs(model: ModelProto) -> list[ValueInfoProto]:
    # Older exporters list the weights as inputs too.
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def _declared(value: ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    dtype = _DTYPES.get(tensor.elem_type, "an unusual type")
    shape = tuple(map(_side, tensor.shape.dim))
    return Declared(value.name, shape if tensor.HasField("shape") else None, dtype)


def _side(dimension: Any) -> int | str:
    """Return a dimension's size, or else its name, or "" if the name is not an identifier."""
    if dimension.dim_value > 0:
        return int(dimension.dim_value)
    return str(dimension.dim_param) if dimension.dim_param.isidentifier() else ""


def _subgraphs(node: NodeProto) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from attribute.graphs
        if attribute.HasField("g"):
            yield attribute.g


def _within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield these nodes and those of their subgraphs, at any depth."""
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _within(graph.node)


def _tensors(model: ModelProto, nodes: Sequence[NodeProto]) -> Iterator[TensorProto]:
    """Yield every stored tensor: initializers, attributes, and the parts of sparse tensors."""
    sparse = []
    for graph in [model.graph, *(graph for node in nodes for graph in _subgraphs(node))]:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    defaults = (each for function in model.functions for each in function.attribute_proto)
    for attribute in [*defaults, *(attribute for node in nodes for attribute in node.attribute)]:
        yield from attribute.tensors
        if attribute.HasField("t"):
            yield attribute.t
        sparse += attribute.sparse_tensors
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
    yield from (part for each in sparse for part in (each.values, each.indices))


def _check_expansion(model: ModelProto) -> None:
    """Refuse a model that has too many operators once its functions are inlined.

    Thirty functions that each call the next twice make a billion operators.
    """
    bodies = {(each.domain, each.name, each.overload): each.node for each in model.functions}

    @cache
    def size(function: tuple[str, str, str] | None) -> int:
        nodes = _within(bodies[function] if function else model.graph.node)
        calls = ((node.domain, node.op_type, node.overload) for node in nodes)
        return sum(size(call) if call in bodies else 1 for call in calls)

    try:
        check_count(size(None))
    except RecursionError:
        raise InputError("its functions are nested too deeply. Export it without them.") from None


def _check_made_tensors(nodes: Sequence[NodeProto], tensors: Sequence[TensorProto]) -> None:
    """Refuse an operator that makes a huge tensor: a tiny file can ask for a terabyte."""
    constants = {tensor.name: tensor for tensor in tensors}
    for node in nodes:
        if node.op_type == "Constant" and node.attribute:
            constants[node.output[0]] = node.attribute[0].t
        place = _SIZE_INPUT.get(node.op_type)
        if place is None or place >= len(node.input) or not node.input[place]:
            continue
        if sides := constants.get(node.input[place]):
            shape = sides.int64_data or np.frombuffer(sides.raw_data, "<i8").tolist()
            check_size(f"its tensor {node.output[0]!r}", tuple(shape[:8]))


def _weight_file(model: Path, location: str) -> Path:
    """Return the path of an external weight file, which must exist in the model's folder."""
    file = model.parent / location
    # A hub's cache links both the model and its weights into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    if Path(location).is_absolute() or not any(map(file.resolve().is_relative_to, folders)):
        raise InputError(
            f"it takes weights from {location!r}, which is outside its folder. Save it again, "
            "with its weights beside it."
        )
    if not file.is_file():
        raise InputError(f"its weights are in {location!r}, which is missing. Put that beside it.")
    return file


def _precision(
    nodes: Sequence[NodeProto], tensors: Sequence[TensorProto], inputs: Sequence[Declared]
) -> str:
    kinds = {node.op_type for node in nodes}
    types = {tensor.data_type for tensor in tensors}
    if "MatMulNBits" in kinds or types & {TensorProto.INT4, TensorProto.UINT4}:
        return "int4"
    if any(kind.startswith(tuple(_INTEGER_KERNELS)) for kind in kinds):
        return "int8"
    weights = Counter({"fp32": 0})
    for tensor in (each for each in tensors if each.data_type in _PRECISIONS):
        weights[_PRECISIONS[tensor.data_type]] += math.prod(tensor.dims)
    if any(each.dtype == "float16" for each in inputs):
        weights["fp16"] += 1
    return weights.most_common(1)[0][0]


def _steering(model: ModelProto, inputs: Sequence[str]) -> Steering:
    walk = _Walk(model)
    scope = Scope()
    keys = _defined(inputs, scope)
    walk.nodes(model.graph.node, scope)
    return walk.flow.steering(dict(zip(keys, inputs, strict=True)))


class _Walk:
    def __init__(self, model: ModelProto) -> None:
        self.flow = Dependencies()
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def nodes(self, nodes: Iterable[NodeProto], scope: Scope) -> None:
        nodes = list(nodes)
        for node in nodes:  # Define all outputs first, because a file's nodes may be in any order.
            _defined(node.output, scope)
        for node in nodes:
            self._node(node, scope)

    def _node(self, node: NodeProto, scope: Scope) -> None:
        inputs, outputs = _found(node.input, scope), _found(node.output, scope)
        graphs = [self._graph(each.g, scope) for each in node.attribute if each.HasField("g")]
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function:
            inner = Scope()
            self.flow.passes(_defined(function.input, inner), inputs)
            self.nodes(function.node, inner)
            self.flow.passes(outputs, _found(function.output, inner))
        elif node.op_type == "If":
            self.flow.branches_on(inputs)
            for _, results in graphs:
                self.flow.passes(outputs, results)
        elif node.op_type == "Loop":
            [(arguments, results)] = graphs
            # Its inputs are the most turns, a condition, and the values that are carried round.
            self.flow.loops([*inputs[:2], *results[:1]], inputs[1:], results, arguments[1:])
            self.flow.passes(outputs, results[1:])
        elif node.op_type in _SHAPE_READERS:
            self.flow.measures(outputs, inputs)
        else:
            sizes = [inputs[n] for n in _SIZED_BY.get(node.op_type, ()) if n < len(inputs)]
            self.flow.computes(outputs, inputs, sizes)
            if graphs and node.op_type not in ("Scan", "SequenceMap"):  # such as a beam search
                self.flow.branches_on(inputs)
            for arguments, results in graphs:
                self.flow.computes([*arguments, *outputs], [*inputs, *results])

    def _graph(self, graph: GraphProto, outer: Scope) -> tuple[list[Hashable], list[Hashable]]:
        """Record a subgraph, and return its inputs and its outputs."""
        scope = outer.new_child()
        arguments = _defined((each.name for each in graph.input), scope)
        _defined((each.name for each in graph.initializer), scope)
        self.nodes(graph.node, scope)
        return arguments, _found((each.name for each in graph.output), scope)


def _defined(names: Iterable[str], scope: Scope) -> list[Hashable]:
    """Give each name a new key in the scope, and return the keys."""
    keys: dict[str, Hashable] = {name: object() for name in names if name}
    scope.update(keys)
    return list(keys.values())


def _found(names: Iterable[str], scope: Scope) -> list[Hashable]:
    """Return each name's key. A weight or an omitted argument gets a new, unique key."""
    return [scope.get(name) or object() for name in names]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a folder. If what runs in it fails because the disk is full, say so.

    A runtime gives no such cause: it raises an error of its own, or leaves a file cut short.
    """
    with tempfile.TemporaryDirectory(prefix="lutnas-") as name:
        folder = Path(name)
        try:
            yield folder
        except Exception:
            _check_room(folder)
            raise


def _check_room(folder: Path) -> None:
    """Raise if the folder is full. Appending to each file also finds quotas and size limits."""
    try:
        for path in [*folder.iterdir(), folder / "room"]:
            with path.open("ab") as file:
                file.write(bytes(_TEST_BYTES))
    except OSError as error:
        raise write_failure(folder.parent, error) from error
