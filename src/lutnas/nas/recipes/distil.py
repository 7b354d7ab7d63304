"""Distillation: students learn a teacher's soft labels and feature targets."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images.collection import UNLABELLED, Images, Indices
from lutnas.nas.recipes.step import Recipe, Step, TrainingSet
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training.loop import mixed_precision
from lutnas.nas.training.settings import WARMUP_BATCH
from lutnas.spaces import Architecture

_FEATURE_WEIGHT = 8.0


def losses(step: Step, images: TrainingSet) -> Iterator[Tensor]:
    """Yield each subnet's loss.

    The first subnet learns from the teacher. Once it has warmed up, the others learn from the mean
    of its outputs and the teacher's.
    """
    assert images.targets is not None
    supernet = step.supernet
    classes = supernet.domain.classes
    rows = _batch_rows(step, images.taught)
    view = step.weak(step.crops(images.taught[rows]))
    targets = images.targets[rows].to(supernet.device)
    for index, arch in enumerate(step.subnets):
        outputs = all_outputs(supernet, arch, view)
        yield loss(outputs, targets, classes)
        if index == 0 and not step.is_warm_up:
            logits, features = outputs.detach().tensor_split([classes], 1)
            targets = (targets + torch.cat([logits.softmax(1), features], 1)) / 2


def all_outputs(supernet: Supernet, arch: Architecture, images: Tensor) -> Tensor:
    """Return a subnet's logits, followed by what it predicts for the feature targets."""
    with mixed_precision(supernet.device):
        return supernet.run(arch.graph(supernet.outputs), images).float()


def loss(outputs: Tensor, targets: Tensor, classes: int) -> Tensor:
    """Return the cross-entropy on the soft labels, plus the error on any feature targets."""
    on_labels = functional.cross_entropy(outputs[:, :classes], targets[:, :classes])
    if targets.shape[1] == classes:
        return on_labels
    on_features = functional.mse_loss(outputs[:, classes:], targets[:, classes:])
    return on_labels + _FEATURE_WEIGHT * on_features


def _batch_rows(step: Step, taught: Images) -> Indices:
    """Return `batch` rows of labelled images, and `mu` times as many of any kind."""
    if step.is_warm_up:
        return step.rows(len(taught), WARMUP_BATCH)
    settings = step.settings
    rows = step.rows(len(taught), settings.batch * settings.mu)
    labelled = np.flatnonzero(taught.labels != UNLABELLED)
    if not len(labelled):  # the sample that a run keeps may have none
        return rows
    return np.concatenate([labelled[step.rows(len(labelled), settings.batch)], rows])


RECIPE = Recipe(
    losses,
    defaults={"steps": 800, "batch": 2, "mu": 15, "learning_rate": 2e-3},
    needs_teacher=True,
    unused=("threshold", "strong_students"),
    why_unused="With a teacher there are no pseudo-labels, unless you add --teacher none.",
)
