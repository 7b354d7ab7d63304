"""A site in a chain space, as in the paper: it trains the supernet and the matcher together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.nas.ccdnas.customiser import (
    RATES,
    Customiser,
    consistency_loss,
    draw,
    latency_loss,
    log_probabilities,
    moved_averages,
)
from lutnas.nas.ccdnas.decisions import Decisions, Picks
from lutnas.nas.ccdnas.mixed_supernet import mixed
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.ccdnas.sites import Site
from lutnas.nas.search.scores import Score
from lutnas.nas.search.solver import best_in_chain
from lutnas.nas.search.strategies import Propose, ladder
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training.loop import new_optimiser
from lutnas.spaces import Architecture

LATENCY_SAMPLES = 64
_WEIGHT_DECAY = 3e-5
_SHIFT = 1 / 32
_LABEL_SMOOTHING = 0.1
_BASELINE_RATE = 0.2
_HISTORY_ROWS = 60


@dataclass(frozen=True)
class Holdings:
    """A site's own data. `features` are the ResNet's, of a sample of the images.

    They and `device_vector` are on the fleet's scale.
    """

    number: int
    images: Images
    features: Tensor
    device_vector: Tensor
    latency_ms: Callable[[Picks], NDArray[np.float64]]
    budget_ms: float
    flip: bool = True


class ChainSite(Site):
    def __init__(self, own: Holdings, decisions: Decisions, settings: Settings) -> None:
        self.own = own
        self.decisions = decisions
        self.options = decisions.options
        device = own.features.device
        self.supernet = Supernet(decisions.domain, settings.seed).to(device)
        with torch.random.fork_rng(devices=[]):  # every site starts from the same values
            torch.default_generator.manual_seed(settings.seed)
            sizes = own.features.shape[1], len(own.device_vector)
            self.customiser = Customiser(decisions.counts, *sizes).to(device)
        shared = self.supernet.weights | dict(self.customiser.named_parameters())
        super().__init__(own.number, settings, shared, new_optimiser(shared, _WEIGHT_DECAY))

    def search_losses(self, step: int) -> Iterator[Tensor]:
        """Yield the loss of Eq. 10."""
        settings = self.settings
        own = self.own
        carried = self.carried
        rng = self.generator(step)
        images, labels = self._batch(rng)
        batch_mean = own.features[rng.integers(len(own.features), size=settings.batch)].mean(0)
        carried["averages"] = moved_averages(carried.get("averages"), batch_mean)
        logs, dataset = self.customiser(carried["averages"], own.device_vector)
        picks = draw(logs, LATENCY_SAMPLES, rng)
        loss = (
            self._task_loss(logs, picks[:1], images, labels)
            + settings.consistency_weight * consistency_loss(dataset, carried.get("last", dataset))
            + settings.diversity_weight * self.customiser.matcher.diversity_loss()
            + settings.latency_weight * latency_loss(logs, picks, own.latency_ms, own.budget_ms)
        )
        carried["last"] = dataset.detach()
        history_every = -(-settings.steps // _HISTORY_ROWS)  # rounded up
        if step % history_every == 0 or step + 1 == settings.steps:
            self.history[step] = logs.detach().exp().cpu()
        yield loss

    @torch.no_grad()
    def final_logs(self) -> NDArray[np.float32]:
        """Return the log probabilities for the mean of all the features (Eq. 2)."""
        mean = self.own.features.mean(0).repeat(len(RATES), 1)
        return np.asarray(self.customiser(mean, self.own.device_vector)[0].cpu().numpy())

    def proposals(self) -> tuple[Propose, Score]:
        decisions = self.decisions
        share = decisions.log_probability(self.final_logs())

        def log_probability(arch: Architecture) -> float:
            return sum(map(share, decisions.links, (c for stage in arch.stages for c in stage)))

        score = Score(log_probability, lambda block: 0)
        best = partial(best_in_chain, decisions.chain, score.surrogate, bonus=share)
        return partial(ladder, best), score

    def loss(self, arch: Architecture, rng: np.random.Generator) -> Tensor:
        images, labels = self._batch(rng)
        return _cross_entropy(self.supernet(arch, images), labels)

    def tuning_optimiser(self) -> torch.optim.Optimizer:
        return new_optimiser(self.supernet.weights, _WEIGHT_DECAY)

    def _task_loss(self, logs: Tensor, picks: Picks, images: Tensor, labels: Tensor) -> Tensor:
        """Return the classification loss.

        A sampled path passes no gradient to the probabilities, so a score-function term does.
        """
        if self.settings.supernet == "mixed":
            return _cross_entropy(mixed(self.supernet, self.decisions, logs, images), labels)
        arch = self.decisions.architecture(picks[0])
        loss = _cross_entropy(self.supernet(arch, images), labels)
        baseline = self.carried.get("baseline", loss.detach())
        self.carried["baseline"] = baseline.lerp(loss.detach(), _BASELINE_RATE)
        return loss + (loss.detach() - baseline) * log_probabilities(logs, picks)[0]

    def _batch(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        images = self.own.images
        device = self.supernet.device
        chosen = images[rng.integers(len(images), size=self.settings.batch)]
        view = views.weak(views.to_tensor(chosen.pixels(), device), rng, self.own.flip, _SHIFT)
        return views.normalised(view), torch.as_tensor(chosen.labels, device=device)


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, label_smoothing=_LABEL_SMOOTHING)
