"""Single operators of an ONNX model, each as a model of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from lutnas.graph.operator import Operator
from lutnas.runtimes.description import DTYPES, Feed, Piece
from lutnas.runtimes.onnx.reader import scratch_folder
from lutnas.runtimes.onnx.session import ort
from lutnas.runtimes.onnx.tracer import Ran, described, graphs_in, run_optimised

Values = dict[str, NDArray[Any]]


def cut(
    model: bytes | Path, feeds: Sequence[Feed], is_blocked: bool, wanted: Sequence[Operator]
) -> list[Piece | None]:
    """Return a piece for each wanted operator, cut from the model as the runtime optimised it."""
    with scratch_folder() as folder:
        nodes, _ = run_optimised(model, feeds, is_blocked, folder / "model.onnx")
        optimised = onnx.load(folder / "model.onnx")
    by_operator = {described(ran): ran for ran in nodes}
    chosen = [by_operator.get(op) for op in wanted]
    names = {name for ran in chosen if ran for name in ran.node.input}
    values = _values(optimised, feeds, names)
    return [_piece(optimised, ran, values) if ran else None for ran in chosen]


def _values(model: onnx.ModelProto, feeds: Sequence[Feed], names: set[str]) -> Values:
    """Run the model, and return its inputs and the named tensors of its main graph."""
    inputs = {feed.name: feed.filled().array() for feed in feeds}
    computed = [name for node in model.graph.node for name in node.output if name and name in names]
    if not computed:
        return inputs
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, computed))
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return inputs | dict(zip(computed, session.run(computed, inputs), strict=True))


def _piece(model: onnx.ModelProto, ran: Ran, values: Values) -> Piece | None:
    node = ran.node
    constants = {each.name: each for graph in graphs_in(model.graph) for each in graph.initializer}
    names = [name for name in node.input if name]
    if len(names) != len(ran.inputs):  # the profiler leaves out what is no tensor
        return None
    weights = {name: constants[name] for name in names if name in constants}
    feeds = {}
    for name, shape, dtype in zip(names, ran.inputs, ran.dtypes, strict=True):
        if name in weights:
            continue
        if dtype not in DTYPES or isinstance(values.get(name), list):  # a sequence
            return None
        # The values inside a branch or a loop cannot be read, so those are made up.
        feeds[name] = Feed.of(name, values[name]) if name in values else Feed(name, shape, dtype)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, shape, dtype, *_ in feeds.values()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    own = onnx.NodeProto.FromString(node.SerializeToString())  # the tracer's class is another
    graph = helper.make_graph([own], "piece", inputs, outputs, list(weights.values()))
    # Before version 4, weights had to be listed as inputs too.
    version = max(model.ir_version, 4)
    piece = helper.make_model(graph, opset_imports=model.opset_import, ir_version=version)
    return Piece(piece.SerializeToString(), tuple(feeds.values()))
