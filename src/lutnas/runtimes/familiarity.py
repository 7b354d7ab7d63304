"""Appending the familiarity's layers to a model, in float or in int8."""

from dataclasses import replace

import numpy as np

from lutnas.graph.familiarity import familiarity_layers, with_familiarity
from lutnas.runtimes.model import Calibration, Grid, Model, Weights
from lutnas.runtimes.quantise import equalised

TYPICAL = 2.0  # the least familiarity of the median known image. int8 need not tell higher ones


def appended(model: Model, familiarity: Weights) -> Model:
    """Return the model with these layers after its classifier."""
    graph = with_familiarity(model.graph)
    if not model.calibration:
        return replace(model, graph=graph, weights={**model.weights, **familiarity})
    grids, factors = model.calibration
    added = graph.nodes[len(model.graph.nodes) :]
    factors = {**factors, **{node.name: np.ones(node.shape.channels, np.float32) for node in added}}
    scaled = equalised(replace(graph, nodes=added), familiarity, factors)
    # The calibration's images were all known, so they would leave no room for a stranger's score.
    units, total = familiarity_layers(model.graph)
    gain = float(familiarity[total.name].weight.max())
    saturated = TYPICAL - float(familiarity[total.name].bias[0])  # one unit makes an image typical
    logits = grids[model.graph.output.name]
    own = {
        units.name: Grid.spanning(0, saturated / gain),
        total.name: Grid.spanning(-TYPICAL, TYPICAL),
        graph.output.name: Grid.spanning(logits.low - TYPICAL, logits.high + TYPICAL),
    }
    calibration = Calibration({**grids, **own}, factors)
    return replace(model, graph=graph, weights={**model.weights, **scaled}, calibration=calibration)
