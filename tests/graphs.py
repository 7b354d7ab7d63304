"""Small model files, as other people's tools write them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lutnas.runtimes.litert.flatbuffer import Code, File


def write_onnx(path, nodes, inputs, weights=(), functions=(), **saving):
    """`inputs` are by name: a shape, or a type and a shape. The last node makes the output."""
    typed = {
        n: each if type(each) is tuple else (TensorProto.FLOAT, each) for n, each in inputs.items()
    }
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(name, *each) for name, each in typed.items()],
        [onnx.ValueInfoProto(name=nodes[-1].output[0])],
        [numpy_helper.from_array(np.asarray(each), name) for name, each in dict(weights).items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    model = helper.make_model(graph, ir_version=9, opset_imports=opsets, functions=functions)
    onnx.save(model, path, **saving)
    return Path(path)


def conv_onnx(path, shape, dtype=np.float32, then=(), **saving):
    """`then` are the kinds of the operators that follow."""
    weight = np.random.default_rng(0).normal(0, 0.1, (32, shape[1], 3, 3)).astype(dtype)
    nodes = [helper.make_node("Conv", ["image", "w"], ["v0"], "first", pads=[1] * 4)]
    nodes += [helper.make_node(kind, [f"v{n}"], [f"v{n + 1}"]) for n, kind in enumerate(then)]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return write_onnx(path, nodes, {"image": (element, shape)}, {"w": weight}, **saving)


def text_onnx(path):
    """Two integer inputs whose open dimensions share their names."""
    nodes = [
        helper.make_node("Add", ["ids", "types"], ["sum"]),
        helper.make_node("Gather", ["words", "sum"], ["out"]),
    ]
    inputs = dict.fromkeys(["ids", "types"], (TensorProto.INT64, ["batch", "length"]))
    return write_onnx(path, nodes, inputs, {"words": np.ones((9, 64), np.float32)})


def conv_tflite(path, signature, with_argmax=False):
    """-1 marks an open side. XNNPACK has no ARG_MAX."""
    file, shape = File(4096), [max(side, 1) for side in signature]
    source = file.tensor("image", shape, "float32", signature=signature)
    weight = file.constant("w", np.full((32, 3, 3, shape[3]), 0.1, np.float32))
    inputs = [source, weight, file.constant("b", np.zeros(32, np.float32))]
    result = file.tensor("map", [*shape[:3], 32], "float32", signature=[*signature[:3], 32])
    file.operator(Code.CONV_2D, inputs, result, [None, ("Int32", 1), ("Int32", 1)])
    if with_argmax:
        inputs = [result, file.constant("axis", np.array([3], np.int32))]
        result = file.operator(
            Code.ARG_MAX, inputs, file.tensor("best", shape[:3], "int32"), [("Int8", 2)]
        )
    Path(path).write_bytes(file.finish([source], [result], {}))
    return Path(path)


def lrn_tflite(path, layers_before):
    """So many layers that a GPU takes, and then two that it lacks."""
    file, shape = File(4096), [1, 16, 16, 8]
    source = result = file.tensor("image", shape, "float32")
    window = [("Int32", 2), *[("Float32", 0.75)] * 3]
    layers = [(Code.TANH, ())] * layers_before + [(Code.LOCAL_RESPONSE_NORMALIZATION, window)] * 2
    for number, (code, options) in enumerate(layers):
        result = file.operator(code, [result], file.tensor(str(number), shape, "float32"), options)
    Path(path).write_bytes(file.finish([source], [result], {}))
    return Path(path)
