"""The operators that ONNX Runtime really runs for a model, after its fusions and changes of layout.

It optimises the model here and runs it once. Its profiler then gives each operator's shapes.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from lutnas.graph import operator
from lutnas.graph.operator import Layer, Operator, Shape, Window
from lutnas.runtimes.description import Feed
from lutnas.runtimes.onnx.reader import kernel_name, scratch_folder
from lutnas.runtimes.onnx.schema import GraphProto, ModelProto, NodeProto
from lutnas.runtimes.onnx.session import ort

_BLOCKED = "com.microsoft.nchwc"
_DTYPES = {"float": "float32", "double": "float64"}
# Convolutions and products, each with the index of its second operand.
_CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "NhwcFusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
_PRODUCTS = {
    **dict.fromkeys(["MatMul", "FusedMatMul", "Gemm", "FusedGemm", "MatMulInteger"], 1),
    "DynamicQuantizeMatMul": 1,
    "MatMulIntegerToFloat": 1,
    "QLinearMatMul": 3,
    "QGemm": 3,
}
_BINARY = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Sum"], "arithmetic"),
    "Div": "division",
    "Min": "extreme",
    "Max": "extreme",
    "Pow": "power",
    "PRelu": "PReLU",
}
_COPIES = {"Concat": "concatenation", "Slice": "slice", "Split": "split", "Pad": "padding"}
_COPIES |= {"Gather": "gather", "Expand": "expansion", "Tile": "expansion"}
_REDUCTIONS = {
    "ReduceMean": "sum",
    "ReduceSum": "sum",
    "ReduceMax": "maximum",
    "ReduceMin": "maximum",
    "ArgMax": "argmax",
    "ArgMin": "argmax",
}
_ALIKE = {
    **dict.fromkeys(
        ["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"], "reshape"
    ),
    "Abs": "Neg",
    "Ceil": "Floor",
    "Cos": "Sin",
    "BiasGelu": "Gelu",
    "LogSoftmax": "Softmax",
    "SkipLayerNormalization": "LayerNormalization",
    "SpaceToDepth": "DepthToSpace",
}


class Ran(NamedTuple):
    """A node, with the shapes and types that the profiler saw when it ran."""

    node: NodeProto
    inputs: list[Shape]
    dtypes: list[str]
    is_constant: list[bool]
    outputs: list[Shape]
    result_dtype: str

    def attribute(self, name: str, default: Any = None) -> Any:
        for each in self.node.attribute:
            if each.name == name:
                return list(each.ints) or each.s.decode() or each.i
        return default


def trace(model: bytes | Path, feeds: Sequence[Feed], is_blocked: bool) -> list[Layer]:
    """Run the model once, and return the operators that ran.

    `is_blocked` is whether the device keeps channels in blocks, as x86 processors do.
    """
    with scratch_folder() as folder:
        nodes, output_shapes = run_optimised(model, feeds, is_blocked, folder / "model.onnx")
    call = operator.call([feed.shape for feed in feeds], output_shapes)
    return [Layer(call), *(Layer(described(ran), ran.outputs[0]) for ran in nodes)]


def run_optimised(
    model: bytes | Path, feeds: Sequence[Feed], is_blocked: bool, path: Path
) -> tuple[list[Ran], list[Shape]]:
    """Save the optimised model at `path`, and return the nodes that ran and the outputs' shapes."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_profiling = True
    options.profile_file_prefix = str(path.with_name("profile"))
    options.optimized_model_filepath = str(path)
    setting = options.add_session_config_entry
    setting("session.optimized_model_external_initializers_file_name", "weights")
    setting("session.disable_prepacking", "1")  # or the weights' shapes would be missing
    skipped = set() if is_blocked else {"NchwcTransformer"}
    providers = ["CPUExecutionProvider"]
    session = ort.InferenceSession(model, options, providers, disabled_optimizers=skipped)
    results = session.run(None, {feed.name: feed.array() for feed in feeds})
    events = json.loads(Path(session.end_profiling()).read_bytes())
    graph = ModelProto.FromString(path.read_bytes()).graph
    return list(_matched(events, graph)), [getattr(each, "shape", ()) for each in results]


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """Yield the graph, and those of its branches and loops."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from graphs_in(attribute.g)


def _matched(events: list[dict[str, Any]], graph: GraphProto) -> Iterator[Ran]:
    """Match each of the profiler's events to its node.

    The profiler makes up a name for a node that has none, so such nodes are matched by order.
    """
    constants = {tensor.name for each in graphs_in(graph) for tensor in each.initializer}
    named = {}
    unnamed = defaultdict(list)
    for node in (node for each in graphs_in(graph) for node in each.node):
        if node.name:
            named[node.name] = node
        else:
            unnamed[node.op_type].append(node)
    for event in events:
        name = kernel_name(event)
        if name is None:
            continue
        facts = event["args"]
        if name not in named:
            waiting = unnamed[facts["op_name"]]
            named[name] = waiting.pop(0) if waiting else NodeProto()
        node = named[name]
        node.name = name
        node.op_type = facts["op_name"]
        dtypes, inputs = _types_and_shapes(facts["input_type_shape"])
        result_dtypes, outputs = _types_and_shapes(facts["output_type_shape"])
        is_constant = [each in constants for each in node.input if each] + [False] * len(inputs)
        yield Ran(node, inputs, dtypes, is_constant, outputs, result_dtypes[0])


def _types_and_shapes(tensors: list[dict[str, list[int]]]) -> tuple[list[str], list[Shape]]:
    """Read the profiler's list of tensors. An empty list counts as one int64 scalar."""
    dtypes = [_DTYPES.get(dtype, dtype) for each in tensors for dtype in each]
    shapes = [tuple(shape) for each in tensors for shape in each.values()]
    return dtypes or ["int64"], shapes or [()]


def described(ran: Ran) -> Operator:
    kind = ran.node.op_type
    dtype = ran.dtypes[0]
    moving = [s for s, is_fixed in zip(ran.inputs, ran.is_constant, strict=False) if not is_fixed]
    base = operator.plain(kind, dtype, moving, ran.outputs)._replace(name=ran.node.name)
    if operator.is_bookkeeping(ran.result_dtype, ran.outputs) and not kind.startswith("Arg"):
        return base._replace(family="bookkeeping", read=0)
    if not base.written:
        return base._replace(family="bookkeeping")
    found = _convolution(ran, base) if kind in _CONVOLUTIONS else _other(ran, base)
    if found.family in ("reshape", "Cast"):
        return found
    layout = "blocked" if ran.node.domain == _BLOCKED else ""
    return found.of(dtype.removeprefix("u"), layout)


def _image_shapes(ran: Ran) -> tuple[Shape, Shape]:
    """Return the shapes of the first input and output, channels first."""
    is_last = ran.attribute("channels_last") or ran.node.op_type.startswith("Nhwc")
    source, result = (
        (shape[0], shape[-1], *shape[1:-1]) if is_last else shape
        for shape in (ran.inputs[0], ran.outputs[0])
    )
    return source, result


def _window(ran: Ran, kernel: Sequence[int]) -> Window:
    stride = max(ran.attribute("strides", [1]))
    dilation = max(ran.attribute("dilations", [1]))
    return Window(tuple(kernel), stride, dilation)


def _convolution(ran: Ran, base: Operator) -> Operator:
    place = _CONVOLUTIONS[base.kind]
    window = _window(ran, ran.inputs[place][2:])
    found = operator.convolution(base, *_image_shapes(ran), window, ran.attribute("group", 1))
    found = found._replace(fused=ran.attribute("activation", ""))
    if base.kind == "QLinearConv":
        return found.of("unsigned" if ran.dtypes[place] == "uint8" else "")
    return found.of("dynamic" if base.kind == "ConvInteger" else "")


def _takes_one_at_a_time(operands: Sequence[Shape], result: Shape) -> bool:
    """Return whether a broadcast has runs of one value, which makes it some 50 times slower.

    The runtime looks for a run only in as many last axes as its smaller operand has, or in one.
    """
    axes = max(min(map(len, operands)), 1)
    is_broadcast = len(set(operands)) > 1
    return is_broadcast and prod(result[-axes:]) == 1 < prod(result)


def _other(ran: Ran, base: Operator) -> Operator:
    """Give a family to any operator but a plain or grouped convolution."""
    kind = base.kind
    source, result = ran.inputs[0], ran.outputs[0]
    bare = kind.removeprefix("QLinear").removeprefix("Nhwc")
    if kind in _PRODUCTS:
        depth = source[-2 if ran.attribute("transA") else -1]
        is_fixed = ran.is_constant[_PRODUCTS[kind]] and len(ran.inputs[_PRODUCTS[kind]]) == 2
        found = operator.product(base, result, depth, is_fixed)
        return found.of("dynamic" if kind.startswith("Dynamic") else "")
    if kind == "ConvTranspose":
        window = _window(ran, ran.inputs[1][2:])
        return operator.deconvolution(base, source, result, window, ran.attribute("group", 1))
    if bare in ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"):
        source, result = _image_shapes(ran)
        window = _window(ran, ran.attribute("kernel_shape", source[2:]))
        is_global = window.kernel == source[2:] and prod(result[2:]) == 1
        family = "global pool" if is_global else bare
        return operator.pooling(base, family, source, result, window)
    if bare in _BINARY:
        operands = ran.inputs
        if kind != bare:  # In a quantised one, a scale and a zero point follow each operand.
            operands = [ran.inputs[0], ran.inputs[3]]
        if _takes_one_at_a_time(operands, result):
            return base._replace(family=f"{_BINARY[bare]}, broadcast", run=1)
        return operator.binary(base, _BINARY[bare], operands, result)
    if bare in _COPIES:
        largest = max(ran.inputs, key=prod) if bare == "Concat" else source
        return operator.movement(base, _COPIES[bare], largest, result)
    if bare in _REDUCTIONS:
        return operator.reduction(base, _REDUCTIONS[bare], source, result)
    if kind == "Transpose":
        return operator.transposition(base, source, ran.attribute("perm", range(len(source))[::-1]))
    if kind in ("Resize", "Upsample"):
        layout = ", channels last" if source[1:2] != result[1:2] else ""
        return base._replace(family=f"{ran.attribute('mode', 'nearest')} resize{layout}")
    family = _ALIKE.get(bare, bare)
    if family == "Softmax":
        axis = ran.attribute("axis", -1) % len(source)
        if axis < len(source) - 1:
            if prod(source[axis + 1 :]) != 1:
                family += ", across rows"
            return base._replace(family=family, run=source[axis])
    if kind in ("BatchNormalization", "InstanceNormalization", "ReorderInput", "ReorderOutput"):
        layout = ", channels last" if ran.attribute("channels_last") else ""
        return base._replace(family=kind + layout, run=prod(source[2:]))
    if kind != bare and family != "Softmax":
        family = "table lookup"
    return base._replace(family=family)
