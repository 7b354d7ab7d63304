"""An ONNX model with the value of every tensor, from one run. That settles shapes and constants."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from lutnas.runtimes.onnx.session import ort

_AFTER_THE_LOGITS = ("Softmax", "LogSoftmax", "Identity")


class CannotLowerError(ValueError):
    """The model runs, but our graph cannot hold it. The message says why, as a clause."""


@dataclass(frozen=True)
class Trace:
    """`nodes` lead from the image to the logits. Any input that none of them makes is constant."""

    nodes: list[onnx.NodeProto]
    values: dict[str, NDArray[Any]]
    input: str
    output: str


def traced(model: onnx.ModelProto, input: str, images: NDArray[Any]) -> Trace:
    """Run the model on these images. A final softmax is left out."""
    graph = model.graph
    output = graph.output[0].name
    producers = {name: node for node in graph.node for name in node.output if name}
    while output in producers and producers[output].op_type in _AFTER_THE_LOGITS:
        output = producers[output].input[0]

    nodes = _leading_to(output, _computed_from(input, list(graph.node)))
    wanted = {name for node in nodes for name in [*node.input, *node.output]} & producers.keys()
    values = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    values |= _run(model, sorted(wanted), {input: images})
    return Trace(nodes, values | {input: images}, input, output)


def _computed_from(input: str, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return the nodes whose results depend on the input's values, and not only on its shape."""
    computed = {input}
    found = []
    for node in nodes:
        if node.op_type in ("If", "Loop", "Scan"):
            raise CannotLowerError(f"it has the operator {node.op_type}")
        if node.op_type not in ("Shape", "Size") and not computed.isdisjoint(node.input):
            computed.update(node.output)
            found.append(node)
    return found


def _leading_to(output: str, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    needed = {output}
    found = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(node.input)
            found.append(node)
    return found[::-1]


def _run(
    model: onnx.ModelProto, names: list[str], feeds: dict[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """Return the values of these tensors, by making each of them an output."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(copy.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip(names, map(np.asarray, session.run(names, feeds)), strict=True))
