"""Training a supernet of our own: from random weights, a timm MobileNetV3 or an earlier run."""

from random import Random

import torch

from lutnas.errors import InputError
from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.nas.pretrained.hub import read_weights
from lutnas.nas.recipes.step import TrainingSet
from lutnas.nas.runs.run import FROM_RUN, TARGET_REPEATS, SupernetRun, earlier_run
from lutnas.nas.runs.trained import CachedData, latest_weights
from lutnas.nas.runs.trainer import Trainer
from lutnas.nas.supernet.weights import MisfitError, embed, from_timm, sort_channels
from lutnas.nas.training.checkpoints import Tensors
from lutnas.nas.training.loop import Learner, new_optimiser
from lutnas.nas.training.settings import METHODS, WARMUP_BATCH
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Architecture


class SupernetTrainer(Trainer[SupernetRun]):
    def subnets(self, step: int) -> list[list[Architecture]]:
        settings = self.run.settings
        family = self.run.family
        space = self.run.domain.space
        resolution = self.run.domain.resolution
        rng = Random(f"{settings.seed} {step}")
        drawn = [
            rng.choice(family) if family else Architecture.sample(space, resolution, rng)
            for _ in range(settings.subnets)
        ]
        largest = Architecture.largest(space, resolution)
        smallest = Architecture.smallest(space, resolution)
        if step < settings.warmup_steps:
            student = drawn[0] if step % 2 else smallest
            return [[largest, student] if settings.teacher else [largest]]
        match METHODS[settings.method].subnets:
            case "one":
                return [drawn[:1]]
            case "random":
                return [drawn]
        ends = [largest, smallest] if settings.sandwich else [largest]
        return [[*ends, *drawn][: settings.subnets]]

    def _divided(self, data: Data) -> tuple[TrainingSet, Images, Images]:
        batches = max(self.run.settings.warmup_steps // TARGET_REPEATS, 1)
        taught = data.pool[: WARMUP_BATCH * batches]
        return TrainingSet(data.labelled, data.pool, taught), data.labelled, data.pool[:0]

    def _load_pretrained(self, on_progress: OnProgress) -> str:
        domain = self.run.domain
        source = self.run.started_from
        if source:
            try:
                self._embed(source.removeprefix(FROM_RUN), on_progress)
            except MisfitError as error:
                raise InputError(
                    f"{source.removeprefix(FROM_RUN)} does not fit in {domain.space.name}: "
                    f"{error}. Choose another --init or --space."
                ) from None
        return f"{domain.space.name} at {domain.resolution} px from {source or 'random weights'}"

    def _embed(self, source: str, on_progress: OnProgress) -> None:
        earlier = earlier_run(source)
        if isinstance(earlier, SupernetRun):
            same_classes = earlier.classes == self.run.classes
            embed(self.supernet, latest_weights(earlier), with_classifier=same_classes)
        elif earlier:
            raise MisfitError("it is a run from donors")
        else:
            on_progress(Progress(f"Loading {source}", 0.0))
            embed(self.supernet, from_timm(read_weights(source)), with_classifier=False)
            sort_channels(self.supernet)

    def _prepare(self, targets: Tensors, on_progress: OnProgress) -> None:
        most = self.run.most_cached
        sample = self.data.pool[:most]
        validation = self.data.validation[: self.run.most_uncompressed]
        rows = torch.arange(len(sample))
        cached = CachedData(sample, self.held_out, validation, rows, targets)
        cached.write(self.run.samples, as_jpeg=False)

    def _new_optimiser(self) -> torch.optim.Optimizer:
        return new_optimiser(self.supernet.weights, self.run.settings.weight_decay)

    def _end_warm_up(self, learner: Learner) -> None:
        if not self.run.settings.teacher and not self.run.is_continued:
            sort_channels(self.supernet)  # only the largest subnet has been trained so far
        super()._end_warm_up(learner)
