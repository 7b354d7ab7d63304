"""The images of a finished run that a network is tuned on, and those that it is judged on."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images.collection import UNLABELLED, Images
from lutnas.nas.recipes.step import TrainingSet
from lutnas.nas.runs.run import HELD_OUT
from lutnas.nas.runs.trained import Trained
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import probabilities
from lutnas.spaces import Architecture

_SELF_TAUGHT_IMAGES = 1024


class Examination:
    """With no teacher, the run's largest network acts as one."""

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self._cached = trained.cached
        self._classes = trained.run.domain.classes

    def agreement(self, arch: Architecture, supernet: Supernet) -> float:
        """Return the percent overlap with the teacher's class probabilities on unseen images."""
        images, wanted = self._questions
        found = probabilities(supernet, arch, images)
        return 100 * float(found.minimum(wanted).sum(1).mean())

    @property
    def size(self) -> int:
        """The number of images that a network is judged on."""
        return len(self._questions[0])

    @cached_property
    def training_set(self) -> TrainingSet:
        images = self._cached.training
        if self._cached.targets:
            targets = self._cached.targets["training"][self._cached.rows]
        else:
            images = images[:_SELF_TAUGHT_IMAGES]
            targets = self._by_largest(images)
        return TrainingSet(images, images, images, targets)

    @cached_property
    def _questions(self) -> tuple[Images, Tensor]:
        """The held-out and validation images, with targets. If few, training images are added."""
        cached = self._cached
        classes = self._classes
        validation = cached.validation[:HELD_OUT]
        shortfall = max(HELD_OUT // 4 - len(cached.held_out) - len(validation), 0)
        extra = cached.training[:shortfall]
        parts = [(validation, functional.one_hot(torch.as_tensor(validation.labels), classes))]
        if cached.targets:
            parts += [(cached.held_out, cached.targets["held_out"])]
            parts += [(extra, cached.targets["training"][cached.rows[: len(extra)]])]
        else:
            parts += [
                (each, self._by_largest(each)) for each in (cached.held_out, extra) if len(each)
            ]
        pixels = np.concatenate([images.pixels() for images, _ in parts if len(images)])
        return Images.of(pixels), torch.cat([wanted[:, :classes] for _, wanted in parts])

    def _by_largest(self, images: Images) -> Tensor:
        """Return the largest network's class probabilities, or the label of an image with one."""
        largest = self._trained.run.landmarks["largest"]
        targets = probabilities(self._trained.supernet, largest, images)
        is_labelled = images.labels != UNLABELLED
        labels = torch.as_tensor(images.labels[is_labelled])
        targets[is_labelled] = functional.one_hot(labels, self._classes).float()
        return targets
