"""Reading anyone's .pte file: its inputs, its precision, and the inputs that steer it."""

import re
from collections.abc import Sequence
from pathlib import Path

from lutnas.errors import InputError
from lutnas.runtimes.description import Declared, Dependencies, Description, Steering
from lutnas.runtimes.flat_table import FlatTable

_DTYPES = ["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
_TENSOR, _BOOL = 5, 11
_XNN_QUANTISED, _XNN_HALF = 2, 2
_KERNEL, _DELEGATE, _MOVE, _JUMP = 1, 2, 3, 4  # kinds of instruction
_TENSOR_LISTS = (10, 11)  # kinds of value


def read(path: Path) -> Description:
    data = path.read_bytes()
    if data[4:6] != b"ET":
        raise InputError("it is not an ExecuTorch model. Check the path, and --runtime.")
    plans = [plan for plan in FlatTable(data).children(1) if plan.text(0) == "forward"]
    if not plans:
        raise InputError("it has no method called forward. Export the one to time by that name.")
    values = plans[0].children(2)
    inputs: list[Declared] = []
    dtypes = dict(enumerate(_DTYPES)) | {_BOOL: "bool"}
    for index in plans[0].numbers(3):
        value = values[index]
        name = f"input{len(inputs)}"
        tensor = value.child(1)
        if value.number(0, "B") != _TENSOR or not tensor:
            raise InputError(f"its {name} is not a tensor. Export it with tensors alone.")
        dtype = dtypes.get(tensor.number(0, "b"), "an unusual type")
        inputs.append(Declared(name, tensor.numbers(2), dtype))
    steers = _steering(plans[0], [each.name for each in inputs])
    return Description(inputs, _precision(data, inputs), steering=steers)


def _precision(data: bytes, inputs: list[Declared]) -> str:
    """Return the precision of XNNPACK's parts, which are flatbuffers that hold the weights."""
    starts = (match.start() - 4 for match in re.finditer(b"XN0[01]", data))
    parts = [FlatTable(data, at) for at in starts if b"XH00" in data[max(at - 64, 0) : at]]
    values = [value for part in parts for value in part.children(2)]
    if any(value.number(0, "B") == _XNN_QUANTISED for value in values):
        return "int8"
    tensors = [value.child(1) for value in values]
    types = {tensor.number(0, "h") for tensor in tensors if tensor}
    return "fp16" if _XNN_HALF in types or any(e.dtype == "float16" for e in inputs) else "fp32"


def _steering(plan: FlatTable, names: Sequence[str]) -> Steering:
    """Return the inputs that steer a plan. A tensor's key is its index in the plan's values."""
    flow = Dependencies()
    values = plan.children(2)
    operators = plan.children(6)
    known = set(plan.numbers(3))

    def unpacked(places: Sequence[int]) -> list[int]:
        tensors: list[int] = []
        for place in places:
            items = values[place].child(1)
            is_list = values[place].number(0, "B") in _TENSOR_LISTS
            tensors += items.numbers(0) if items and is_list else [place]
        return tensors

    for instruction in (each for chain in plan.children(5) for each in chain.children(2)):
        kind = instruction.number(0, "B")
        call = instruction.child(1)
        if not call:
            continue
        if kind == _JUMP:
            flow.branches_on([call.number(0, "i")])
        elif kind == _MOVE:
            flow.passes([call.number(1, "i")], [call.number(0, "i")])
            known.add(call.number(1, "i"))
        elif kind == _KERNEL:
            inputs, outputs = unpacked(call.numbers(1)[:-1]), unpacked(call.numbers(1)[-1:])
            if "sym_size" in operators[call.number(0, "i")].text(0):
                flow.measures(outputs, inputs)
            else:
                flow.computes(outputs, inputs)
            known.update(outputs)
        elif kind == _DELEGATE:  # A delegate's call does not say where its inputs end.
            arguments = call.numbers(1)
            flow.computes([each for each in arguments if each not in known], arguments)
            known.update(arguments)
    return flow.steering(dict(zip(plan.numbers(3), names, strict=True)))
