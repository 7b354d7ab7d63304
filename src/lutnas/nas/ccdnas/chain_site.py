"""A site in a chain space, as in the paper: it trains the supernet and the matcher together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.nas.ccdnas.chain_decisions import ChainDecisions
from lutnas.nas.ccdnas.decisions import Logs, Picks
from lutnas.nas.ccdnas.matcher import (
    RATES,
    Matcher,
    draw,
    excess,
    expected,
    log_probabilities,
    moved_averages,
)
from lutnas.nas.ccdnas.mixed_supernet import mixed
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.ccdnas.sites import Site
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
    decisions: ChainDecisions

    def __init__(self, own: Holdings, decisions: ChainDecisions, settings: Settings) -> None:
        self.own = own
        device = own.features.device
        supernet = Supernet(decisions.domain, settings.seed).to(device)
        sizes = own.features.shape[1], len(own.device_vector)
        self.matcher = Matcher.seeded(decisions.counts, *sizes, settings.seed).to(device)
        shared = supernet.weights | dict(self.matcher.named_parameters())
        optimiser = new_optimiser(shared, _WEIGHT_DECAY)
        super().__init__(own.number, settings, decisions, supernet, shared, optimiser)

    def search_losses(self, step: int) -> Iterator[Tensor]:
        """Yield the loss of Eq. 10."""
        settings = self.settings
        own = self.own
        carried = self.carried
        rng = self.generator(step)
        images, labels = self._batch(rng)
        batch_mean = own.features[rng.integers(len(own.features), size=settings.batch)].mean(0)
        carried["averages"] = moved_averages(carried.get("averages"), batch_mean)
        logs, dataset = self.matcher(carried["averages"], own.device_vector[None])
        picks = draw(logs, LATENCY_SAMPLES, rng)
        over = excess(own.latency_ms(picks[0])[None] / own.budget_ms)
        loss = (
            self._task_loss(logs, picks[:, :1], images, labels)
            + self.matcher.penalty(dataset, carried.get("last"), settings)
            + settings.latency_weight * expected(logs, picks, over)
        )
        carried["last"] = dataset.detach()
        history_every = math.ceil(settings.steps / _HISTORY_ROWS)
        if step % history_every == 0 or step + 1 == settings.steps:
            self.history[step] = logs[0].detach().exp().cpu()
        yield loss

    @torch.no_grad()
    def final_logs(self) -> Logs:
        mean = self.own.features.mean(0).repeat(len(RATES), 1)  # of all the features (Eq. 2)
        [logs], _ = self.matcher(mean, self.own.device_vector[None])
        return np.asarray(logs.cpu().numpy())

    def loss(self, arch: Architecture, rng: np.random.Generator) -> Tensor:
        images, labels = self._batch(rng)
        return _cross_entropy(self.supernet(arch, images), labels)

    def tuning_optimiser(self, arch: Architecture) -> torch.optim.Optimizer:
        return new_optimiser(self.supernet.weights, _WEIGHT_DECAY)

    def _task_loss(self, logs: Tensor, picks: Picks, images: Tensor, labels: Tensor) -> Tensor:
        """Return the classification loss.

        A sampled path passes no gradient to the probabilities, so a score-function term does.
        """
        if self.settings.supernet == "mixed":
            return _cross_entropy(mixed(self.supernet, self.decisions, logs[0], images), labels)
        arch = self.decisions.architecture(picks[0, 0])
        loss = _cross_entropy(self.supernet(arch, images), labels)
        baseline = self.carried.get("baseline", loss.detach())
        self.carried["baseline"] = baseline.lerp(loss.detach(), _BASELINE_RATE)
        return loss + (loss.detach() - baseline) * log_probabilities(logs, picks)[0, 0]

    def _batch(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        images = self.own.images
        device = self.supernet.device
        chosen = images[rng.integers(len(images), size=self.settings.batch)]
        view = views.weak(views.to_tensor(chosen.pixels(), device), rng, self.own.flip, _SHIFT)
        return views.normalised(view), torch.as_tensor(chosen.labels, device=device)


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, label_smoothing=_LABEL_SMOOTHING)
