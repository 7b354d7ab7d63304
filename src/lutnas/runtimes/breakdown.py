"""Each operator's time, from what a runtime's own profiler wrote.

ONNX Runtime writes JSON. For the others, a worker writes a line for each operator and an empty line
after each call: nanoseconds, whether a delegate ran it (1, 0 or -), subgraph, index and kind.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from statistics import median
from typing import NamedTuple

from lutnas.graph.operator import Layer, Operator
from lutnas.runtimes.litert.reader import subgraphs, with_only_signature
from lutnas.runtimes.model_files import FedFile

_CONTAINERS = ("WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE", "TfLiteXNNPackDelegate")
_SETTLING_CALLS = 2
_XNNPACK_NAMES = {"LOGISTIC": "Sigmoid", "RESHAPE": "Static Reshape", "CONCATENATION": "Copy"}
_XNNPACK_NAMES |= {"QUANTIZE": "Convert", "DEQUANTIZE": "Convert", "PAD": "Constant Pad"}


class OperatorTime(NamedTuple):
    """`is_delegated` is None where there is no delegate to fall off."""

    name: str
    kind: str
    is_delegated: bool | None
    ms: float


Call = Counter[tuple[str, str, bool | None]]  # Nanoseconds by operator, summed over a loop's turns.


def read_breakdown(events: bytes, file: FedFile, has_provider: bool) -> list[OperatorTime]:
    """Return each operator's median time over the calls, in running order."""
    is_onnx = file.runtime.name == "onnxruntime"
    calls = [*(_onnx_calls(events, has_provider) if is_onnx else _line_calls(events, file))]
    times = defaultdict(list)
    for call in calls[_SETTLING_CALLS:] or calls:
        for operator, ns in call.items():
            times[operator].append(ns / 1e6)
    return [OperatorTime(*operator, median(ms)) for operator, ms in times.items()]


def matching_layers(times: Sequence[OperatorTime], layers: Sequence[Layer]) -> list[Layer | None]:
    """Return the traced layer that each timed operator is, or None if there is none.

    XNNPACK tells only its own kernels' names, so those are aligned with the layers by their order.
    """
    named = {layer.operator.name: layer for layer in layers}
    found = [named.get(time.name) for time in times]
    places = [place for place, time in enumerate(times) if time.is_delegated and not found[place]]
    taken = [each for each in layers if each.shape and not each.operator.is_built_in]
    kernels = [_kernel(times[place].kind) for place in places]
    expected = [_expected_kernel(each.operator) for each in taken]
    matcher = SequenceMatcher(a=kernels, b=expected, autojunk=False)
    for _, start, end, first, last in matcher.get_opcodes():
        if end - start == last - first:  # alike, or as many between two that are alike
            for place, layer in zip(places[start:end], taken[first:last], strict=True):
                found[place] = layer
    return found


def _kernel(kind: str) -> str:
    """Return what is left of a name like "Convolution (NHWC, F32) DWConv" to align by."""
    if kind.endswith("DWConv"):
        return "depthwise"
    if kind.endswith("GEMM"):
        return "product"
    return kind.lower()[:3]


def _expected_kernel(op: Operator) -> str:
    if "depthwise" in op.family:
        return "depthwise"
    if op.multiplies:
        return "product"
    return _XNNPACK_NAMES.get(op.kind, op.kind).lower()[:3]


def _onnx_calls(events: bytes, has_provider: bool) -> Iterator[Call]:
    from lutnas.runtimes.onnx.reader import kernel_name

    call = Call()
    for event in json.loads(events):
        name = kernel_name(event)
        if event["name"] == "model_run":
            yield call
            call = Call()
        elif name is not None:
            facts = event["args"]
            is_delegated = facts["provider"] != "CPUExecutionProvider" if has_provider else None
            call[name, facts["op_name"], is_delegated] += 1000 * event["dur"]


def _line_calls(events: bytes, file: FedFile) -> Iterator[Call]:
    names: dict[tuple[str, str], str] = {}
    if file.runtime.name == "litert":
        data = with_only_signature(file.path.read_bytes(), file.description.signature)
        for number, graph in enumerate(subgraphs(data)):
            for place, node in enumerate(graph.nodes):
                if node.outputs:
                    names[str(number), str(place)] = graph.tensors[node.outputs[0]].name
    # Skip the last call: it is cut short if the buffer was full, and empty if it was not.
    for text in events.decode(errors="replace").split("\n\n")[:-1]:
        call = Call()
        places: dict[object, int] = {}
        for line in text.splitlines():
            ns, delegated, subgraph, index, kind = line.split("\t", 4)
            if kind in _CONTAINERS:
                continue
            # An operator of an inner subgraph keeps its number each time that it runs.
            key = len(places) if subgraph == "0" else (subgraph, index, kind)
            place = places.setdefault(key, len(places))
            name = names.get((subgraph, index)) if delegated == "0" else None
            is_delegated = {"1": True, "0": False}.get(delegated)
            call[name or f"#{place}", kind, is_delegated] += int(ns)
        yield call
