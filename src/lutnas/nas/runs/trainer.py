"""Beginning a run, and training it from its checkpoint to its last step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, replace
from time import monotonic
from typing import Generic, TypeVar

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas._util.csv_rows import to_csv
from lutnas._util.deadline import Deadline
from lutnas._util.files import write_whole
from lutnas._util.units import duration
from lutnas.errors import InputError
from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.recipes import RECIPES
from lutnas.nas.recipes.step import Step, TrainingSet
from lutnas.nas.runs.metrics import Forecast, Metrics, Pacer, is_row_due
from lutnas.nas.runs.run import Run
from lutnas.nas.runs.teacher import open_teacher
from lutnas.nas.runs.trained import CachedData, blank_supernet
from lutnas.nas.training import heads
from lutnas.nas.training.checkpoints import Checkpoint, Tensors
from lutnas.nas.training.loop import Learner, train
from lutnas.nas.training.processes import ProcessGroup
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Architecture

CHECKPOINT_SECONDS = 30
AnyRun = TypeVar("AnyRun", bound=Run)


class Trainer(ABC, Generic[AnyRun]):
    """Trains a run by its recipe. A subclass knows the first weights, and which subnets learn.

    No step sees the `held_out` images. A teacher's head is fitted to the `examples`.
    """

    least_crop: float | None = None

    def __init__(self, run: AnyRun, data: Data, processes: ProcessGroup) -> None:
        if run.recipe not in RECIPES:
            raise InputError(f"{run.folder} has the unknown recipe {run.recipe}. Upgrade lutnas.")
        self.run = run
        self.data = data
        self.processes = processes
        self.recipe = RECIPES[run.recipe]
        self.supernet = blank_supernet(run)
        self.images, self.examples, self.held_out = self._divided(data)
        self._mask_rate: Tensor | float = 0.0  # of the latest step

    @abstractmethod
    def _divided(self, data: Data) -> tuple[TrainingSet, Images, Images]:
        """Return the training set, `examples` and `held_out`."""

    @abstractmethod
    def _load_pretrained(self, on_progress: OnProgress) -> str:
        """Give the supernet its first weights, and return a few words on what is trained."""

    @abstractmethod
    def _prepare(self, targets: Tensors, on_progress: OnProgress) -> None:
        """Make the weights ready for the first step, and write the cached data."""

    @abstractmethod
    def subnets(self, step: int) -> list[list[Architecture]]:
        """Return a step's subnets, in groups that share a batch. All processes draw the same."""

    @abstractmethod
    def _new_optimiser(self) -> torch.optim.Optimizer: ...

    def _end_warm_up(self, learner: Learner) -> None:
        learner.optimiser = self._new_optimiser()

    def learner(self) -> Learner:
        rate = self.run.settings.learning_rate_at
        weights = self.supernet.weights
        return Learner(weights, self._new_optimiser(), self._losses, rate, self.processes)

    @property
    def shown(self) -> Images:
        """The distinct images that a teacher is shown, in the order of their digests."""
        images = self.examples + self.images.taught + self.held_out + self.data.validation
        return images[np.unique(images.digests, return_index=True)[1]]

    def forecast(self) -> Forecast:
        """Time a few steps, which change no weight."""
        self.supernet.to(self.processes.device)
        if self.run.settings.teacher:
            blank = torch.zeros(len(self.images.taught), self.supernet.outputs)
            self.images = replace(self.images, targets=blank)
        forecast = Forecast(self.learner(), self.run.settings, done=0)
        self.supernet.to(self.processes.device)  # a copy with no gradients, to change in place
        return forecast

    def begin(self, on_progress: OnProgress) -> Forecast:
        """Say how long the run will take, then write its cached data and first checkpoint."""
        settings = self.run.settings
        device = self.processes.device
        what = self._load_pretrained(on_progress)
        teacher = None
        seconds = 0.0
        if settings.teacher:
            teacher = open_teacher(settings.teacher, device)
            seconds = teacher.expected_seconds(self.shown)
            what += f", taught by {settings.teacher}"
        forecast = self.forecast()
        on_progress(
            Progress(
                f"Training {what}, on {len(self.data.labelled):,} labelled images of "
                f"{len(self.data.pool):,}. Expected time on {device.type}: "
                f"{duration(seconds + forecast.seconds_left(0))}."
            )
        )
        self._prepare(self._targets(teacher, on_progress) if teacher else {}, on_progress)
        Checkpoint(0, self.supernet.weights, facts=asdict(Metrics())).write(self.run.checkpoint)
        return forecast

    def train_to_end(
        self, forecast: Forecast | None, deadline: Deadline | None, on_progress: OnProgress
    ) -> float:
        """Train the remaining steps, and return the seconds that all steps have taken.

        Only the leading process reports and writes. It has a forecast if it has just begun the run.
        """
        run = self.run
        settings = run.settings
        targets = CachedData.read(run.samples).targets.get("training")
        self.images = replace(self.images, targets=targets)
        self.supernet.to(self.processes.device)
        learner = self.learner()
        with Checkpoint.opened(run.checkpoint) as checkpoint:
            learner.restore(checkpoint)
            metrics = msgspec.convert(checkpoint.facts, Metrics)
            if "teacher" in checkpoint.extras:  # where version 1 kept a warm-up's soft labels
                self.images = replace(self.images, targets=checkpoint.extras["teacher"]["lessons"])
        steps = range(settings.total_steps)[checkpoint.step :]

        def end_of_step(done: int) -> None:
            if done == settings.warmup_steps:
                self._end_warm_up(learner)

        if not self.processes.leads:
            train([learner], steps, report=lambda: None, after_step=end_of_step)
            return metrics.seconds
        if not forecast:
            forecast = Forecast(learner, settings, steps.start)
            made = f"{run.folder} has made {steps.start} of {steps.stop} steps."
            time_left = duration(forecast.seconds_left(steps.start))
            on_progress(Progress(f"{made} Time left: {time_left}."))
        pacer = Pacer(forecast, deadline if self.processes.size == 1 else None)
        ticked_at = monotonic()
        latest = Progress("")

        def after_step(done: int) -> None:
            nonlocal ticked_at, latest
            end_of_step(done)
            metrics.add_step(float(learner.last_loss), float(self._mask_rate))
            if is_row_due(settings, done):
                metrics.add_row(run, self.data, self.supernet, done)
            took = monotonic() - ticked_at
            ticked_at += took
            metrics.seconds += took
            if not pacer.has_skipped:
                forecast.learn(done - 1, took)
            left = forecast.seconds_left(done)
            share = metrics.seconds / (metrics.seconds + left)
            latest = Progress(metrics.headline(settings, done), share, left)

        train(
            [learner],
            steps,
            report=lambda: on_progress(latest),
            after_step=after_step,
            save=lambda done: self._save(learner.checkpoint(done, checkpoint.extras), metrics),
            save_every=max(1, int(CHECKPOINT_SECONDS / (forecast.longest_step + 1e-3))),
            is_taken=pacer.is_taken,
        )
        if pacer.skipped:
            on_progress(Progress(f"To keep the time, {pacer.skipped:,} steps were skipped."))
        return metrics.seconds

    def _losses(self, number: int) -> Iterator[Tensor]:
        settings = self.run.settings
        for subnets in self.subnets(number):
            step = Step(number, self.supernet, subnets, settings, self.least_crop, self.processes)
            yield from self.recipe.losses(step, self.images)
            self._mask_rate = step.mask_rate

    def _targets(self, teacher: Backbone, on_progress: OnProgress) -> Tensors:
        """Return the teacher's targets, by the kind of image: soft labels, then feature targets."""
        classes = self.run.domain.classes
        shown = self.shown

        def rows(images: Images) -> list[int]:
            return list(map(int, np.searchsorted(shown.digests, images.digests)))

        raw = teacher.features(shown, on_progress)
        features = (raw - raw.mean(0)) / (raw.std(0) + 1e-3)
        known = rows(self.examples)
        labels = functional.one_hot(torch.as_tensor(self.examples.labels), classes).float()
        head = heads.principal_head([features], classes, self.supernet.outputs - classes)
        targets = head(features)
        logits = raw[:, :classes]  # of the user's own model
        if not self.run.imitates:
            smoothed = heads.with_neighbours(features)
            examples = heads.Examples(smoothed[known], labels, torch.zeros(classes))
            logits = heads.refitted(head, [examples], heads.TEACHER_PENALTY)(smoothed)[:, :classes]
        targets[:, :classes] = logits.softmax(1)
        validation = self.data.validation
        if len(validation):
            guesses = targets[rows(validation), :classes].argmax(1).numpy()
            right = (guesses == validation.labels).mean()
            on_progress(Progress(f"The teacher gets {right:.1%} of the validation images."))
        targets[known, :classes] = labels
        return {
            "training": targets[rows(self.images.taught)],
            "held_out": targets[rows(self.held_out)],
        }

    def _save(self, checkpoint: Checkpoint, metrics: Metrics) -> None:
        if checkpoint.step == self.run.settings.total_steps:  # drop what is needed only to resume
            checkpoint = Checkpoint(checkpoint.step, checkpoint.weights)
        if metrics.rows:
            write_whole({self.run.metrics: to_csv(metrics.rows).encode()})
        replace(checkpoint, facts=asdict(metrics)).write(self.run.checkpoint)
