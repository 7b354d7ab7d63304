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
from lutnas.nas.pretrained.timm import read_donor
from lutnas.nas.recipes.step import TrainingSet
from lutnas.nas.runs import cuts
from lutnas.nas.runs.donor_plan import BETAS, Student
from lutnas.nas.runs.run import HELD_OUT, DonorRun, earlier_run, most_taught
from lutnas.nas.runs.trained import CachedData, latest_weights
from lutnas.nas.runs.trainer import Trainer
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import features_of
from lutnas.nas.training import heads
from lutnas.nas.training.checkpoints import Tensors
from lutnas.nas.training.loop import new_optimiser, train
from lutnas.nas.training.processes import ProcessGroup
from lutnas.progress import OnProgress, counter, ignore
from lutnas.spaces import Architecture, Limit

_RISING = 0.6  # of the steps, over which the higher resolutions come in
_USUAL_WEIGHT = 0.035  # its root mean square, in a donor whose rate factor is 1
_HEAD_IMAGES = 1024
_SORTING_IMAGES = 64
_DAMAGE_IMAGES = 24


class DonorTrainer(Trainer[DonorRun]):
    def __init__(self, run: DonorRun, data: Data, processes: ProcessGroup) -> None:
        super().__init__(run, data, processes)
        self.least_crop = run.plan.least_crop
        self._chains = [run.space.chain(each.donor, each.lowest) for each in run.plan.students]
        self._damage = {  # until it is measured, every cut counts alike
            link.position: torch.ones(len(offer))
            for chain in self._chains
            for link, offer in zip(chain.links, chain.options, strict=True)
        }

    def rehearse(self, teacher: Backbone | None, report: Callable[[], None]) -> None:
        """Take every step in memory, with no cuts prepared and nothing written."""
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
        return [self._subnets_of(student, step) for student in self.run.plan.students]

    def _subnets_of(self, student: Student, step: int) -> list[Architecture]:
        settings = self.run.settings
        chain = self.run.space.chain(student.donor, self._resolution(student, step))
        is_cut_due = step % self.recipe.cut_every == 0 and step >= settings.warmup_steps
        if self.run.plan.is_frozen or not is_cut_due:
            return [chain.whole]
        rng = Random(f"{settings.seed} {step}")
        shares = [rng.uniform(cuts.DEEPEST, 1) for _ in range(settings.subnets)]
        if settings.sandwich:
            shares[0] = cuts.DEEPEST
        subnets = [chain.whole] if settings.trains_largest else []
        for share in shares[: settings.subnets - len(subnets)]:
            limit = Limit(lambda block: block.graph.macs, share * chain.whole.macs(1))
            subnets.append(cuts.least_damaged(chain, self._damage, [limit], rng) or chain.whole)
        return subnets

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
        held_out = others[: min(HELD_OUT, len(others) // 6)]
        pool = data.pool[~np.isin(data.pool.digests, held_out.digests)]
        taught = examples + others[len(held_out) : most]
        return TrainingSet(data.labelled, pool, taught), examples, held_out

    def _load_pretrained(self, on_progress: OnProgress) -> str:
        students = self.run.plan.students
        for student in students:
            self.supernet.take(pretrained_weights(student))
        return " and ".join(f"{s.donor} at {s.lowest} to {s.highest} px" for s in students)

    def _prepare(self, targets: Tensors, on_progress: OnProgress) -> None:
        """Fit each donor's classifier, sort its channels, and measure the damage of its cuts."""
        run = self.run
        supernet = self.supernet
        taught = self.images.taught
        rng = np.random.default_rng(run.settings.seed)
        advance = counter(on_progress, "Fitting the donors to the classes", 1 + len(self._chains))
        self._fit_classifiers(targets, rng)
        advance()
        order = rng.permutation(len(taught))
        for student, chain in zip(run.plan.students, self._chains, strict=True):
            if not run.plan.is_frozen:
                pixels = taught[order[:_SORTING_IMAGES]].pixels()
                images = plain(pixels, supernet.device, student.lowest)
                if not earlier_run(student.source):  # whose cuts depend on its channels' order
                    cuts.sort_by_usefulness(supernet, chain, images, supernet.outputs)
                images = images[:_DAMAGE_IMAGES]
                self._damage |= cuts.measure_damage(supernet, chain, images, supernet.outputs)
            advance()
        kept = order[: run.most_cached]
        validation = self.data.validation
        cached = CachedData(
            taught[kept], self.held_out, validation, torch.tensor(kept), targets, self._damage
        )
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
            head = heads.fitted(features, wanted, classes, heads.DONOR_PENALTY)
            name = archs[0].graph(1).output.name
            self.supernet.take({f"{name}.weight": head.weight, f"{name}.bias": head.bias})

    def _take_up(self, cached: CachedData) -> None:
        super()._take_up(cached)
        self._damage = cached.damage

    def _new_optimiser(self) -> torch.optim.Optimizer:
        return donor_optimiser(self.supernet, self.run)


def donor_optimiser(supernet: Supernet, run: DonorRun) -> torch.optim.Optimizer:
    factors = run.plan.rate_factors(run.space)
    return new_optimiser(supernet.weights, run.settings.weight_decay, factors, BETAS)


def pretrained_weights(student: Student) -> Mapping[str, Tensor]:
    earlier = earlier_run(student.source)
    if earlier:
        weights = latest_weights(earlier).items()
        return {name: each for name, each in weights if name.startswith(f"{student.donor}.")}
    return read_donor(student.source, student.donor).weights


def rate_factor(weights: Mapping[str, Tensor], donor: str) -> float:
    """Return a factor on a donor's learning rate, from the size of its weights.

    Adam's steps have one size, and donors' weights differ fivefold by how they were trained.
    """
    sizes = [
        float(weight.square().mean().sqrt())
        for name, weight in weights.items()
        if name.startswith(f"{donor}.") and name.endswith(".weight")
    ]
    return round(float(np.clip(np.median(sizes) / _USUAL_WEIGHT, 0.3, 5) ** 0.75), 2)
