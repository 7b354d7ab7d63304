"""Rounding the weights, layer by layer, so that each makes up for the errors before it.

A layer is fed what the int8 network would feed it, and is asked for what the float network's gave.
A matrix is refitted by ridge regression and rounded as GPTQ does it. Every layer gets a new bias.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lutnas.graph import INPUT, Node
from lutnas.nas.int8.clipping import rounded
from lutnas.runtimes.model import Array, Calibration, Grid, Model, Parameters
from lutnas.runtimes.pytorch.module import apply_weights, run_node
from lutnas.runtimes.quantise import quantise

_LEAST_DAMPING = 0.002
_DAMPING = 0.1  # more, for each input over each sample


@torch.no_grad()
def repaired(
    model: Model,
    calibration: Calibration,
    images: Tensor,
    largest_matrix_weight: int,
    after_node: Callable[[], None],
) -> Model:
    """Return the model to write. Its weights lie on their grids, so a writer keeps them."""
    graph = model.graph
    grids, factors = calibration
    last_reader = {name: node.name for node in graph.nodes for name in node.inputs}
    weights = dict(model.weights)
    exact, rough = {INPUT: images}, {INPUT: images}

    def to_grid(name: str, value: Tensor) -> Tensor:
        return rounded(value, grids[name])

    def unchanged(name: str, value: Tensor) -> Tensor:
        return value

    for node in graph.nodes:
        hook = unchanged if node.stays_float else to_grid
        exact_inputs = [exact[name] for name in node.inputs]
        rough_inputs = [hook(name, rough[name]) for name in node.inputs]
        if node.weight_shape:
            wanted = apply_weights(node, exact_inputs[0], model.weights[node.name])
            largest = 127 if node.is_depthwise else largest_matrix_weight
            weights[node.name] = _refitted(
                node, weights[node.name], rough_inputs[0], wanted, grids[node.inputs[0]], largest
            )
        exact[node.name] = run_node(node, exact_inputs, model.weights, factors, unchanged)
        rough[node.name] = run_node(node, rough_inputs, weights, factors, hook)
        for name in node.inputs:
            if last_reader[name] == node.name:
                del exact[name], rough[name]
        after_node()
    return replace(model, weights=weights, precision="int8", calibration=calibration)


def _refitted(
    node: Node, parameters: Parameters, source: Tensor, wanted: Tensor, grid: Grid, largest: int
) -> Parameters:
    weight, bias = parameters
    if node.fan_in == node.source.channels and node.source.size == node.shape.size:
        errors = _rows(wanted - apply_weights(node, source, parameters))
        most = None if node.stays_float else largest
        weight = _refitted_matrix(weight, _rows(source), errors, most)
    elif not node.stays_float:
        integers = quantise(parameters, grid, largest)
        weight = integers.weight * integers.weight_scales.reshape(-1, 1, 1, 1)
    errors = _rows(wanted - apply_weights(node, source, Parameters(weight, bias)))
    return Parameters(weight, bias + errors.mean(0).numpy())


def _refitted_matrix(weight: Array, inputs: Tensor, errors: Tensor, largest: int | None) -> Array:
    """Return the weights refitted by ridge regression, and rounded if `largest` is given.

    The fewer samples there are for each input, the less the weights change.
    """
    inputs = inputs - inputs.mean(0)
    scarcity = inputs.shape[1] / len(inputs)
    gram = (inputs.T @ inputs).double()
    gram.diagonal().add_(gram.diagonal().mean() * (_LEAST_DAMPING + _DAMPING * scarcity) + 1e-9)
    ridge = gram + scarcity * torch.diag(gram.diagonal())
    columns = torch.from_numpy(weight).flatten(1).T.double()
    columns = columns + torch.linalg.solve(ridge, (inputs.T @ errors).double())
    if largest:
        columns = _rounded_in_turn(columns.contiguous(), gram, largest)
    return np.ascontiguousarray(columns.T.float().numpy()).reshape(weight.shape)


def _rounded_in_turn(columns: Tensor, gram: Tensor, largest: int) -> Tensor:
    """Round one input's weights at a time, and let the later inputs make up for the error."""
    peaks, peak_inputs = columns.abs().max(0)
    scales = peaks.clamp(min=1e-9) / largest
    spread = torch.linalg.cholesky(torch.linalg.inv(gram), upper=True)
    original = columns.clone()
    for index in range(len(columns)):
        on_grid = (columns[index] / scales).round().clamp(-largest, largest) * scales
        # A writer takes each output's scale from its largest weight, so that one must not move.
        on_grid = torch.where(peak_inputs == index, original[index], on_grid)
        shares = spread[index, index:] / spread[index, index]
        columns[index:].addr_(shares, columns[index] - on_grid, alpha=-1)
    return columns


def _rows(value: Tensor) -> Tensor:
    """Reshape to a row for each position of each image, and a column for each channel."""
    return value.movedim(1, -1).flatten(0, -2)
