"""A subnet out of the supernet: with batch norm of its own, folded into plain weights."""

from collections import defaultdict

import torch
from torch import Tensor

from lutnas.images.collection import Images
from lutnas.images.views import plain
from lutnas.nas.supernet.network import NORM_EPSILON, Supernet
from lutnas.runtimes.model import Array, Model, Parameters
from lutnas.runtimes.pytorch.module import to_module
from lutnas.spaces import Architecture

_NEGLIGIBLE = 1e-15  # smaller weights breed denormals, which would slow the shipped file


def batch_size(resolution: int) -> int:
    """Return 200, as in Once-for-All, or less for images whose maps would not fit the cache."""
    return min(200, max(32, 200 * 64**2 // resolution**2))


@torch.no_grad()
def extract(
    supernet: Supernet, arch: Architecture, calibration: Images, outputs: int | None = None
) -> Model:
    """Return a subnet as a plain model, with its batch norm folded into the weights.

    It gives the logits alone, unless more `outputs` are asked for.
    """
    statistics = _statistics(supernet, arch, calibration)
    graph = arch.graph(outputs or supernet.domain.classes)
    weights = {}
    for node in graph.nodes:
        if node.weight_shape:
            weight, bias = supernet.weight(node), supernet.vector(node, "bias")
            if node.name in statistics:
                variance, mean = statistics[node.name]
                factor = supernet.vector(node, "scale") / (variance + NORM_EPSILON).sqrt()
                weight = weight * factor.view(-1, 1, 1, 1)
                bias = bias - mean * factor
            kept = (each * (each.abs() > _NEGLIGIBLE) for each in (weight, bias))
            weights[node.name] = Parameters(*(each.contiguous().cpu().numpy() for each in kept))
    return Model(graph, weights)


@torch.no_grad()
def extracted_logits(
    supernet: Supernet, arch: Architecture, calibration: Images, test: Images
) -> Array:
    module = to_module(extract(supernet, arch, calibration)).to(supernet.device)
    batches = test.batches(batch_size(arch.resolution))
    parts = [module(plain(batch.pixels(), supernet.device, arch.resolution)) for batch in batches]
    return torch.cat(parts).cpu().numpy()


def accuracy(supernet: Supernet, arch: Architecture, calibration: Images, test: Images) -> float:
    """Return the extracted subnet's accuracy, in percent."""
    guesses = extracted_logits(supernet, arch, calibration, test).argmax(1)
    return 100 * int((guesses == test.labels).sum()) / len(test)


@torch.no_grad()
def probabilities(supernet: Supernet, arch: Architecture, images: Images) -> Tensor:
    """Return a subnet's class probabilities. Give the images in random order.

    Batch norm uses each batch's own statistics, which saves a pass.
    """
    batches = images.batches(batch_size(arch.resolution))
    logits = [
        supernet(arch, plain(batch.pixels(), supernet.device, arch.resolution)) for batch in batches
    ]
    return torch.cat(logits).softmax(1).cpu()


@torch.no_grad()
def features_of(supernet: Supernet, arch: Architecture, images: Images) -> Tensor:
    """Return the features that a subnet's classifier reads."""
    graph = arch.graph(1)
    body = graph.without_classifier()
    batches = (
        plain(each.pixels(), supernet.device, arch.resolution) for each in images.batches(32)
    )
    return torch.cat([supernet.run(body, batch).flatten(1) for batch in batches]).cpu()


def _statistics(supernet: Supernet, arch: Architecture, images: Images) -> dict[str, Tensor]:
    """Return each batch norm's variance and mean, averaged over batches."""
    if supernet.is_frozen:
        return {
            node.name: torch.stack([supernet.vector(node, role) for role in ("variance", "mean")])
            for node in arch.graph(supernet.domain.classes).nodes
            if f"{node.name}.mean" in supernet.weights
        }
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=supernet.device))

    def watch(name: str, value: Tensor) -> None:
        mean = value.mean((0, 2, 3), keepdim=True)
        variance = (value - mean).square_().mean((0, 2, 3))
        share = len(value) / len(images)
        totals[name] = totals[name] + share * torch.stack([variance, mean.flatten()])

    for batch in images.batches(batch_size(arch.resolution)):
        supernet(arch, plain(batch.pixels(), supernet.device, arch.resolution), watch=watch)
    return dict(totals)
