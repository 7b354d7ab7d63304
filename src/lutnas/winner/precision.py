"""Files in int8 or fp16, each compared with fp32 on real images before it may be delivered."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from lutnas.errors import InputError
from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.nas.int8 import LEAST_CROP, Quantiser
from lutnas.profiler.bench import Setup
from lutnas.progress import OnProgress
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Array
from lutnas.runtimes.model_format import ModelFormat
from lutnas.winner.evidence import Evidence
from lutnas.winner.export import Exported, Scorecard, file_logits, softmax
from lutnas.winner.network import Network

MOST_LOSS = 1.5  # points of accuracy
_MOST_EXPECTED_LOSS = 0.8  # so that a test set's luck seldom takes the loss past MOST_LOSS
_FEWEST_IMAGES = 10
_VIEWS = 256
_PAIRINGS = 32


class ReducedPrecision:
    def __init__(self, network: Network, evidence: Evidence, on_progress: OnProgress) -> None:
        self._network = network
        self._evidence = evidence
        self._on_progress = on_progress

    def exported(
        self, format: ModelFormat, number: int, setup: Setup | None, float_blocks: frozenset[str]
    ) -> Exported:
        """Export with these blocks in float, and as many more as it takes to stay near fp32."""
        self._check(format, setup)
        assert setup
        blocks = {node.block for node in self._network.model.graph.nodes}
        float_blocks &= blocks
        while True:
            file = self._written(format, number, float_blocks)
            file, excess = self._compared(file, setup)
            if excess <= 1:
                return file
            is_static = self._is_static(format)
            if is_static:
                # The loss grows with the variance of the noise.
                float_blocks = self._quantiser.more_float_blocks(float_blocks, 0.8 / excess)
            if not is_static or len(float_blocks) > 2 * len(blocks) / 3:
                raise InputError(
                    f"In {format.precision}, this network could lose over {MOST_LOSS} points of "
                    f"accuracy, so no file is written. {file.notes[0]} Use --precision fp32."
                )

    def _is_static(self, format: ModelFormat) -> bool:
        """Return whether the file's maps have fixed grids, which must be calibrated."""
        return replace(self._network.model, precision=format.precision).style.has_integer_maps

    def _check(self, format: ModelFormat, setup: Setup | None) -> None:
        rule = f"A file in {format.precision} is compared with fp32 on real images"
        if not setup:
            install = get_runtime(format.runtime).install
            raise InputError(f"{rule}, which needs {format.runtime} on this computer: {install}")
        evidence = self._evidence
        unseen = sum(map(len, [*evidence.held, evidence.test.images]))
        if not unseen or unseen + len(evidence.calibration) < _FEWEST_IMAGES:
            raise InputError(
                f"{rule} that it was not trained on, and there are too few. Give {_FEWEST_IMAGES} "
                "or more new photos as --data, or a winner's run as --supernet."
            )

    def _written(self, format: ModelFormat, number: int, float_blocks: frozenset[str]) -> Exported:
        network = self._network
        if self._is_static(format):
            largest = get_runtime(format.runtime).largest_matrix_weight
            network = replace(network, model=self._quantiser.model(float_blocks, largest))
        return Exported.of(network, format, number)

    def _compared(self, file: Exported, setup: Setup) -> tuple[Exported, float]:
        """Test the file, and return it with its loss as a multiple of what is allowed."""
        with file.on_disk() as path:
            logits = file_logits(path, file.input, setup, self._views, self._on_progress)
        # A few images may happen to hold no close call, so allow for that.
        caution = 1 + 5 / math.sqrt(len(self._unseen))
        expected = caution * expected_loss(self._view_logits, logits)
        excess = expected / _MOST_EXPECTED_LOSS
        points = max(expected, 0.1)  # "up to 0.0" would promise too much
        note = f"{file.name} should lose up to {points:.1f} points against fp32, on average"
        test = self._evidence.test.images
        if len(test):
            file = file.tested(test, setup, self._on_progress)
            file = replace(file, fp32_accuracy=self._accuracy)
            assert file.scorecard
            allowed = max(MOST_LOSS, 100 / len(test)) + 1e-6  # losing one image shows nothing
            excess = max(excess, (self._accuracy - file.scorecard.accuracy) / allowed)
            note += f". On the images that it was tested on, fp32 gets {self._accuracy:.1f}%"
        names = [block.rpartition(".")[2] for block in sorted(file.float_blocks)]
        if names:
            note += f". Rounding harms these parts, so they stay in float: {', '.join(names)}"
        return replace(file, notes=(f"{note}.",)), excess

    @cached_property
    def _quantiser(self) -> Quantiser:
        return Quantiser(self._network.model, self._evidence.calibration, self._on_progress)

    @cached_property
    def _unseen(self) -> Images:
        """Images that the network was not trained on, since it is less sure of those."""
        evidence = self._evidence
        side = self._network.arch.resolution
        parts = [each for each in [*evidence.held, evidence.test.images] if len(each)]
        rng = np.random.default_rng(0)
        pixels = []
        for part in parts:
            sample = part[rng.permutation(len(part))[:_VIEWS]]
            pixels.append(views.resized(sample.pixels(), side))
        return Images.of(np.concatenate(pixels)[:_VIEWS])

    @cached_property
    def _views(self) -> Images:
        side = self._network.arch.resolution
        return Images.of(views.varied(self._unseen, _VIEWS, side, LEAST_CROP))

    @cached_property
    def _view_logits(self) -> Array:
        return self._network.logits(self._views)

    @cached_property
    def _accuracy(self) -> float:
        test = self._evidence.test.images
        return Scorecard(self._network.logits(test), test.labels, test.group_count).accuracy


def expected_loss(exact: Array, rounded: Array) -> float:
    """Return the points that rounding costs, if the exact probabilities are true.

    Few images are close calls, so each image is also tried with the errors of other images.
    """
    if not np.isfinite(rounded).all():
        return 100.0
    chances = softmax(exact)
    errors = rounded - exact
    rows = np.arange(len(exact))
    guesses = [(exact + np.roll(errors, step, 0)).argmax(1) for step in range(_PAIRINGS)]
    return 100 * float(np.mean([chances.max(1) - chances[rows, each] for each in guesses]))
