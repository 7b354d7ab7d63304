"""Training pretrained donors. In a step, each donor has a batch at a resolution of its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.images.views import plain
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.recipes.step import TrainingSet
from lutnas.nas.runs.donor_plan import BETAS, Student
from lutnas.nas.runs.run import DonorRun, earlier_run, held_out_of, most_taught
from lutnas.nas.runs.trained import CachedData, latest_weights
from lutnas.nas.runs.trainer import Trainer
from lutnas.nas.supernet.subnets import features_of
from lutnas.nas.supernet.unfold import USUAL_WEIGHT, unfolded
from lutnas.nas.training import heads
from lutnas.nas.training.checkpoints import Tensors
from lutnas.nas.training.loop import new_optimiser, train
from lutnas.nas.training.processes import ProcessGroup
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.runtimes.model import Model
from lutnas.spaces import Architecture

_RISING = 0.6  # of the steps, over which the higher resolutions come in
_HEAD_IMAGES = 1024
_NORM_IMAGES = 64


class DonorTrainer(Trainer[DonorRun]):
    def __init__(self, run: DonorRun, data: Data, processes: ProcessGroup) -> None:
        super().__init__(run, data, processes)
        self.least_crop = run.plan.least_crop

    def rehearse(self, teacher: Backbone | None, report: Callable[[], None]) -> None:
        """Take every step in memory, with nothing written."""
        self._load_pretrained(ignore)
        self.supernet.to(self.processes.device)
        targets = self._targets(teacher, ignore) if teacher else {}
        self._fit_classifiers(targets, np.random.default_rng(self.run.settings.seed))
        self.images = replace(self.images, targets=targets.get("training"))
        train([self.learner()], range(self.run.settings.steps), report)

    def seconds_a_step(self) -> float:
        self._load_pretrained(ignore)
        return self.forecast().seconds_left(0) / self.run.settings.total_steps

    def subnets(self, step: int) -> list[list[Architecture]]:
        space = self.run.space
        students = self.run.plan.students
        return [[space.chain(each.donor, self._resolution(each, step)).whole] for each in students]

    def _resolution(self, student: Student, step: int) -> int:
        """Draw this step's resolution. The higher ones become available as training goes on."""
        settings = self.run.settings
        resolutions = student.resolutions(self.run.space)
        progress = step / (_RISING * settings.total_steps)
        rng = Random(f"{settings.seed} {step} resolution")
        return rng.choice(resolutions[: 1 + int(progress * len(resolutions))])

    def _divided(self, data: Data) -> tuple[TrainingSet, Images, Images]:
        most = most_taught(self.run.settings)
        rng = np.random.default_rng(self.run.settings.seed)
        examples = data.labelled[rng.permutation(len(data.labelled))[:most]]
        others = data.unlabelled
        held_out = held_out_of(data)
        pool = data.pool.without(held_out)
        taught = examples + others[len(held_out) : most]
        return TrainingSet(data.labelled, pool, taught), examples, held_out

    def _load_pretrained(self, on_progress: OnProgress) -> str:
        students = self.run.plan.students
        for student in students:
            self.supernet.take(self._first_weights(student))
        return " and ".join(f"{s.donor} at {s.lowest} to {s.highest} px" for s in students)

    def _first_weights(self, student: Student) -> Mapping[str, Tensor]:
        earlier = earlier_run(student.source)
        if earlier:
            trained = latest_weights(earlier).items()
            return {name: each for name, each in trained if name.startswith(f"{student.donor}.")}
        _, weights, folded = read_donor(student.source, student.donor)
        if not folded or self.run.plan.is_frozen:
            return weights
        whole = self.run.space.chain(student.donor, student.highest).whole
        model = Model(whole.graph(folded.output_shape[1]), folded.weights)
        return unfolded(model, plain(self.data.pool[:_NORM_IMAGES].pixels(), side=whole.resolution))

    def _prepare(self, targets: Tensors, on_progress: OnProgress) -> None:
        run = self.run
        taught = self.images.taught
        rng = np.random.default_rng(run.settings.seed)
        on_progress(Progress("Fitting the donors to the classes", 0))
        self._fit_classifiers(targets, rng)
        kept = rng.permutation(len(taught))[: run.most_cached]
        validation = self.data.validation
        cached = CachedData(taught[kept], self.held_out, validation, torch.tensor(kept), targets)
        cached.write(run.samples, as_jpeg=True)

    def _fit_classifiers(self, targets: Tensors, rng: np.random.Generator) -> None:
        """Fit the classifiers on frozen features, so that the first gradients do not wreck them."""
        classes = len(self.run.classes)
        labels = functional.one_hot(torch.as_tensor(self.examples.labels), classes)
        known = targets.get("training", labels.float())  # for the first images of `taught`
        rows = rng.permutation(len(known))[:_HEAD_IMAGES]
        images = self.images.taught[rows]
        for student in self.run.plan.students:
            sides = [student.lowest]
            if self.run.plan.is_frozen and student.highest > student.lowest:
                sides.append(student.highest)  # a frozen donor's features shift with the resolution
            archs = [self.run.space.chain(student.donor, side).whole for side in sides]
            features = torch.cat([features_of(self.supernet, arch, images) for arch in archs])
            wanted = known[rows].repeat(len(archs), 1)
            name = archs[0].graph(1).output.name
            head = heads.Head.zeros(wanted.shape[1], features.shape[1])
            if self.run.imitates and student.source == self.run.settings.teacher:
                own = read_donor(student.source, student.donor).weights  # which knows every class
                head.weight[:classes] = own[f"{name}.weight"]
                head.bias[:classes] = own[f"{name}.bias"]
            examples = heads.Examples(features, wanted, torch.zeros(classes))
            head = heads.refitted(head, [examples], heads.DONOR_PENALTY)
            self.supernet.take({f"{name}.weight": head.weight, f"{name}.bias": head.bias})

    def _new_optimiser(self) -> torch.optim.Optimizer:
        run = self.run
        factors = run.plan.rate_factors(run.space)
        return new_optimiser(self.supernet.weights, run.settings.weight_decay, factors, BETAS)


def rate_factor(weights: Mapping[str, Tensor], donor: str) -> float:
    """Return a factor on a donor's learning rate, from the size of its weights.

    Adam's steps have one size, and donors' weights differ fivefold by how they were trained.
    """
    sizes = [
        float(weight.square().mean().sqrt())
        for name, weight in weights.items()
        if name.startswith(f"{donor}.") and name.endswith(".weight")
    ]
    return round(float(np.clip(np.median(sizes) / USUAL_WEIGHT, 0.3, 5) ** 0.75), 2)
