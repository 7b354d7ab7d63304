"""Reading anyone's .tflite file: its subgraphs, its signatures, and the inputs that steer it."""

import math
import struct
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lutnas.errors import InputError
from lutnas.runtimes.description import (
    Declared,
    Dependencies,
    Description,
    Steering,
    check_count,
    check_size,
)
from lutnas.runtimes.flat_table import FlatTable
from lutnas.runtimes.litert.flatbuffer import TENSOR_TYPES

_PRECISIONS = {"float16": "fp16", "int8": "int8", "uint8": "int8", "int4": "int4"}
_DTYPES = {number: name for name, number in TENSOR_TYPES.items()}
DEFAULT_SIGNATURE = "serving_default"
_SUBGRAPHS, _SIGNATURES = 2, 7  # slots of the model
_KEY, _SUBGRAPH = 2, 4  # slots of a signature
# Operators, by their codes in the schema.
_BRANCHES = (118, 209)  # IF, STABLEHLO_CASE
_LOOPS = (119, 200)  # WHILE, STABLEHLO_WHILE
_SHAPE_READERS = (77, 110)  # SHAPE, RANK
_READ_VARIABLE = 143
_ASSIGN_VARIABLE = 144
_COMPOSITE = 206
_CASE = 209
# The places of the inputs whose values set an output's size.
_SIZED_BY: dict[int | str, tuple[int, ...]] = {
    23: (1,),  # RESIZE_BILINEAR
    34: (1,),  # PAD
    45: (1, 2, 3),  # STRIDED_SLICE
    48: (1,),  # TOPK_V2
    60: (1,),  # PADV2
    65: (2,),  # SLICE
    69: (1,),  # TILE
    94: (0,),  # FILL
    96: (0, 1, 2),  # RANGE
    97: (1,),  # RESIZE_NEAREST_NEIGHBOR
    102: (1,),  # SPLIT_V
    103: (0,),  # UNIQUE
    109: (0,),  # WHERE
    120: (0, 1, 2, 3, 4),  # NON_MAX_SUPPRESSION_V4
    121: (0, 1, 2, 3, 4),  # NON_MAX_SUPPRESSION_V5
    130: (1,),  # BROADCAST_TO
    "TFLite_Detection_PostProcess": (0, 1),
}
_VARIABLES = ["variables"]  # One tensor stands for all of a model's variables.


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # -1 where it is open
    dtype: str
    is_constant: bool
    values: tuple[int, ...] = ()  # of a few constant integers


class Node(NamedTuple):
    inputs: tuple[int, ...]  # -1 for one that is left out
    outputs: tuple[int, ...]
    options: FlatTable | None
    code: int | str  # a custom operator's is its name


class Subgraph(NamedTuple):
    tensors: list[Tensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    nodes: list[Node]


def read(path: Path, signature: str | None = None) -> Description:
    data = path.read_bytes()
    if data[4:8] != b"TFL3":
        raise InputError("it is not a LiteRT model. Check the path, and --runtime.")
    check_count(FlatTable(data).length(_SIGNATURES))
    signature = _chosen_signature(data, signature)
    graphs = subgraphs(with_only_signature(data, signature))
    inputs = [
        Declared(name, tuple(side if side >= 0 else "" for side in sides or shape), dtype)
        for name, shape, sides, dtype, *_ in (graphs[0].tensors[n] for n in graphs[0].inputs)
    ]
    weights = Counter({"fp32": 0})
    for tensor in (tensor for graph in graphs for tensor in graph.tensors):
        check_size(f"its tensor {tensor.name!r}", tensor.shape)
        if tensor.is_constant and tensor.dtype not in ("int32", "int64"):
            weights[_PRECISIONS.get(tensor.dtype, "fp32")] += math.prod(tensor.shape)
    if not weights.total():
        weights.update(_PRECISIONS.get(each.dtype, "fp32") for each in inputs)
    precision = weights.most_common(1)[0][0]
    return Description(inputs, precision, steering=_steering(graphs), signature=signature)


def subgraphs(data: bytes) -> list[Subgraph]:
    model = FlatTable(data)
    check_count(model.length(2))
    graphs = model.children(2)
    check_count(sum(max(graph.length(3), graph.length(0) // 8) for graph in graphs))
    # A file of over 2 GB keeps its buffers after the tables, and gives their sizes.
    buffers = model.children(4)
    is_filled = [bool(each.length(0) or each.number(2, "Q")) for each in buffers]

    def tensor(table: FlatTable) -> Tensor:
        dtype = _DTYPES.get(table.number(1, "b"), "an unusual type")
        is_constant = bool(is_filled) and is_filled[table.number(2, "I")]
        found = Tensor(table.text(3), table.numbers(0), table.numbers(7), dtype, is_constant)
        if is_constant and dtype == "int32" and math.prod(found.shape) <= 8:
            values = np.frombuffer(buffers[table.number(2, "I")].contents(0), "<i4")
            return found._replace(values=tuple(values.tolist()))
        return found

    # A code has two fields, since the older one ends at 127.
    check_count(model.length(1))
    codes = [e.text(1) or max(e.number(0, "b"), e.number(3, "i")) for e in model.children(1)]

    def node(table: FlatTable) -> Node:
        options = table.child(4) or table.child(12)  # newer operators have the second
        return Node(table.numbers(1), table.numbers(2), options, codes[table.number(0, "I")])

    return [
        Subgraph(
            [*map(tensor, graph.children(0))],
            graph.numbers(1),
            graph.numbers(2),
            [*map(node, graph.children(3))],
        )
        for graph in graphs
    ]


def _chosen_signature(data: bytes, wanted: str | None) -> str | None:
    """Return the wanted signature, or else the default or the only one. None if it has none."""
    names = _signature_names(data)
    listing = ", ".join(map(repr, names))
    if wanted is not None and wanted not in names:
        fix = f"Give --signature as one of {listing}" if names else "Leave out --signature"
        raise InputError(f"it has no signature {wanted!r}. {fix}.")
    if wanted is not None:
        return wanted
    if DEFAULT_SIGNATURE in names:
        return DEFAULT_SIGNATURE
    if len(names) > 1:
        raise InputError(
            f"it has the signatures {listing}, and none is the default. "
            "Choose one with --signature."
        )
    return names[0] if names else None


def with_only_signature(data: bytes, name: str | None) -> bytes:
    """Return the file with only this signature, and its subgraph first. No weight is moved.

    The interpreter and its profiler both run a file's first subgraph.
    """
    if name is None:
        return data
    place = _signature_names(data).index(name)
    signatures = FlatTable(data).children(_SIGNATURES)
    subgraph = signatures[place].number(_SUBGRAPH, "I")
    if len(signatures) == 1 and subgraph == 0:
        return data
    if subgraph >= FlatTable(data).length(_SUBGRAPHS):
        raise ValueError(f"its signature {name!r} has no graph")
    copy = bytearray(data)
    model = FlatTable(copy)
    _swap_with_first(copy, model.vector(_SUBGRAPHS)[0], subgraph)
    start, _ = model.vector(_SIGNATURES)
    _swap_with_first(copy, start, place)
    struct.pack_into("<I", copy, start - 4, 1)  # a vector's length lies before it
    if subgraph:  # a field that is 0 is not stored
        struct.pack_into("<I", copy, signatures[place].place(_SUBGRAPH), 0)
    return bytes(copy)


def _signature_names(data: bytes) -> list[str]:
    return [each.text(_KEY) for each in FlatTable(data).children(_SIGNATURES)]


def _swap_with_first(data: bytearray, start: int, place: int) -> None:
    """Swap a vector's table at `place` with its first.

    Each entry of the vector is the distance from itself to its table.
    """
    gap = 4 * place
    [to_first] = struct.unpack_from("<I", data, start)
    [to_other] = struct.unpack_from("<I", data, start + gap)
    struct.pack_into("<I", data, start, to_other + gap)
    struct.pack_into("<I", data, start + gap, to_first - gap)


def _steering(graphs: Sequence[Subgraph]) -> Steering:
    """Return the inputs that steer the first subgraph, or any that it calls."""
    flow = Dependencies()
    waiting = [0]
    seen = set()
    while waiting:
        number = waiting.pop()
        if number not in seen:
            seen.add(number)
            for node in graphs[number].nodes:
                _record(flow, graphs, number, node)
                waiting += _called(node)
    return flow.steering({(0, x): graphs[0].tensors[x].name for x in graphs[0].inputs})


def _record(flow: Dependencies, graphs: Sequence[Subgraph], number: int, node: Node) -> None:
    inputs, outputs = _keys(number, node.inputs), _keys(number, node.outputs)
    called = [(_keys(n, graphs[n].inputs), _keys(n, graphs[n].outputs)) for n in _called(node)]
    if node.code in _LOOPS:
        (tested, condition), (arguments, results) = called
        flow.loops(condition, inputs, results, tested, arguments, outputs)
    elif called:
        if node.code in _BRANCHES:
            flow.branches_on(inputs[:1])
            inputs = inputs[1:]
        for arguments, results in called:
            flow.passes(arguments, inputs)
            flow.passes(outputs, results)
    elif node.code in _SHAPE_READERS:
        flow.measures(outputs, inputs)
    elif node.code == _ASSIGN_VARIABLE:
        flow.computes(_VARIABLES, inputs)
    elif node.code == _READ_VARIABLE:
        flow.computes(outputs, _VARIABLES)
    else:
        sizes = [inputs[n] for n in _SIZED_BY.get(node.code, ()) if n < len(inputs)]
        flow.computes(outputs, inputs, sizes)


def _called(node: Node) -> Sequence[int]:
    """Return the numbers of the subgraphs that an operator runs."""
    if not node.options:
        return ()
    if node.code == _CASE:
        return node.options.numbers(0)
    if node.code == _COMPOSITE:
        return (node.options.number(1, "i"),)
    if node.code in (*_BRANCHES, *_LOOPS):
        return node.options.number(0, "i"), node.options.number(1, "i")
    return ()


def _keys(subgraph: int, tensors: Sequence[int]) -> list[Hashable]:
    return [(subgraph, x) for x in tensors]
