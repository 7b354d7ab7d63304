"""From trained weights to int8 ones that give the same answers. It needs images, and no labels.

First, each map gets the grid whose rounding moves the logits least. A hard-swish map holds most of
its signal between -0.375 and 0, and a few values reach 50. A grid that spans them all leaves two
levels for the rest, so it pays to clip the rare ones.

Then the weights are rounded layer by layer, so that each makes up for the errors before it. A layer
is fed what the int8 network would feed it, and is asked for what the float network's gave. A matrix
is refitted by ridge regression and rounded as GPTQ does it. Every layer gets a new bias.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lutnas.graph import INPUT, Graph, Node
from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.progress import OnProgress, counter
from lutnas.runtimes.model import (
    MATTERS,
    Array,
    Calibration,
    Grid,
    Model,
    Parameters,
    before_activation,
)
from lutnas.runtimes.pytorch.module import raw_output, run_node, run_with_hook
from lutnas.runtimes.quantise import calibrated, quantise

_VIEWS = (48, 256)  # the fewest and the most, since a large model gets fewer
_VIEW_MACS = 1e10
_CLIPPING_VIEWS = 48
LEAST_CROP = 0.75
_MACS_AN_ELEMENT = 20  # writing a value takes about as long as this many
_SHARES = (1.4, 1, 0.75, 0.55, 0.4, 0.3, 0.2)  # of the range that was seen
_BATCH = 8
_LEAST_DAMPING = 0.002
_DAMPING = 0.1  # more, for each input over each sample


class Quantiser:
    """Makes int8 models. The grids are chosen once, for all runtimes and sets of float blocks."""

    def __init__(self, model: Model, images: Images, on_progress: OnProgress) -> None:
        assert model.card
        count = int(np.clip(_VIEW_MACS / model.graph.macs, *_VIEWS))
        pixels = views.varied(images, count, model.graph.input.size, LEAST_CROP)
        self._images = views.normalised(views.to_tensor(pixels), model.card.mean, model.card.std)
        self._model, calibration = calibrated(model, self._images.numpy())
        self._calibration, self._noise = clipped(
            self._model, calibration, self._images[:_CLIPPING_VIEWS]
        )
        self._on_progress = on_progress

    def model(self, float_blocks: Collection[str], largest_matrix_weight: int) -> Model:
        graph = self._model.graph.with_float_blocks(float_blocks)
        advance = counter(self._on_progress, "Rounding to int8", len(graph.nodes))
        model = replace(self._model, graph=graph)
        return repaired(model, self._calibration, self._images, largest_matrix_weight, advance)

    def more_float_blocks(self, blocks: frozenset[str], share: float) -> frozenset[str]:
        """Add the blocks that remove most noise for their cost, until `share` of it is left."""
        costs: dict[str, int] = {}
        for node in self._model.graph.nodes:
            cost = node.macs + _MACS_AN_ELEMENT * node.shape.elements
            costs[node.block] = costs.get(node.block, 0) + cost
        # Each change of precision costs time too, so no block is nearly free.
        overhead = sum(costs.values()) / len(costs)
        goal = share * self._noise_left(blocks)
        while others := [block for block in costs if block not in blocks]:
            now = self._noise_left(blocks)
            gains = {
                b: (now - self._noise_left(blocks | {b})) / (costs[b] + overhead) for b in others
            }
            blocks |= {max(gains, key=gains.__getitem__)}
            if self._noise_left(blocks) <= goal:
                break
        return blocks

    def _noise_left(self, float_blocks: frozenset[str]) -> float:
        """Return the summed noise of the maps that an int8 node writes or reads."""
        maps: set[str] = set()
        for node in self._model.graph.nodes:
            if node.block not in float_blocks:
                maps |= {node.name, before_activation(node), *node.inputs}
        return sum(self._noise[name] for name in sorted(maps))


class Clipped(NamedTuple):
    """`noise` is the variance that rounding each map adds to the logits."""

    calibration: Calibration
    noise: Mapping[str, float]


def rounded(value: Tensor, grid: Grid) -> Tensor:
    return value.clamp(grid.low, grid.high).div_(grid.scale).round_().mul_(grid.scale)


def clipped(model: Model, calibration: Calibration, images: Tensor) -> Clipped:
    """Give each map the grid whose rounding moves the logits least, to first order."""
    options = _grid_options(model.graph, calibration.grids)
    noise: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
    generator = torch.Generator().manual_seed(0)
    for batch in torch.split(images, _BATCH):
        for name, (value, slope) in _maps(model, calibration, batch, generator).items():
            costs = [_noise(rounded(value, grid) - value, slope) for grid in options[name]]
            noise[name] = noise[name] + torch.stack(costs)
    grids = dict(calibration.grids)
    grids |= {name: options[name][int(costs.argmin())] for name, costs in noise.items()}
    for node in model.graph.nodes:
        if node.keeps_its_grid:
            grids[node.name] = grids[node.inputs[0]]
    least = {name: float(costs.min()) / len(images) for name, costs in noise.items()}
    return Clipped(Calibration(grids, calibration.factors), least)


def _grid_options(graph: Graph, grids: Mapping[str, Grid]) -> dict[str, list[Grid]]:
    options = {name: [grid] for name, grid in grids.items()}
    for node in graph.nodes:
        if node.shape.size == 1:  # it has too few values to tell rare ones by
            continue
        is_gated = node.activation in MATTERS
        for name in {node.name, before_activation(node)} - {INPUT}:
            low, high = grids[name].low, grids[name].high
            # A gated map's low end is the activation's own, and no outlier.
            lows = [low if is_gated else share * low for share in _SHARES]
            highs = [share * high for share in _SHARES]
            options[name] = list(map(Grid.spanning, lows, highs))
    return options


def _maps(
    model: Model, calibration: Calibration, images: Tensor, generator: torch.Generator
) -> dict[str, tuple[Tensor, Tensor]]:
    """Return each map, with the gradient of a random contrast between the logits."""
    maps: dict[str, Tensor] = {}
    with torch.enable_grad():
        logits = run_with_hook(
            model, calibration.factors, images.clone().requires_grad_(), maps.setdefault
        )
        contrast = torch.randn(logits.shape, generator=generator)
        contrast -= contrast.mean(1, keepdim=True)
        slopes = torch.autograd.grad((logits * contrast).sum(), list(maps.values()))
    return {name: (maps[name].detach(), slope) for name, slope in zip(maps, slopes, strict=True)}


def _noise(error: Tensor, slope: Tensor) -> Tensor:
    """Return the squared effect of a rounding error on the logits.

    Errors within a channel may add up, so they are summed before they are squared.
    """
    error, slope = (each.reshape(*each.shape[:2], -1) for each in (error, slope))
    error = error * (slope != 0)  # what an activation ignores must not enter the mean
    error = error - error.mean((0, 2), keepdim=True)  # the next layer's bias will absorb the mean
    return (error * slope).sum(2).square().sum()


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
            wanted = raw_output(node, exact_inputs, model.weights)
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
    if node.is_matrix and node.source.size == node.shape.size:
        errors = _rows(wanted - raw_output(node, [source], {node.name: parameters}))
        most = None if node.stays_float else largest
        weight = _refitted_matrix(weight, _rows(source), errors, most)
    elif not node.stays_float:
        integers = quantise(parameters, grid, largest)
        weight = integers.weight * integers.weight_scales.reshape(-1, 1, 1, 1)
    errors = _rows(wanted - raw_output(node, [source], {node.name: Parameters(weight, bias)}))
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
