"""One site of a fleet on photos: its copy of the donors, and what it teaches them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.nas.ccdnas.photo_start import Start, classifier_names
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.ccdnas.sites import Site
from lutnas.nas.recipes import distil
from lutnas.nas.runs.donor_plan import BETAS, LEAST_CROP
from lutnas.nas.search.scores import Score
from lutnas.nas.search.strategies import Propose
from lutnas.nas.training.loop import new_optimiser
from lutnas.spaces import Architecture, Limit

_ABSENT = -20.0  # on the logit of a class that a site does not have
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
        return _ABSENT * (self.labels.sum(0) == 0)

    def overshoots(self, options: list[Architecture]) -> Tensor:
        """Return the log of each option's latency as a share of the budget."""
        times = [sum(map(self.limit.cost, arch.blocks(self.classes).values())) for arch in options]
        return (torch.tensor(times) / self.limit.most).log()


class PhotoSite(Site):
    """A site on photos. `logs` are its log probabilities for the start's options."""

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
        self.supernet = start.supernet(device)
        self.options = {"network": [f"{arch.donor} {arch.resolution}" for arch in start.options]}
        optimiser = self._new_optimiser()
        shared = {
            name: weight
            for name, weight in self.supernet.weights.items()
            if weight.requires_grad and name.endswith((".weight", ".bias", ".scale"))
        }
        super().__init__(own.number, settings, shared, optimiser)
        self.history = history

    def proposals(self) -> tuple[Propose, Score]:
        """Return a proposer of the trained options that fit, and their log probability as score."""
        logs = dict(zip(self.start.options, self.logs.tolist(), strict=True))
        domain = replace(self.supernet.domain, space=self.start.space)

        def propose(limits: list[Limit]) -> list[Architecture]:
            return [arch for arch in self.start.trained if domain.fits(arch, limits)]

        return propose, Score(logs.__getitem__, lambda block: 0)

    def credits(self, arch: Architecture) -> dict[str, str]:
        return self.start.plan.credits(arch.donor, self.start.teacher)

    def search_losses(self, step: int) -> Iterator[Tensor]:
        """Yield each donor's loss on this site's images, at one of the fleet's resolutions."""
        options = self.start.options
        rng = self.generator(step)
        for student in self.start.plan.students:
            chances = (self.logs.exp() + self.start.mix).double().numpy() + 1e-9
            chances *= [arch.donor == student.donor for arch in options]
            arch = options[rng.choice(len(options), p=chances / chances.sum())]
            yield self.loss(arch, rng)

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
        outputs = distil.all_outputs(self.supernet, arch, images)
        absent = functional.pad(own.absent, [0, self.start.plan.feature_targets]).to(device)
        return distil.loss(outputs + absent, self.targets[rows].to(device), own.classes)

    def tuning_optimiser(self) -> torch.optim.Optimizer:
        return self._new_optimiser(_TUNING_RATE)

    @torch.no_grad()
    def finish(self, arch: Architecture) -> None:
        """Fold the offset of the absent classes into the classifier's bias."""
        bias = self.supernet.weights[classifier_names(arch.donor)[1]]
        bias[: self.own.classes] += self.own.absent.to(bias.device)

    def _new_optimiser(self, rate: float = 1) -> torch.optim.Optimizer:
        factors = self.start.plan.rate_factors(self.start.space)
        scaled = {start: rate * factor for start, factor in factors.items()}
        return new_optimiser(self.supernet.weights, _WEIGHT_DECAY, scaled, BETAS)
