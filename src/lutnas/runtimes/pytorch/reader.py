"""Reading TorchScript and exported programs: inputs, precision, and the inputs that steer them."""

import ast
import json
import pickletools
import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

from lutnas.errors import InputError
from lutnas.runtimes.description import Declared, Dependencies, Description, Steering, check_count

EXTRA_FILE = "input.json"  # TorchScript records no shape, so our files carry theirs in this part.
_MOST_BYTES = 2**27  # The limit for a part of the archive that describes the model.
_DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64"], start=1)),
    6: "float16",
    7: "float32",
    8: "float64",
    12: "bool",
    13: "bfloat16",
}
_WEIGHTS_ONLY = (
    "it holds weights and no graph, as a state_dict or a checkpoint does. Load them into your "
    "model, and export that:\n  torch.export.save(torch.export.export(model.eval(), (example,)), "
    "'model.pt2')"
)
# Operators that turn a tensor's values into plain numbers. Others tell only of its shape or type.
_VALUE_READERS = {
    *("Bool", "Int", "Float", "IntImplicit", "FloatImplicit", "ScalarImplicit"),
    *("item", "tolist", "equal", "allclose", "is_nonzero"),
}
_SIZED_BY_VALUES = {
    *("nonzero", "nonzero_numpy", "argwhere", "masked_select", "_unique2", "unique_consecutive"),
    *("nms", "arange", "_pack_padded_sequence"),
}
# This finds either kind of operator in TorchScript's source.
_SIGNS = re.compile(
    r"\b(bool|int|float)\(|annotate\((int|float|number)|\.(item|tolist|equal|allclose|is_nonzero"
    rf"|{'|'.join(sorted(_SIZED_BY_VALUES))})\("
)


def read(path: Path) -> Description:
    with path.open("rb") as file:
        start = file.read(16)
    if start[:1] == b"\x80" or start[8:10] == b'{"':  # a plain pickle, or safetensors
        raise InputError(_WEIGHTS_ONLY)
    if not is_zipfile(path):
        raise ValueError("no whole archive")
    with ZipFile(path) as archive:
        names = {name.partition("/")[2] or name: name for name in archive.namelist()}

        def part(name: str) -> bytes:
            if archive.getinfo(names[name]).file_size > _MOST_BYTES:
                raise InputError(
                    f"its {name} is over {_MOST_BYTES // 2**20} MB. Time a part of it."
                )
            return archive.read(names[name])

        if "models/model.json" in names:
            return _exported(json.loads(part("models/model.json"))["graph_module"])
        if "serialized_exported_program.json" in names:
            raise InputError("an older PyTorch exported it. Export it again with this one.")
        if not any(name.startswith("code/") for name in names) and "bytecode.pkl" not in names:
            raise InputError(_WEIGHTS_ONLY if "data.pkl" in names else "it is not a PyTorch model.")
        steps = pickletools.genops(part("data.pkl"))
        classes = [str(name) for step, name, _ in steps if step.name == "GLOBAL"]
        is_half = "torch HalfStorage" in classes and "torch FloatStorage" not in classes
        is_int8 = any("quantized" in name or "QInt8" in name for name in classes)
        if is_int8:
            precision = "int8"
        elif "torch HalfStorage" in classes:
            precision = "fp16"
        else:
            precision = "fp32"
        ours = f"extra/{EXTRA_FILE}"
        if ours in names:
            shape = tuple(map(int, json.loads(part(ours))))
            return Description([Declared("input", shape, "float32")], precision)
        module, _, root = classes[0].partition(" ")
        source = f"code/{module.replace('.', '/')}.py"
        arguments = _arguments(part(source).decode(), root) if source in names else ["input"]
        code = "".join(part(name).decode() for name in names if re.fullmatch(r"code/.*\.py", name))
    dtype = "float16" if is_half else "float32"
    inputs = [Declared(name, None, dtype) for name in arguments]
    steers = _script_steering(path, code, arguments, is_mobile="bytecode.pkl" in names)
    return Description(inputs, precision, steering=steers)


def _arguments(source: str, root: str) -> list[str]:
    """Return the names of the arguments of the root module's `forward` that have no default."""
    body = source.partition(f"class {root}(")[2].partition("\nclass ")[0]
    found = re.search(r"def forward\(.*?\) -> ", body, re.DOTALL)
    if not found:
        raise InputError("it has no method called forward. Export the one to time by that name.")
    [function] = ast.parse(f"{found[0]}None: pass").body
    assert isinstance(function, ast.FunctionDef)
    needed = function.args.args[1 : len(function.args.args) - len(function.args.defaults)]
    for each in needed:
        kind = ast.unparse(each.annotation) if each.annotation else "Tensor"
        if kind != "Tensor":
            raise InputError(f"its input {each.arg!r} takes {kind}. Export it with tensors alone.")
    return [each.arg for each in needed]


def _exported(module: dict[str, Any]) -> Description:
    """Describe a program that `torch.export` saved."""
    graph = module["graph"]
    inputs = []
    stored = set()
    check_count(len(graph["nodes"]))
    for spec in module["signature"]["input_specs"]:
        [(role, fields)] = spec.items()
        if role in ("parameter", "buffer"):
            stored.add(_DTYPES.get(graph["tensor_values"][fields["arg"]["name"]]["dtype"]))
        elif role == "user_input" and "as_tensor" in fields["arg"]:
            name = fields["arg"]["as_tensor"]["name"]
            tensor = graph["tensor_values"][name]
            shape = tuple(map(_side, tensor["sizes"]))
            inputs.append(Declared(name, shape, _DTYPES.get(tensor["dtype"], "an unusual type")))
    precisions = {"int8": "int8", "float16": "fp16", "bfloat16": "bf16"}
    precision = next((precisions[t] for t in precisions if t in stored), "fp32")
    steers = _exported_steering(graph, [each.name for each in inputs])
    return Description(inputs, precision, steering=steers)


def _side(size: dict[str, Any]) -> int | str:
    if "as_int" in size:
        return int(size["as_int"])
    symbol = re.match(r"Symbol\('(\w+)'", size["as_expr"]["expr_str"])
    return symbol[1] if symbol else ""


def _script_steering(path: Path, source: str, inputs: Sequence[str], is_mobile: bool) -> Steering:
    """Return the inputs that steer a TorchScript file.

    `source` is all its code. If that never reads a value, neither the file nor torch is loaded.
    """
    if not _SIGNS.search(source):
        return Steering()

    import torch

    try:
        graph = torch.jit.load(path, "cpu").inlined_graph  # type: ignore[no-untyped-call]
    except RuntimeError:
        # Only PyTorch Mobile loads prepacked layers, so any input may be the one that is tested.
        # Any other file will be refused when it is run, with the cause.
        return Steering(tuple(inputs)) if is_mobile and "bool(" in source else Steering()
    flow = Dependencies()
    _record_block(flow, graph)
    return flow.steering(dict(zip(_keys(graph.inputs())[1:], inputs, strict=False)))


def _record_block(flow: Dependencies, block: Any) -> None:
    for node in block.nodes():
        inputs, outputs = _keys(node.inputs()), _keys(node.outputs())
        blocks = list(node.blocks())
        for inner in blocks:
            _record_block(flow, inner)
        if node.kind() == "prim::If":
            kinds = {each.kind() for inner in blocks for each in inner.nodes()}
            if "prim::RaiseException" not in kinds:  # an assertion has one path that finishes
                flow.branches_on(inputs)
            for inner in blocks:
                flow.passes(outputs, _keys(inner.outputs()))
        elif node.kind() == "prim::Loop":
            # Its inputs are the most turns, a condition, and the values that are carried round.
            arguments, results = _keys(blocks[0].inputs()), _keys(blocks[0].outputs())
            flow.loops([*inputs[:2], results[0]], inputs[2:], results[1:], arguments[1:], outputs)
        elif node.kind() == "prim::TupleUnpack" and _is_made_tuple(node.input()):
            flow.passes(outputs, _keys(node.input().node().inputs()))
        else:
            _record_operator(flow, node)


def _record_operator(flow: Dependencies, node: Any) -> None:
    space, _, name = node.kind().partition("::")
    inputs = _keys(node.inputs())
    numbers = _keys(each for each in node.inputs() if not _holds_tensors(each))
    sizes = _keys(each for each in node.inputs() if str(each.type()) in ("int", "List[int]"))
    if name in _SIZED_BY_VALUES:
        sizes = inputs
    for output in node.outputs():
        if _holds_tensors(output):
            flow.computes([output.unique()], inputs, [] if space == "prim" else sizes)
        else:
            flow.computes([output.unique()], inputs if name in _VALUE_READERS else numbers)
            flow.measures([output.unique()], inputs)
    if name in ("append", "extend", "_set_item", "copy_", "index_put_"):  # these write in place
        flow.computes(inputs[:1], inputs[1:])


def _is_made_tuple(value: Any) -> bool:
    return bool(value.node().kind() == "prim::TupleConstruct")


def _holds_tensors(value: Any) -> bool:
    return "Tensor" in str(value.type())


def _keys(values: Any) -> list[Hashable]:
    return [value.unique() for value in values]


def _exported_steering(graph: dict[str, Any], inputs: Sequence[str]) -> Steering:
    flow = Dependencies()
    _record_graph(flow, graph)
    return flow.steering({(id(graph), name): name for name in inputs})


def _record_graph(flow: Dependencies, graph: dict[str, Any]) -> None:
    for node in graph["nodes"]:
        name = node["target"].removeprefix("torch.ops.").split(".")[1]
        arguments = [each["arg"] for each in node["inputs"]]
        inputs, outputs = [*_named(graph, arguments)], [*_named(graph, node["outputs"])]
        called = [each["as_graph"]["graph"] for each in arguments if "as_graph" in each]
        if called:
            _record_call(flow, name, called, inputs, outputs)
        elif name.startswith("sym_") and any("as_tensor" in each for each in arguments):
            flow.measures(outputs, inputs)
        elif name in _SIZED_BY_VALUES:
            flow.computes(outputs, inputs, inputs)
        else:
            sizes = [each for each in arguments if each.keys() & {"as_sym_int", "as_sym_ints"}]
            flow.computes(outputs, inputs, [*_named(graph, sizes)])


def _record_call(
    flow: Dependencies,
    name: str,
    called: list[dict[str, Any]],
    inputs: list[Hashable],
    outputs: list[Hashable],
) -> None:
    ends = [([*_named(g, g["inputs"])], [*_named(g, g["outputs"])]) for g in called]
    for graph, (arguments, results) in zip(called, ends, strict=True):
        _record_graph(flow, graph)
        # Its arguments are the last inputs: `cond` takes its condition first, unless that is fixed.
        flow.passes(arguments[::-1], inputs[::-1])
        flow.passes(outputs, results)
    if name == "cond":
        flow.branches_on(inputs[: len(inputs) - len(ends[0][0])])
    elif name == "while_loop":
        (tested, condition), (arguments, results) = ends
        flow.loops(condition, (), results, tested, arguments)


def _named(graph: dict[str, Any], arguments: Any) -> Iterator[Hashable]:
    """Yield a key for each tensor or symbol that these arguments name, at any depth."""
    if isinstance(arguments, list):
        for each in arguments:
            yield from _named(graph, each)
    elif isinstance(arguments, dict) and "as_graph" not in arguments:
        name = arguments.get("name") or arguments.get("as_name")
        if name:
            yield id(graph), name
        else:
            yield from _named(graph, [*arguments.values()])
