"""Checking a winner's file on a device's own GPU, since some drivers give wrong numbers."""

from dataclasses import replace

import numpy as np

from lutnas.errors import RunError
from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.profiler.bench import Setup
from lutnas.progress import OnProgress
from lutnas.runtimes.model import ONE_MEAN, ONE_STD
from lutnas.winner.evidence import Evidence
from lutnas.winner.export import Exported, file_logits
from lutnas.winner.network import Network

_IMAGES = 16
_MOST_ERROR = 0.1  # of the logits' spread; rounding weights and maps to fp16 gave up to 0.03


def checked_on_gpu(
    file: Exported, network: Network, evidence: Evidence, setup: Setup, on_progress: OnProgress
) -> Exported:
    """Return the file with a note of its error on the GPU, or raise if that is too large."""
    images = _samples(evidence, network.arch.resolution)
    input = file.input if file.input.mean else replace(file.input, mean=ONE_MEAN, std=ONE_STD)
    with file.on_disk() as path:
        on_gpu = file_logits(path, input, setup, images, on_progress)
    on_cpu = network.logits(images)
    on_gpu, on_cpu = (each - each.mean(1, keepdims=True) for each in (on_gpu, on_cpu))
    error = float(np.linalg.norm(on_gpu - on_cpu) / np.linalg.norm(on_cpu))
    place = f"the GPU of {setup.device.name}"
    if not error <= _MOST_ERROR:  # also when it is NaN
        fix = "--precision fp32" if setup.conditions.precision == "fp16" else "--accelerator cpu"
        raise RunError(
            f"On {place}, the winner's outputs are {error:.0%} off the CPU's, so no file is "
            f"written. Use {fix}."
        )
    note = f"On {place}, its outputs for {len(images)} images are {error:.1%} off the CPU's."
    return replace(file, notes=(*file.notes, note))


def _samples(evidence: Evidence, side: int) -> Images:
    """Return a few of the winner's images, or noise if it has none."""
    for images in (evidence.test.images, evidence.calibration):
        if len(images):
            return Images.of(views.resized(images[:_IMAGES].pixels(), side))
    rng = np.random.default_rng(0)
    return Images.of(rng.integers(0, 256, (_IMAGES, side, side, 3), np.uint8))
