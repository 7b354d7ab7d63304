"""The weights of one rewritten block, by least squares and with no gradient step.

Each layer is fed what the rewritten network would feed it, and is asked for what the whole one's
gave. So it makes up for a missing gate, another activation, lost channels, and earlier blocks.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.graph import INPUT, Graph, Node
from lutnas.graph.ops import Binary, Conv
from lutnas.runtimes.model import Model, Parameters
from lutnas.runtimes.pytorch.module import ACTIVATIONS, raw_output

_MOST_ROWS = 4096  # of a map's positions, to fit a layer to
_LEAST_DAMPING = 0.003
_DAMPING = 0.2  # more, for each input over each row
# A hard-swish holds much of its signal below zero, so a ReLU in its place may need a shift.
_SHIFTS = (-1.5, -0.5, 0.0, 0.5, 1.0, 1.5, 2.25, 3.0)
_ALL = slice(None)


class Exact(NamedTuple):
    """A whole block's maps by node, before and after their activations."""

    block: Model
    raw: dict[str, Tensor]
    maps: dict[str, Tensor]

    @classmethod
    def of(cls, block: Model, source: Tensor) -> "Exact":
        raw = {}
        maps = {INPUT: source}
        for node in block.graph.nodes:
            raw[node.name] = raw_output(node, [maps[name] for name in node.inputs], block.weights)
            maps[node.name] = ACTIVATIONS[node.activation](raw[node.name])
        return cls(block, raw, maps)

    @property
    def output(self) -> Tensor:
        return self.maps[self.block.graph.output.name]


def repaired(exact: Exact, graph: Graph, source: Tensor) -> tuple[Model, Tensor]:
    """Return the rewritten block with weights, and its output for this input."""
    originals = _originals(exact.block.graph, graph)
    kept = _kept_channels(exact, originals)
    maps = {INPUT: source}
    weights: dict[str, Parameters] = {}
    for node in graph.nodes:
        inputs = [maps[name] for name in node.inputs]
        if node.weight_shape:
            original = originals[node]
            rows = kept if node.shape.channels < original.shape.channels else _ALL
            columns = kept if node.source.channels < original.source.channels else _ALL
            wanted = exact.raw[original.name][:, rows]
            if _meets_shortcut(graph, node):  # so it also mends what the shortcut carries
                wanted = wanted + exact.maps[INPUT] - source
            weight = _part_of(exact.block.weights[original.name], node, rows, columns)
            weight = weight * _gains(node, inputs[0], exact.maps[original.inputs[0]][:, columns])
            own = _refitted(node, weight, inputs[0], wanted)
            if node.activation != original.activation and node.activation == "relu":
                own = _shifted(node, own, inputs[0], exact.maps[original.name][:, rows])
            weights[node.name] = own
        maps[node.name] = ACTIVATIONS[node.activation](raw_output(node, inputs, weights))
    return Model(graph, weights), maps[graph.output.name]


def _originals(whole: Graph, graph: Graph) -> dict[Node, Node]:
    """Return the layer that each one comes from. A rewrite keeps their order."""
    layers = [node for node in graph.nodes if node.weight_shape]
    originals = [node for node in whole.nodes if node.weight_shape]
    if not any(map(_has_no_norm, layers)):  # then the gate is gone, if there was one
        originals = [node for node in originals if not _has_no_norm(node)]
    return dict(zip(layers, originals, strict=False))


def _has_no_norm(node: Node) -> bool:
    return not (isinstance(node.op, Conv) and node.op.norm)


def _kept_channels(exact: Exact, originals: dict[Node, Node]) -> Tensor | slice:
    """Return the middle channels that move the projection most, if the block is thinned."""
    readers = [(n, old) for n, old in originals.items() if n.source.channels < old.source.channels]
    if not readers:
        return _ALL
    node, original = readers[-1]
    weight = torch.from_numpy(exact.block.weights[original.name].weight)
    spread = _rows(exact.maps[original.inputs[0]]).var(0)
    return (spread * weight.square().sum((0, 2, 3))).topk(node.source.channels).indices


def _meets_shortcut(graph: Graph, node: Node) -> bool:
    last = graph.output
    is_sum = isinstance(last.op, Binary) and last.op.function == "add"
    return is_sum and last.inputs == (node.name, INPUT) and node.activation == "none"


def _part_of(
    parameters: Parameters, node: Node, rows: Tensor | slice, columns: Tensor | slice
) -> Tensor:
    """Return the weight's kept channels, and the centre of its kernel."""
    weight = torch.from_numpy(parameters.weight)[rows]
    if not node.is_depthwise:
        weight = weight[:, columns]
    if weight.ndim < 4:
        return weight
    edge = (weight.shape[2] - node.weight_shape[2]) // 2
    return functional.pad(weight, [-edge] * 4)


def _gains(node: Node, source: Tensor, wanted: Tensor) -> Tensor:
    """Return the factors on the weight that bring each input channel nearest to the exact one."""
    given, exact = (_centred(_rows(each)) for each in (source, wanted))
    floor = 1e-4 * exact.square().mean() + 1e-12  # a channel that hardly varies keeps its weight
    gains = ((given * exact).mean(0) + floor) / (given.square().mean(0) + floor)
    if not isinstance(node.op, Conv):
        return gains
    groups = node.op.groups
    return gains.view(groups, -1, 1, 1).repeat_interleave(node.op.channels // groups, 0)


def _refitted(node: Node, weight: Tensor, source: Tensor, wanted: Tensor) -> Parameters:
    """Return the weight with a new bias. A matrix is also refitted, by ridge regression."""
    no_bias = Parameters(weight.numpy(), torch.zeros(len(weight)).numpy())
    errors = _rows(wanted - raw_output(node, [source], {node.name: no_bias}))
    if node.is_matrix and node.source.size == node.shape.size:
        inputs = _rows(source)
        centred = _centred(inputs)
        gram = centred.T @ centred
        # Neighbouring positions are alike, so an image counts for only a few rows.
        scarcity = len(gram) / min(len(inputs), 16 * len(source))
        damping = (_LEAST_DAMPING + _DAMPING * scarcity) * gram.diagonal()
        gram.diagonal().add_(damping + 1e-2 * damping.mean() + 1e-9)
        change = torch.linalg.solve(gram, centred.T @ errors)
        weight = weight + change.T.reshape(weight.shape)
        errors = errors - inputs @ change
    return Parameters(weight.contiguous().numpy(), errors.mean(0).numpy())


def _shifted(node: Node, parameters: Parameters, source: Tensor, wanted: Tensor) -> Parameters:
    """Give each channel the sign and the shift whose ReLU follows the old activation best."""
    raw = _rows(raw_output(node, [source], {node.name: parameters}))[: _MOST_ROWS // 2]
    exact = _centred(_rows(wanted)[: len(raw)])
    options = torch.tensor([(sign, shift) for sign in (1, -1) for shift in _SHIFTS])
    explained = []
    for sign, shift in options:
        found = _centred((sign * raw + shift).relu_())
        explained.append((found * exact).sum(0).square() / (found.square().sum(0) + 1e-9))
    signs, shifts = options[torch.stack(explained).argmax(0)].T.numpy()
    weight, bias = parameters
    return Parameters(weight * signs.reshape(-1, 1, 1, 1), bias * signs + shifts)


def _rows(value: Tensor) -> Tensor:
    """Return a row for each of a fixed sample of positions, and a column for each channel."""
    rows = value.movedim(1, -1).flatten(0, -2)
    if len(rows) <= _MOST_ROWS:
        return rows
    generator = torch.Generator().manual_seed(0)
    return rows[torch.randint(len(rows), (_MOST_ROWS,), generator=generator)]


def _centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(0)
