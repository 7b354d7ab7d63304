"""Int8 versions of one trained model, with as many of its blocks left in float as it needs."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.nas.int8.clipping import clipped
from lutnas.nas.int8.repair import repaired
from lutnas.progress import OnProgress, counter
from lutnas.runtimes.model import Model, before_activation
from lutnas.runtimes.quantise import calibrated

_VIEWS = (48, 256)  # the fewest and the most, since a large model gets fewer
_VIEW_MACS = 1e10
_CLIPPING_VIEWS = 48
LEAST_CROP = 0.75
_MACS_AN_ELEMENT = 20  # writing a value takes about as long as this many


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
