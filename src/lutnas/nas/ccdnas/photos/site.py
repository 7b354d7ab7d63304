"""One site of a fleet on photos: its copy of the donors, and what it teaches them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.nas.ccdnas.photos.heads import ABSENT
from lutnas.nas.ccdnas.photos.start import Start, classifier_names
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.donors.teaching import LEAST_CROP, taught_loss
from lutnas.nas.matchnas.state import SHORT_MEMORY
from lutnas.nas.matchnas.steps import mixed_precision
from lutnas.nas.search.scores import Score
from lutnas.nas.search.strategies import Propose
from lutnas.nas.training import checkpoints
from lutnas.nas.training.optimiser import new_optimiser, step_at_rate
from lutnas.nas.training.schedule import ramped_cosine
from lutnas.spaces import Architecture, Limit

_MOST_IMAGES = 2000  # a teacher takes minutes for more
_WEIGHT_DECAY = 0.02
_LABELLED_SHARE = 4  # one in so many of a batch, at the least
_TUNING_RATE = 0.5


@dataclass(frozen=True)
class Photos:
    """One site's images, of which the first `labelled` have labels, and its budget."""

    number: int
    images: Images
    labelled: int
    classes: int
    limit: Limit
    flip: bool

    @classmethod
    def of(cls, number: int, data: Data, classes: int, limit: Limit, flip: bool) -> "Photos":
        labelled = data.labelled[np.random.default_rng(0).permutation(len(data.labelled))]
        others = data.pool[~np.isin(data.pool.digests, labelled.digests)]
        images = labelled + others[: max(_MOST_IMAGES - len(labelled), 0)]
        return cls(number, images, len(labelled), classes, limit, flip)

    @cached_property
    def labels(self) -> Tensor:
        labels = torch.as_tensor(self.images.labels[: self.labelled])
        return functional.one_hot(labels, self.classes).float()

    @cached_property
    def absent(self) -> Tensor:
        """An offset on the logits, so that a site does not teach against a class that it lacks."""
        return ABSENT * (self.labels.sum(0) == 0)

    def overshoots(self, options: list[Architecture]) -> Tensor:
        """Return the log of each option's latency as a share of the budget."""
        times = [sum(map(self.limit.cost, arch.blocks(self.classes).values())) for arch in options]
        return (torch.tensor(times) / self.limit.most).log()


class PhotoSite:
    """A site's learner. `logs` are its log probabilities for the start's options."""

    def __init__(
        self,
        own: Photos,
        start: Start,
        targets: Tensor,
        logs: Tensor,
        history: dict[int, Tensor],
        settings: Settings,
        device: torch.device,
    ) -> None:
        self.own = own
        self.start = start
        self.targets = targets
        self.logs = logs
        self.history = history
        self.settings = settings
        self.supernet = start.supernet(device)
        self.number = own.number
        self._optimiser = self._new_optimiser()
        self.options = {"network": [f"{arch.donor} {arch.resolution}" for arch in start.options]}
        self.shared = {
            name: weight
            for name, weight in self.supernet.weights.items()
            if weight.requires_grad and name.endswith((".weight", ".bias", ".scale"))
        }

    def proposals(self) -> tuple[Propose, Score]:
        """Return a proposer of the trained options that fit, and their log probability as score."""
        logs = dict(zip(self.start.options, self.logs.tolist(), strict=True))
        domain = replace(self.supernet.domain, space=self.start.space)

        def propose(limits: list[Limit]) -> list[Architecture]:
            return [arch for arch in self.start.trained if domain.fits(arch, limits)]

        return propose, Score(logs.__getitem__, lambda block: 0)

    def credits(self, arch: Architecture) -> dict[str, str]:
        return self.start.plan.credits(arch.donor, self.start.teacher)

    def search_step(self, step: int) -> None:
        """Train every donor on this site's images, at the resolutions that the fleet will use."""
        settings = self.settings
        options = self.start.options
        rng = np.random.default_rng([settings.seed, self.own.number, step])
        self._optimiser.zero_grad()
        for pupil in self.start.plan.pupils:
            chances = (self.logs.exp() + self.start.mix).double().numpy() + 1e-9
            chances *= [arch.donor == pupil.donor for arch in options]
            arch = options[rng.choice(len(options), p=chances / chances.sum())]
            torch.autograd.backward(self.loss(arch, rng))
        step_at_rate(self._optimiser, settings.learning_rate * ramped_cosine(step, settings.steps))

    def loss(self, arch: Architecture, rng: np.random.Generator) -> Tensor:
        own = self.own
        batch = self.settings.batch
        device = self.supernet.device
        labelled_count = batch // _LABELLED_SHARE
        labelled_rows = rng.integers(own.labelled, size=labelled_count)
        other_rows = rng.integers(len(own.images), size=batch - labelled_count)
        rows = np.r_[labelled_rows, other_rows]
        crops = views.cropped(own.images[rows].pixels(), rng, arch.resolution, LEAST_CROP)
        images = views.normalised(views.weak(views.to_tensor(crops, device), rng, own.flip, 0))
        with mixed_precision(device):
            outputs = self.supernet.run(arch.graph(self.supernet.outputs), images).float()
        absent = functional.pad(own.absent, [0, self.start.plan.hints]).to(device)
        return taught_loss(outputs + absent, self.targets[rows].to(device), own.classes)

    def tuning_optimiser(self) -> torch.optim.Optimizer:
        return self._new_optimiser(_TUNING_RATE)

    @torch.no_grad()
    def finish(self, arch: Architecture) -> None:
        """Fold the offset of the absent classes into the classifier's bias."""
        bias = self.supernet.weights[classifier_names(arch.donor)[1]]
        bias[: self.own.classes] += self.own.absent.to(bias.device)

    def save(self, path: Path, request: object) -> None:
        optimiser = checkpoints.optimiser_tensors(self._optimiser, self.shared)
        checkpoints.write(path, {"shared": self.shared, "optimiser": optimiser}, request=request)

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        with checkpoints.opened(path) as (groups, _):
            for name, tensor in self.shared.items():
                tensor.copy_(groups["shared"][name])
            checkpoints.restore_optimiser(self._optimiser, self.shared, groups["optimiser"])

    def _new_optimiser(self, rate: float = 1) -> torch.optim.Optimizer:
        plan = self.start.plan
        pupils = [replace(each, rate_factor=rate * each.rate_factor) for each in plan.pupils]
        factors = replace(plan, pupils=pupils).rate_factors(self.start.space)
        return new_optimiser(self.supernet.weights, _WEIGHT_DECAY, factors, SHORT_MEMORY)
