"""From a run of donors to a winner: the candidates for a budget, their score, and fine-tuning."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images.collection import UNLABELLED, Images
from lutnas.nas.recipes import distil
from lutnas.nas.recipes.step import Step, TrainingSet
from lutnas.nas.runs.donors import donor_optimiser
from lutnas.nas.runs.run import HELD_OUT, DonorRun
from lutnas.nas.runs.trained import Trained
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import features_of, probabilities
from lutnas.nas.training import heads
from lutnas.nas.training.loop import Learner, train
from lutnas.nas.training.settings import ramped_cosine
from lutnas.progress import OnProgress, Progress, counter
from lutnas.spaces import Architecture, Limit
from lutnas.spaces.donors import DonorSpace

TUNING_MACS = 8e9  # steps times the winner's MACs, which keeps it under a minute on a CPU
TUNING_STEPS = (30, 250)
TUNING_RATE = 0.25  # of the run's
_SELF_TAUGHT_IMAGES = 1024
_HEAD_PENALTY = 5.0
_TIGHTER = 0.94  # a second cut, for when the first is too slow on the device


class Chooser:
    """Proposes, scores and fine-tunes subnets. With no teacher, the largest subnet acts as one."""

    def __init__(self, trained: Trained) -> None:
        assert isinstance(trained.run, DonorRun)
        self._plan = trained.run.plan
        self._trained = trained
        self._cached = trained.cached
        self.run = trained.run

    def candidates(self, space: DonorSpace, limits: Sequence[Limit]) -> list[Architecture]:
        """Return the two largest donors that fit: whole, and gently cut at higher resolutions."""
        by_donor = [self._of_donor(space, donor.name, limits) for donor in space.donors]
        fitting = [archs for archs in by_donor if archs]
        found = [arch for archs in fitting[-2:] for arch in archs]
        if found or self._trained.supernet.is_frozen:
            return list(dict.fromkeys(found))
        least = space.chain(space.donors[0].name, space.resolutions[0], self.run.domain.classes)
        cut = least_damaged(least, self._cached.damage, limits)
        return [cut] if cut else []

    def agreement(self, arch: Architecture, supernet: Supernet | None = None) -> float:
        """Return the percent overlap with the teacher's class probabilities on unseen images."""
        images, wanted = self._examination
        found = probabilities(supernet or self._trained.supernet, arch, images)
        return 100 * float(found.minimum(wanted).sum(1).mean())

    def adapted(self, arch: Architecture) -> Supernet:
        """Return the supernet, with a new classifier if `arch` is outside the trained resolutions.

        Features shift with the resolution. Batch norm of its own would absorb that, but a frozen
        donor keeps its statistics.
        """
        shared = self._trained.supernet
        if not shared.is_frozen or self._plan.has_trained(arch.donor, arch.resolution):
            return shared
        classes = shared.domain.classes
        examples = self._training_set()
        assert examples.targets is not None
        features = features_of(shared, arch, examples.taught)
        head = heads.fitted(features, examples.targets[:, :classes], classes, _HEAD_PENALTY)
        supernet = copy(shared).to(shared.device)
        name = arch.graph(classes).output.name
        supernet.weights[f"{name}.weight"][:classes] = head.weight
        supernet.weights[f"{name}.bias"][:classes] = head.bias
        return supernet

    def fine_tuned(self, arch: Architecture, on_progress: OnProgress) -> Supernet:
        """Return a supernet briefly trained on `arch` alone, if that raises its agreement."""
        shared = self._trained.supernet
        settings = self.run.settings
        steps = TUNING_STEPS[1]
        if shared.device.type == "cpu":
            steps = min(steps, int(TUNING_MACS / arch.macs(shared.domain.classes)))
        steps = min(steps, settings.total_steps)
        fewest_steps = min(TUNING_STEPS[0], settings.total_steps or 1)
        if steps < fewest_steps:
            return self.adapted(arch)
        supernet = copy(shared).to(shared.device)
        before = self.agreement(arch, supernet)
        self._tune(supernet, arch, steps, on_progress)
        after = self.agreement(arch, supernet)
        verdict = "kept" if after > before else "dropped"
        on_progress(
            Progress(f"Fine-tuning is {verdict}: agreement went from {before:.1f} to {after:.1f}.")
        )
        return supernet if after > before else self.adapted(arch)

    def _tune(
        self, supernet: Supernet, arch: Architecture, steps: int, on_progress: OnProgress
    ) -> None:
        """Distil into one subnet, whatever the run's own recipe was."""
        batch = {key: distil.RECIPE.defaults[key] for key in ("batch", "mu")}
        settings = replace(self.run.settings, warmup_steps=0, **batch)
        images = self._training_set()
        least_crop = self._plan.least_crop

        def losses(number: int) -> Iterator[Tensor]:
            step = Step(settings.total_steps + number, supernet, [arch], settings, least_crop)
            return distil.losses(step, images)

        def rate(number: int) -> float:
            return TUNING_RATE * settings.learning_rate * ramped_cosine(number, steps)

        learner = Learner(supernet.weights, donor_optimiser(supernet, self.run), losses, rate)
        train([learner], range(steps), counter(on_progress, "Fine-tuning the winner", steps))

    def _of_donor(
        self, space: DonorSpace, donor: str, limits: Sequence[Limit]
    ) -> list[Architecture]:
        """Return the donor's two largest whole networks that fit, and up to three cut ones."""
        domain = self.run.domain
        whole = []
        cut: list[Architecture | None] = []
        served = [each for each in space.resolutions if self._plan.serves(donor, each)]
        for resolution in served if len(space.resolutions) > 1 else space.resolutions:
            chain = space.chain(donor, resolution, domain.classes)
            if domain.fits(chain.whole, limits):
                whole.append(chain.whole)
            elif not self._trained.supernet.is_frozen and domain.fits(
                chain.whole, [limit.scaled(1 / DEEPEST) for limit in limits]
            ):
                for factor in (1, _TIGHTER):
                    rung = [limit.scaled(factor) for limit in limits]
                    cut.append(least_damaged(chain, self._cached.damage, rung))
        return [*whole[-2:], *filter(None, cut[:3])]

    @cached_property
    def _examination(self) -> tuple[Images, Tensor]:
        """The held-out and validation images, with targets. If few, training images are added."""
        cached = self._cached
        classes = self.run.domain.classes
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

    def _training_set(self) -> TrainingSet:
        images = self._cached.training
        if self._cached.targets:
            targets = self._cached.targets["training"][self._cached.rows]
        else:
            images = images[:_SELF_TAUGHT_IMAGES]
            targets = self._by_largest(images)
        return TrainingSet(images, images, images, targets)

    def _by_largest(self, images: Images) -> Tensor:
        """Return the largest subnet's class probabilities, or the label of an image with one."""
        targets = probabilities(self._trained.supernet, self.run.landmarks["largest"], images)
        is_labelled = images.labels != UNLABELLED
        labels = torch.as_tensor(images.labels[is_labelled])
        targets[is_labelled] = functional.one_hot(labels, self.run.domain.classes).float()
        return targets
