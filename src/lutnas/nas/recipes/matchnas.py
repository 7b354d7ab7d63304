"""MatchNAS (Algorithm 1) and its baselines, which differ in who makes the pseudo-labels."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.nas.recipes import distil
from lutnas.nas.recipes.step import Recipe, Step, TrainingSet
from lutnas.nas.training.settings import METHODS, WARMUP_BATCH


def losses(step: Step, images: TrainingSet) -> Iterator[Tensor]:
    """Yield each subnet's loss. The warm-up learns from a teacher, or else from the labels."""
    if step.is_warm_up and images.targets is not None:
        return distil.losses(step, images)
    if step.is_warm_up:
        return step.supervised_losses(images.labelled, WARMUP_BATCH)
    if not METHODS[step.settings.method].labeller:
        return step.supervised_losses(images.labelled, step.settings.batch)
    return _with_pseudo_labels(step, images)


def _with_pseudo_labels(step: Step, images: TrainingSet) -> Iterator[Tensor]:
    settings = step.settings
    labelled, labels = step.labelled_batch(images.labelled, settings.batch)
    rows = step.rows(len(images.pool), settings.batch * settings.mu)
    unlabelled = step.crops(images.pool[rows])
    weak = step.weak(unlabelled)
    strong = step.strong(unlabelled)
    for index, arch in enumerate(step.subnets):
        is_labeller = METHODS[settings.method].labeller == "itself" or index == 0
        if is_labeller:
            with torch.no_grad():
                confidence, guesses = step.logits(arch, weak).softmax(1).max(1)
            mask = (confidence >= settings.threshold).float()
            step.mask_rate = mask.mean()
        view = strong if is_labeller or settings.strong_students else weak
        logits = step.logits(arch, torch.cat([labelled, view]))
        each = functional.cross_entropy(logits, torch.cat([labels, guesses]), reduction="none")
        yield each[: len(labels)].mean() + (mask * each[len(labels) :]).mean()


RECIPE = Recipe(
    losses, defaults={"steps": 400, "batch": 8, "mu": 3, "learning_rate": 4e-4, "threshold": 0.9}
)
