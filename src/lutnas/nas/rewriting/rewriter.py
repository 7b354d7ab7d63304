"""Weights for any network of a run's donors: the run's own, repaired, or tuned."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from time import monotonic

from torch import Tensor

from lutnas.nas.recipes import distil
from lutnas.nas.recipes.step import Step
from lutnas.nas.rewriting.whole import Whole
from lutnas.nas.runs.donor_plan import BETAS, layer_rates
from lutnas.nas.runs.examination import Examination
from lutnas.nas.runs.run import DonorRun
from lutnas.nas.runs.trained import Trained
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training.loop import Learner, new_optimiser, train
from lutnas.nas.training.settings import ramped_cosine
from lutnas.progress import OnProgress, counter
from lutnas.spaces import Architecture

_STEPS = 300
FEWEST_STEPS = 100
_TUNING_MACS = 2e10  # steps times the network's MACs, which keeps it near a minute on a CPU
_RATE = 1e-3
_FROZEN_RATE = 5e-4


class Rewriter:
    def __init__(self, trained: Trained) -> None:
        assert isinstance(trained.run, DonorRun)
        self.run = trained.run
        self.examination = Examination(trained)
        self._trained = trained
        self.repaired = lru_cache(maxsize=4)(self._repaired)

    def is_whole(self, arch: Architecture) -> bool:
        return arch.stages == self.run.space.chain(arch.donor, arch.resolution).whole.stages

    def whole(self, donor: str, resolution: int) -> Whole:
        """Return a trained donor at this resolution, with views of its training images."""
        trained = self._trained
        chain = self.run.space.chain(donor, resolution, trained.supernet.outputs)
        return Whole.of(trained.supernet, chain, trained.cached.training, self.run.plan.least_crop)

    def tuned(self, arch: Architecture, seconds: float, on_progress: OnProgress) -> Supernet:
        """Return the network repaired and then distilled, in no more than about `seconds`."""
        supernet = self._rebuilt(arch)
        batch = {key: distil.RECIPE.defaults[key] for key in ("batch", "mu")}
        settings = replace(self.run.settings, warmup_steps=0, **batch)
        images = self.examination.training_set
        steps = self._steps(arch)
        peak = _FROZEN_RATE if supernet.is_frozen else _RATE

        def losses(number: int) -> Iterator[Tensor]:
            step = Step(number, supernet, [arch], settings, self.run.plan.least_crop)
            return distil.losses(step, images)

        def is_taken(number: int) -> bool:
            """Skip a step that is overdue, so that the learning rate still falls to zero."""
            return monotonic() - started < seconds * (1 + number) / steps

        factors = layer_rates(arch)
        optimiser = new_optimiser(supernet.weights, settings.weight_decay, factors, BETAS)
        learner = Learner(
            supernet.weights, optimiser, losses, lambda number: peak * ramped_cosine(number, steps)
        )
        started = monotonic()
        advance = counter(on_progress, "Fine-tuning the winner", steps)
        train([learner], range(steps), advance, is_taken=is_taken)
        return supernet

    def _steps(self, arch: Architecture) -> int:
        steps = _STEPS
        if self._trained.supernet.device.type == "cpu":
            affordable = int(_TUNING_MACS / arch.macs(self.run.domain.classes))
            steps = min(steps, max(affordable, FEWEST_STEPS))
        return min(steps, self.run.settings.total_steps)  # a run that was asked to be short

    def _repaired(self, arch: Architecture) -> Supernet:
        """Return weights for the network, with no gradient step.

        Features shift with the resolution. Batch norm of its own absorbs that, but a frozen donor
        keeps its statistics, and so needs a new classifier outside its trained range.
        """
        shared = self._trained.supernet
        is_in_range = self.run.plan.has_trained(arch.donor, arch.resolution)
        has_shifted = shared.is_frozen and not is_in_range
        if self.is_whole(arch) and not has_shifted:
            return shared
        return self._rebuilt(arch)

    def _rebuilt(self, arch: Architecture) -> Supernet:
        whole = self.whole(arch.donor, arch.resolution)
        examples = self.examination.training_set
        assert examples.targets is not None
        return whole.in_supernet(self._trained.supernet, arch, examples.taught, examples.targets)


def supernet_for(trained: Trained, arch: Architecture) -> Supernet:
    """Return a supernet that has weights for this network of any run, with no gradient step."""
    return (
        Rewriter(trained).repaired(arch) if isinstance(trained.run, DonorRun) else trained.supernet
    )
