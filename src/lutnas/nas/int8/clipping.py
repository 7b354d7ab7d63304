"""Choosing each map's grid by what its rounding does to the logits.

A hard-swish map holds most of its signal between -0.375 and 0, and a few values reach 50. A grid
that spans them all leaves two levels for the rest, so it pays to clip the rare ones.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from lutnas.graph import INPUT, Graph
from lutnas.graph.ops import MaxPool
from lutnas.runtimes.model import MATTERS, Calibration, Grid, Model, before_activation
from lutnas.runtimes.pytorch.module import run_with_hook

_SHARES = (1.4, 1, 0.75, 0.55, 0.4, 0.3, 0.2)  # of the range that was seen
_BATCH = 8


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
        if isinstance(node.op, MaxPool):  # the runtimes want one grid on both sides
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
