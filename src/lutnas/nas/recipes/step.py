"""What a recipe is, and what it is given in each step."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images import views
from lutnas.images.collection import Images, Indices
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training.loop import mixed_precision
from lutnas.nas.training.processes import ALONE, ProcessGroup
from lutnas.nas.training.settings import Settings
from lutnas.spaces import Architecture


@dataclass(frozen=True)
class TrainingSet:
    """The images that batches are drawn from.

    `pool` has all of them, without labels. `targets` has a teacher's row for each of `taught`.
    """

    labelled: Images
    pool: Images
    taught: Images
    targets: Tensor | None = None


class Step:
    """One step of some subnets, which share a resolution.

    With `least_crop`, they see random crops that keep at least that share of an image's side.
    """

    def __init__(
        self,
        number: int,
        supernet: Supernet,
        subnets: list[Architecture],
        settings: Settings,
        least_crop: float | None,
        processes: ProcessGroup = ALONE,
    ) -> None:
        self.supernet = supernet
        self.subnets = subnets
        self.settings = settings
        self.is_warm_up = number < settings.warmup_steps
        self.mask_rate: Tensor | float = math.nan  # a recipe with pseudo-labels sets it
        self._number = number
        self._least_crop = least_crop
        self._processes = processes
        self._rng = np.random.default_rng([settings.seed, number, processes.rank])
        self._dropout = torch.Generator().manual_seed(int(self._rng.integers(2**62)))

    def rows(self, available: int, count: int) -> Indices:
        """Return this process's share of the step's `count` rows, from endless shuffled epochs."""
        places = np.arange(self._number * count, (self._number + 1) * count)
        places = places[self._processes.rank :: self._processes.size]
        seed = self.settings.seed
        return np.array([_epoch(available, p // available, seed)[p % available] for p in places])

    def crops(self, images: Images) -> Tensor:
        pixels = images.pixels()
        if self._least_crop:
            side = self.subnets[0].resolution
            pixels = views.cropped(pixels, self._rng, side, self._least_crop)
        return views.to_tensor(pixels, self.supernet.device)

    def weak(self, crops: Tensor) -> Tensor:
        settings = self.settings
        return views.normalised(views.weak(crops, self._rng, settings.flip, settings.shift))

    def strong(self, crops: Tensor) -> Tensor:
        settings = self.settings
        return views.normalised(views.strong(crops, self._rng, settings.flip, settings.shift))

    def labelled_batch(self, labelled: Images, count: int) -> tuple[Tensor, Tensor]:
        """Return weak views of the step's labelled images, and their labels."""
        chosen = labelled[self.rows(len(labelled), count)]
        labels = torch.as_tensor(chosen.labels, device=self.supernet.device)
        return self.weak(self.crops(chosen)), labels

    def logits(self, arch: Architecture, images: Tensor) -> Tensor:
        """Return a subnet's logits, with dropout if it is to learn from them."""
        dropout = self._dropout if torch.is_grad_enabled() else None
        with mixed_precision(self.supernet.device):
            return self.supernet(arch, images, dropout).float()

    def supervised_losses(self, labelled: Images, count: int) -> Iterator[Tensor]:
        """Yield each subnet's cross-entropy on `count` labelled images."""
        images, labels = self.labelled_batch(labelled, count)
        for arch in self.subnets:
            yield functional.cross_entropy(self.logits(arch, images), labels)


@dataclass(frozen=True)
class Recipe:
    """A way to train. `losses` yields each subnet's loss in a step."""

    losses: Callable[[Step, TrainingSet], Iterator[Tensor]]
    defaults: Mapping[str, Any]  # of the settings, for donors
    needs_teacher: bool = False
    uses_unlabelled: bool = True
    unused: tuple[str, ...] = ()  # the options that it has no use for
    why_unused: str = ""


@lru_cache(maxsize=8)
def _epoch(size: int, number: int, seed: int) -> Indices:
    return np.random.default_rng([seed, size, number]).permutation(size)
