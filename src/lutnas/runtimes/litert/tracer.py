"""The operators that LiteRT really runs for a model: which XNNPACK takes, and which it fuses."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from lutnas.graph import operator
from lutnas.graph.operator import Layer, Operator, Shape, Window
from lutnas.runtimes.description import Feed
from lutnas.runtimes.litert.reader import Node, Tensor, subgraphs

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = {"MAX_POOL_2D": "MaxPool", "AVERAGE_POOL_2D": "AveragePool"}
_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
_BINARY = {
    **dict.fromkeys(["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"], "arithmetic"),
    "DIV": "division",
    "MINIMUM": "extreme",
    "MAXIMUM": "extreme",
    "POW": "power",
    "PRELU": "PReLU",
}
_COPIES = {
    "CONCATENATION": "concatenation",
    "PAD": "padding",
    "PADV2": "padding",
    "GATHER": "gather",
    **dict.fromkeys(["SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V"], "slice"),
    "TILE": "expansion",
}
_REDUCTIONS = {"MEAN": "sum", "SUM": "sum", "REDUCE_MAX": "maximum", "REDUCE_MIN": "maximum"}
_REDUCTIONS |= {"ARG_MAX": "argmax", "ARG_MIN": "argmax"}
_ALIKE = {
    **dict.fromkeys([*_CLAMPS, "NEG", "ABS", "SQUARE"], "clamp"),
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS"], "reshape"),
    "CEIL": "FLOOR",
    "ROUND": "FLOOR",
    "COS": "SIN",
    "SPACE_TO_DEPTH": "DEPTH_TO_SPACE",
}


def trace(model: bytes | Path, feeds: Sequence[Feed], is_blocked: bool) -> list[Layer]:
    """Return the operators that run. Only the main graph is seen, so a loop is one operator."""
    overheads, by_node = traced_nodes(
        model.read_bytes() if isinstance(model, Path) else model, feeds
    )
    return [*map(Layer, overheads), *by_node.values()]


def traced_nodes(data: bytes, feeds: Sequence[Feed]) -> tuple[list[Operator], dict[int, Layer]]:
    """Return the overheads of a call, and each node that is not fused away, by its place."""
    graph = subgraphs(data)[0]
    interpreter = prepared(data, feeds, OpResolverType.AUTO)
    details = interpreter._get_ops_details()  # No public method gives these.
    tensors = graph.tensors
    is_resized = [tensors[x].shape for x in graph.inputs] != [feed.shape for feed in feeds]
    if is_resized or any(feed.values for feed in feeds):  # values may set sizes too
        tensors = _resized(data, feeds, tensors)
    makers = {x: place for place, node in enumerate(graph.nodes) for x in node.outputs}
    delegated = _delegated(details[len(graph.nodes) :], graph.nodes, makers)
    kinds = [each["op_name"] for each in details[: len(graph.nodes)]]
    readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])
    found: dict[int, Operator] = {}
    for place, (kind, node) in enumerate(zip(kinds, graph.nodes, strict=True)):
        if kind in ("DEQUANTIZE", "DENSIFY") and tensors[node.inputs[0]].is_constant:
            tensors[node.outputs[0]] = tensors[node.outputs[0]]._replace(is_constant=True)
            continue
        before = makers.get(node.inputs[0], -1) if node.inputs else -1
        if {before, place} <= delegated and before in found and readers[node.inputs[0]] == 1:
            if kind in _CLAMPS and (found[before].macs or found[before].weights):
                continue
            if kind in _CONVOLUTIONS and kinds[before] == "PAD":
                unpadded = tensors[graph.nodes[before].inputs[0]].shape
                padded = tensors[node.inputs[0]].shape
                if unpadded[-1] == padded[-1]:
                    del found[before]
        found[place] = _described(kind, node, tensors, place in delegated)
    input_shapes = [tensors[x].shape for x in graph.inputs]
    output_shapes = [tensors[x].shape for x in graph.outputs]
    parts = len(details) - len(graph.nodes)
    handover = Operator("DELEGATE", "handover to XNNPACK", 4, 0, 0)
    layers = {}
    for place, op in found.items():
        outputs = graph.nodes[place].outputs
        layers[place] = Layer(op, tensors[outputs[0]].shape if outputs else ())
    return [operator.call(input_shapes, output_shapes), *[handover] * parts], layers


def prepared(data: bytes, feeds: Sequence[Feed], resolver: Any) -> Any:
    interpreter = Interpreter(
        model_content=data, num_threads=1, experimental_op_resolver_type=resolver
    )
    for spec, feed in zip(interpreter.get_input_details(), feeds, strict=True):
        if tuple(spec["shape"]) != feed.shape:
            interpreter.resize_tensor_input(spec["index"], feed.shape)
    interpreter.allocate_tensors()
    return interpreter


def _resized(data: bytes, feeds: Sequence[Feed], tensors: list[Tensor]) -> list[Tensor]:
    """Return the tensors with the shapes that they take on these feeds.

    The model runs without XNNPACK, which does not reveal the shapes of its own tensors.
    """
    interpreter = prepared(data, feeds, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    for spec, feed in zip(interpreter.get_input_details(), feeds, strict=True):
        interpreter.set_tensor(spec["index"], feed.array())
    interpreter.invoke()
    shapes = {
        each["index"]: tuple(each["shape"].tolist()) for each in interpreter.get_tensor_details()
    }
    return [each._replace(shape=shapes.get(x, each.shape)) for x, each in enumerate(tensors)]


def _delegated(parts: Sequence[Any], nodes: Sequence[Node], makers: dict[int, int]) -> set[int]:
    """Return the nodes that XNNPACK took: all those between each part's inputs and outputs."""
    taken: set[int] = set()
    for part in parts:
        stack = part["outputs"].tolist()
        ends = set(part["inputs"].tolist())
        while stack:
            x = stack.pop()
            if x not in ends and x in makers and makers[x] not in taken:
                taken.add(makers[x])
                stack += nodes[makers[x]].inputs
    return taken


def _described(kind: str, node: Node, tensors: list[Tensor], is_delegated: bool) -> Operator:
    inputs = [tensors[x] for x in node.inputs if x >= 0]
    outputs = [tensors[x] for x in node.outputs if x >= 0]
    moving = [each for each in inputs if not each.is_constant]
    results = [each.shape for each in outputs]
    fallback = (moving or inputs or outputs)[0]
    first = next((each for each in moving if each.dtype != "int32"), fallback)
    base = operator.plain(kind, first.dtype, [each.shape for each in moving], results)
    place = "" if is_delegated else operator.BUILT_IN
    if not outputs or not base.written:
        return base._replace(family=kind).of(place)
    base = base._replace(name=outputs[0].name)
    is_arithmetic = kind not in ("WHILE", "IF", "ARG_MAX") and kind.isupper()
    if is_arithmetic and operator.is_bookkeeping(outputs[0].dtype, results):
        return base._replace(family="bookkeeping", read=0).of(place)
    found = _with_family(base, node, inputs, first.shape, results[0])
    is_dynamic = found.weights and first.dtype == "float32" and inputs[1].dtype.endswith("int8")
    # Only the kernels that multiply differ much between the two types of 8 bits.
    dtype = first.dtype if found.weights else first.dtype.removeprefix("u")
    return found.of(place, dtype, "dynamic" if is_dynamic else "")


def _with_family(
    base: Operator, node: Node, inputs: list[Tensor], source: Shape, result: Shape
) -> Operator:
    kind = base.kind

    def option(slot: int, code: str = "i") -> int:
        """Return an option. One of 32 bits is a size, stride or dilation, so it is at least 1."""
        value = node.options.number(slot, code) if node.options else 0
        return max(value, 1 if code == "i" else 0)

    if kind in (*_CONVOLUTIONS, *_POOLS, "TRANSPOSE_CONV", "Convolution2DTransposeBias"):
        source, result = ((shape[0], shape[3], *shape[1:3]) for shape in (source, result))
        if kind in _POOLS:
            window = Window((option(4), option(3)), option(1))
            return operator.pooling(base, _POOLS[kind], source, result, window)
        filters = inputs[1].shape
        is_depthwise = kind == "DEPTHWISE_CONV_2D"
        if kind not in _CONVOLUTIONS:
            window = Window(filters[1:3], max(round(result[-1] / source[-1]), 1))
            return operator.deconvolution(base, source, result, window)
        window = Window(filters[1:3], option(1), option(5 if is_depthwise else 4))
        groups = source[1] if is_depthwise else source[1] // filters[3]
        return operator.convolution(base, source, result, window, groups)
    if kind == "FULLY_CONNECTED":
        return operator.product(base, result, inputs[1].shape[-1], inputs[1].is_constant)
    if kind == "BATCH_MATMUL":
        return operator.product(base, result, source[-2 if option(0, "B") else -1], False)
    if kind in _BINARY:
        found = operator.binary(base, _BINARY[kind], [each.shape for each in inputs], result)
        return found._replace(fused="clamp" if option(0, "b") else "")
    if kind in _COPIES:
        largest = max((e.shape for e in inputs), key=prod) if kind == "CONCATENATION" else source
        return operator.movement(base, _COPIES[kind], largest, result)
    if kind in _REDUCTIONS:
        return operator.reduction(base, _REDUCTIONS[kind], source, result)
    if kind == "TRANSPOSE":
        return operator.transposition(base, source, inputs[1].values or range(len(source))[::-1])
    if isinstance(node.code, str):
        return base._replace(family=kind).of(operator.CUSTOM)
    run = prod(source[-1:]) if kind.startswith("RESIZE") else base.run
    return base._replace(family=_ALIKE.get(kind, kind), run=run)
