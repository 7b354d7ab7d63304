"""Giving a trained network calibrated probabilities, and a score of familiarity."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lutnas.graph import Node
from lutnas.graph.familiarity import familiarity_layers
from lutnas.images import views
from lutnas.images.catalogue import Pixels
from lutnas.images.collection import UNLABELLED, Images
from lutnas.images.made_up import made_up_pictures
from lutnas.nas import confidence
from lutnas.nas.training.heads import Head
from lutnas.nas.training.threads import fit_threads
from lutnas.progress import OnProgress, counter
from lutnas.runtimes.model import ONE_MEAN, ONE_STD, Model, Parameters
from lutnas.runtimes.pytorch.module import to_module
from lutnas.winner.network import Network

_VIEWS = (200, 600)  # the fewest and the most, since a large model gets fewer
_VIEW_MACS = 1e11
_MOST_HELD = 300
_VIEWS_OF_HELD = 4  # crops of a few images show more of how new ones will vary
_LEAST_CROP = 0.7
_BATCH = 32


def with_confidence(
    network: Network, training: Images, held: Images, strangers: Images, on_progress: OnProgress
) -> Network:
    """Return the network calibrated on the `held` images, which it has not learned from.

    With too few of those, it is returned as it is. `strangers` are of none of its classes.
    """
    if len(held) < confidence.FEWEST_HELD:
        return network
    model = network.model
    graph = model.graph
    side = network.arch.resolution
    count = int(np.clip(_VIEW_MACS / graph.macs, *_VIEWS))
    held = held[:_MOST_HELD]
    labelled = training[training.labels != UNLABELLED]
    if len(set(labelled.labels)) == graph.output.shape.channels:  # the others may hold strangers
        training = labelled
    held_views = min(_VIEWS_OF_HELD * len(held), _MOST_HELD)
    sets = [
        views.varied(training, count, side, _LEAST_CROP),
        views.varied(held, held_views, side, _LEAST_CROP),
        made_up_pictures(count // 2, side),
    ]
    if len(strangers):
        sets.append(views.varied(strangers, count // 2, side, _LEAST_CROP))
    known, unseen, *others = _features(model, sets, on_progress)

    classifier = Head(*map(torch.from_numpy, model.weights[graph.output.name]))
    has_label = held.labels != UNLABELLED
    labels = torch.as_tensor(held.labels[has_label])
    uncropped = unseen[: len(held)]
    classifier = confidence.calibrated(classifier, uncropped[has_label], labels)
    weights = {**model.weights, graph.output.name: _parameters(classifier, graph.output)}

    layers = familiarity_layers(graph)
    fitted = confidence.familiarity(known, unseen, len(held), others, layers[0].shape.channels)
    familiarity = {
        layer.name: _parameters(head, layer) for layer, head in zip(layers, fitted, strict=True)
    }
    return replace(network, model=replace(model, weights=weights), familiarity=familiarity)


@torch.no_grad()
def _features(model: Model, sets: list[Pixels], on_progress: OnProgress) -> list[Tensor]:
    """Return what the classifier reads, for each set of images."""
    graph = model.graph
    body = to_module(Model(graph.without_classifier(), model.weights))
    batches = [np.array_split(each, math.ceil(len(each) / _BATCH)) for each in sets]
    advance = counter(on_progress, "Learning to tell strangers", sum(map(len, batches)))

    def features(pixels: Pixels) -> Tensor:
        fit_threads()
        values = views.to_tensor(views.resized(pixels, graph.input.size))
        found: Tensor = body(views.normalised(values, ONE_MEAN, ONE_STD))
        advance()
        return found.flatten(1)

    return [torch.cat([features(batch) for batch in each]) for each in batches]


def _parameters(head: Head, layer: Node) -> Parameters:
    return Parameters(head.weight.reshape(layer.weight_shape).numpy(), head.bias.numpy())
