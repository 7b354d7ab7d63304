"""A graph as a PyTorch module, with batch norm folded in."""

from collections.abc import Callable

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from lutnas.runtimes.model import Model
from lutnas.spaces.primitives import INPUT, Activation, Add, Conv, Linear, Node, Pool, Scale

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": functional.relu,
    "hswish": functional.hardswish,
    "hsigmoid": functional.hardsigmoid,
}


def to_module(model: Model) -> fx.GraphModule:
    layers: dict[str, nn.Module] = {}
    graph = fx.Graph()
    values = {INPUT: graph.placeholder("images")}
    for node in model.graph.nodes:
        inputs = tuple(values[name] for name in node.inputs)
        name = node.name.replace(".", "_")
        match node.op:
            case Conv(activation=activation):
                layers[name] = _layer(node, model)
                value = graph.call_module(name, inputs)
                if activation != "none":
                    value = graph.call_function(ACTIVATIONS[activation], (value,))
            case Linear():
                layers[name] = _layer(node, model)
                value = graph.call_module(name, (graph.call_function(torch.flatten, (*inputs, 1)),))
            case Pool():
                value = graph.call_function(functional.adaptive_avg_pool2d, (*inputs, 1))
            case Add():
                value = graph.call_function(torch.add, inputs)
            case Scale():
                value = graph.call_function(torch.mul, inputs)
        values[node.name] = value
    graph.output(value)
    return fx.GraphModule(layers, graph).eval()


def _layer(node: Node, model: Model) -> nn.Module:
    inputs, outputs = node.source.channels, node.shape.channels
    layer: nn.Module
    if isinstance(op := node.op, Conv):
        groups = outputs if op.depthwise else 1
        layer = nn.Conv2d(
            inputs, outputs, op.kernel, op.stride, op.kernel // 2, groups=groups, device="meta"
        )
    else:
        layer = nn.Linear(inputs, outputs, device="meta")
    layer.weight, layer.bias = (
        nn.Parameter(torch.from_numpy(array), requires_grad=False)
        for array in model.weights[node.name]
    )
    return layer
