"""One site of a fleet on photos: its copy of the donors, and what it teaches them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.nas.ccdnas.decisions import Logs
from lutnas.nas.ccdnas.photo_start import Start, classifier_names
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.ccdnas.sites import Site
from lutnas.nas.recipes import distil
from lutnas.nas.rewriting.whole import Whole
from lutnas.nas.runs.donor_plan import BETAS, LEAST_CROP, layer_rates
from lutnas.nas.training.loop import new_optimiser
from lutnas.spaces import Architecture, Block, Limit

_ABSENT = -20.0  # on the logit of a class that a site does not have
_MOST_IMAGES = 2000  # a teacher takes minutes for more
_WEIGHT_DECAY = 0.02
_LABELLED_SHARE = 4  # one in so many of a batch, at the least
_TUNING_RATE = 0.5
_REWRITTEN_STEPS = 4  # times as many, to make up for the rewrites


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
        labelled = data.labelled.shuffled()
        images = labelled + data.unlabelled[: max(_MOST_IMAGES - len(labelled), 0)]
        return cls(number, images, len(labelled), classes, limit, flip)

    @cached_property
    def labels(self) -> Tensor:
        labels = torch.as_tensor(self.images.labels[: self.labelled])
        return functional.one_hot(labels, self.classes).float()

    @cached_property
    def absent(self) -> Tensor:
        """An offset on the logits, so that a site does not teach against a class that it lacks."""
        return _ABSENT * (self.labels.sum(0) == 0)

    def share_of_budget(self, block: Block) -> float:
        return self.limit.cost(block) / self.limit.most

    def overshoots(self, options: list[Architecture]) -> Tensor:
        """Return the log of each option's latency as a share of the budget."""
        blocks = (arch.blocks(self.classes).values() for arch in options)
        return torch.tensor([sum(map(self.share_of_budget, each)) for each in blocks]).log()


class PhotoSite(Site):
    """A site on photos. `logs` are the matcher's for it."""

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
        supernet = start.supernet(device)
        factors = start.plan.rate_factors(start.space)
        optimiser = new_optimiser(supernet.weights, _WEIGHT_DECAY, factors, BETAS)
        shared = {
            name: weight
            for name, weight in supernet.weights.items()
            if weight.requires_grad and name.endswith((".weight", ".bias", ".scale"))
        }
        super().__init__(own.number, settings, start.decisions, supernet, shared, optimiser)
        self.history = history

    def final_logs(self) -> Logs:
        return np.asarray(self.logs.numpy())

    def credits(self, arch: Architecture) -> dict[str, str]:
        return self.start.plan.credits(arch.donor, self.start.teacher)

    def search_losses(self, step: int) -> Iterator[Tensor]:
        """Yield each donor's loss on this site's images, at one of the fleet's resolutions."""
        options = self.start.options
        rng = self.generator(step)
        for student in self.start.plan.students:
            chances = (self.logs[0, : len(options)].exp() + self.start.mix).double().numpy() + 1e-9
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

    def begin_tuning(self, arch: Architecture) -> None:
        super().begin_tuning(arch)
        if self._is_rewritten(arch):
            chain = self.start.space.chain(arch.donor, arch.resolution, self.supernet.outputs)
            whole = Whole.of(self.supernet, chain, self.own.images.shuffled(), LEAST_CROP)
            self.supernet = whole.in_supernet(self.supernet, arch, self.own.images, self.targets)

    def tuning_steps(self, arch: Architecture) -> int:
        return self.settings.finetune_steps * (_REWRITTEN_STEPS if self._is_rewritten(arch) else 1)

    def tuning_optimiser(self, arch: Architecture) -> torch.optim.Optimizer:
        rate = _TUNING_RATE * self.start.plan.student(arch.donor).rate_factor
        factors = {start: rate * factor for start, factor in layer_rates(arch).items()}
        return new_optimiser(self.supernet.weights, _WEIGHT_DECAY, factors, BETAS)

    @torch.no_grad()
    def finish(self, arch: Architecture) -> None:
        """Fold the offset of the absent classes into the classifier's bias."""
        bias = self.supernet.weights[classifier_names(arch.donor)[1]]
        bias[: self.own.classes] += self.own.absent.to(bias.device)

    def _is_rewritten(self, arch: Architecture) -> bool:
        return arch.stages != self.start.space.chain(arch.donor, arch.resolution).whole.stages
