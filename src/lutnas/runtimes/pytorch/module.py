"""Running a graph in PyTorch. `compute` is the one place that says what each operation does."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from lutnas.graph import INPUT, Node, ops
from lutnas.runtimes.model import Array, Model, Parameters, Weights, before_activation, embedding
from lutnas.runtimes.pytorch.windows import LOWEST, explicit_pads, mean_window

Layer = Callable[[Node, Tensor], Tensor]  # applies a node's weights to its input
Hook = Callable[[str, Tensor], Tensor]  # is given a map by name, and returns what to use for it

ACTIVATIONS: dict[ops.Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": functional.relu,
    "relu6": functional.relu6,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "hswish": functional.hardswish,
    "hsigmoid": functional.hardsigmoid,
}


def compute(node: Node, inputs: Sequence[Tensor], layer: Layer) -> Tensor:
    """Return a node's output, before its fused activation."""
    x = inputs[0]
    match node.op:
        case ops.Conv():
            return layer(node, _padded(node, x, 0.0))
        case ops.Linear():
            return layer(node, torch.flatten(x, 1) if node.source.layout else x)
        case ops.Norm("layer"):
            return layer(node, x)
        case ops.Embed():
            rows = torch.flatten(x, 2).transpose(1, 2)
            return layer(node, functional.pad(rows, [0, 0, 0, 1]))
        case ops.Pool():
            return functional.adaptive_avg_pool2d(x, 1)
        case ops.MaxPool() as pool:
            x = _padded(node, x, LOWEST)
            return functional.max_pool2d(x, pool.kernel, pool.stride, pool.margins)
        case ops.AveragePool() as pool:
            return functional.avg_pool2d(x, *mean_window(pool, node.source))
        case ops.Binary("add"):
            return torch.add(*inputs)
        case ops.Binary("mul"):
            return torch.mul(*inputs)
        case ops.Unary("gelu"):
            return functional.gelu(x)
        case ops.Unary("relu"):
            return functional.relu(x)
        case ops.MatMul():
            return torch.matmul(*inputs)
        case ops.Softmax(axis):
            return torch.softmax(x, axis)
        case ops.Reduce("mean", axis):
            return torch.mean(x, axis, keepdim=True)
        case ops.Reshape(shape):
            return torch.reshape(x, [-1, *shape.dims[1:]])
        case ops.Transpose(order):
            return torch.permute(x, list(order))
        case ops.Slice(axis, start, length, step=1):
            return torch.narrow(x, axis, start, length)
        case ops.Concat(axis):
            return torch.cat(list(inputs), axis)
    raise NotImplementedError(f"PyTorch's writer has no case for {node.op}")


def _padded(node: Node, x: Tensor, value: float) -> Tensor:
    pads = explicit_pads(node)
    return functional.pad(x, pads, value=value) if pads else x


def _apply_weights(node: Node, x: Tensor, parameters: Parameters) -> Tensor:
    """Return the output of a layer with these weights, before its activation."""
    weight, bias = map(torch.from_numpy, parameters)
    conv = node.op
    if isinstance(conv, ops.Conv):
        window = (conv.stride, conv.margins, conv.dilation)
        return functional.conv2d(x, weight, bias, *window, conv.groups)
    return functional.linear(x.flatten(1) if node.source.layout else x, weight, bias)


def layer_outputs(model: Model, images: Tensor) -> Iterator[tuple[Node, Tensor]]:
    """Run the model, and yield each node's output before its activation."""
    last_reader = {name: node for node in model.graph.nodes for name in node.inputs}
    values = {INPUT: images}
    for node in model.graph.nodes:
        value = raw_output(node, [values[name] for name in node.inputs], model.weights)
        yield node, value
        values = {name: each for name, each in values.items() if last_reader[name] is not node}
        values[node.name] = ACTIVATIONS[node.activation](value)


def raw_output(node: Node, inputs: Sequence[Tensor], weights: Weights) -> Tensor:
    return compute(node, inputs, lambda _, x: _apply_weights(node, x, weights[node.name]))


def run_with_hook(model: Model, factors: Mapping[str, Array], images: Tensor, hook: Hook) -> Tensor:
    """Return the logits, with a hook on every map that int8 would round.

    `factors` are those that the weights were equalised by, if they were.
    """
    values = {INPUT: hook(INPUT, images)}
    for node in model.graph.nodes:
        inputs = [values[name] for name in node.inputs]
        values[node.name] = run_node(node, inputs, model.weights, factors, hook)
    return values[model.graph.output.name]


def run_node(
    node: Node, inputs: list[Tensor], weights: Weights, factors: Mapping[str, Array], hook: Hook
) -> Tensor:
    """Return one node's output, as `run_with_hook` computes it."""
    value = raw_output(node, inputs, weights)
    activation = ACTIVATIONS[node.activation]
    if before_activation(node) == node.name:
        return hook(node.name, activation(value))
    value = hook(before_activation(node), value)
    if not factors:
        return hook(node.name, activation(value))
    # This activation does not commute with equalising, so it reads the unscaled value.
    scale = torch.from_numpy(factors[node.name]).view(-1, 1, 1)
    return hook(node.name, activation(value / scale) * scale)


def to_module(model: Model) -> fx.GraphModule:
    """Return the model as a module, by running `compute` on proxies that record each call."""
    layers: dict[str, nn.Module | Tensor] = {}
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)

    def call_layer(node: Node, x: Any) -> Any:
        name = node.name.replace(".", "_")
        if isinstance(node.op, ops.Embed):
            layers[name] = torch.from_numpy(embedding(model.weights[node.name]))
            return x + tracer.create_proxy("get_attr", name, (), {})
        layers[name] = _layer(node, model)
        return tracer.create_proxy("call_module", name, (x,), {})

    values: dict[str, Any] = {INPUT: fx.Proxy(graph.placeholder("images"), tracer)}
    for node in model.graph.nodes:
        value = compute(node, [values[name] for name in node.inputs], call_layer)
        values[node.name] = ACTIVATIONS[node.activation](value)
    graph.output(values[model.graph.output.name].node)
    return fx.GraphModule(layers, graph).eval()


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch on one thread. Its others spin, disturb timings, and crawl on a busy core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def evaluate(model: Model, images: Array) -> Array:
    """Return the float32 output, in NCHW, that every runtime must reproduce."""
    with torch.inference_mode(), one_thread():
        return np.asarray(to_module(model)(torch.from_numpy(images)).numpy())


def _layer(node: Node, model: Model) -> nn.Module:
    inputs, outputs = node.source.channels, node.shape.channels
    layer: nn.Module
    op = node.op
    if isinstance(op, ops.Conv):
        window = (op.kernel, op.stride, op.margins, op.dilation)
        layer = nn.Conv2d(inputs, outputs, *window, op.groups, device="meta")
    elif isinstance(op, ops.Norm):
        layer = nn.LayerNorm(outputs, op.epsilon, device="meta")
    else:
        layer = nn.Linear(inputs, outputs, device="meta")
    layer.weight, layer.bias = (
        nn.Parameter(torch.from_numpy(array), requires_grad=False)
        for array in model.weights[node.name]
    )
    return layer
