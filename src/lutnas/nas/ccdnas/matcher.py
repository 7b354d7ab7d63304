"""From a site's images and device to a probability for every option of every decision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from lutnas.nas.ccdnas.decisions import Picks
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.training.processes import ProcessGroup

RATES = (0.5, 0.1, 0.01)  # eta, the weight of the new batch
_DATASET_WIDTH = 16
_DEVICE_WIDTH = 48
_HIDDEN = 64


class FleetScale(NamedTuple):
    """One scale for all the sites' features, on which what tells them apart stands out."""

    centre: Tensor
    spread: Tensor

    @classmethod
    def of(cls, own: Sequence[Tensor], processes: ProcessGroup) -> "FleetScale":
        """Return the scale of all the sites' features.

        Each site has one row or more, and shares only the mean of its rows.
        """
        parts = processes.gather([each.mean(0).tolist() for each in own])
        means = np.array([mean for part in parts for mean in part])
        centre = means.mean(axis=0)
        spread = max(np.sqrt(np.square(means - centre).mean()), 0.1 * centre.std(), 1e-6)
        return cls(torch.tensor(centre).float(), torch.tensor(spread).float())

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread


def on_fleet_scale(own: Sequence[Tensor], processes: ProcessGroup) -> list[Tensor]:
    scale = FleetScale.of(own, processes)
    return [scale(each).to(processes.device) for each in own]


class DatasetFeatures(nn.Module):
    """Eqs. 2 to 4: a layer G for each moving average of the ResNet's features."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, _DATASET_WIDTH) for _ in RATES)

    def forward(self, averages: Tensor) -> Tensor:
        return torch.cat([layer(each) for layer, each in zip(self.layers, averages, strict=True)])


def moved_averages(averages: Tensor | None, batch_mean: Tensor) -> Tensor:
    """Return the moving averages of Eq. 3, a row for each rate. They start at the first batch."""
    if averages is None:
        return batch_mean.repeat(len(RATES), 1)
    return averages.lerp(batch_mean, averages.new_tensor(RATES)[:, None])


def device_features(inputs: int) -> nn.Module:
    """Return the network of Eq. 6. It reads the operators' log latencies, then the log budget."""
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.Tanh(), nn.Linear(_HIDDEN, _DEVICE_WIDTH))


class Prototypes(nn.Module):
    """Eq. 7, for operators and shapes alike. Rows are decisions, padded to the longest."""

    is_option: Tensor

    def __init__(self, counts: Sequence[int], inputs: int) -> None:
        super().__init__()
        # The prototypes start short, since only directions count, and short vectors turn quickly.
        self.prototypes = nn.Parameter(0.1 * torch.randn(len(counts), max(counts), inputs))
        is_option = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
        self.register_buffer("is_option", is_option, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return the log probability of each option of each decision, for each row of features."""
        units = functional.normalize(self.prototypes, dim=2)
        logits = torch.einsum("dof,rf->rdo", units, features)
        return logits.masked_fill(~self.is_option, -torch.inf).log_softmax(2)

    def diversity_loss(self) -> Tensor:
        """Return L_reg, the sum of the cosine similarities between each decision's prototypes."""
        units = functional.normalize(self.prototypes, dim=2) * self.is_option[..., None]
        return (units @ units.mT).triu(1).sum()


class Matcher(nn.Module):
    def __init__(self, counts: Sequence[int], dataset_inputs: int, device_inputs: int) -> None:
        super().__init__()
        self.dataset = DatasetFeatures(dataset_inputs)
        self.device = device_features(device_inputs)
        self.matcher = Prototypes(counts, len(RATES) * _DATASET_WIDTH + _DEVICE_WIDTH)

    @classmethod
    def seeded(
        cls, counts: Sequence[int], dataset_inputs: int, device_inputs: int, seed: int
    ) -> "Matcher":
        """Return a matcher that starts from the same values at every site."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(counts, dataset_inputs, device_inputs)

    def forward(self, averages: Tensor, devices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log probabilities for each row of `devices`, and the dataset features."""
        dataset = self.dataset(averages)
        features = torch.cat([dataset.expand(len(devices), -1), self.device(devices)], 1)
        return self.matcher(features), dataset

    def penalty(self, dataset: Tensor, before: Tensor | None, settings: Settings) -> Tensor:
        """Return Eq. 10's terms for changing dataset features (Eq. 5), and for like prototypes."""
        change = (dataset - (dataset if before is None else before).detach()).square().sum()
        likeness = self.matcher.diversity_loss()
        return settings.consistency_weight * change + settings.diversity_weight * likeness


def draw(logs: Tensor, count: int, rng: np.random.Generator) -> Picks:
    """Sample `count` sets of picks for each device's log probabilities."""
    ends = logs.detach().exp().cumsum(2).cpu().numpy()[:, None]
    points = rng.random((len(logs), count, logs.shape[1], 1), np.float32) * ends[..., -1:]
    return np.asarray((points > ends).sum(3))


def log_probabilities(logs: Tensor, picks: Picks) -> Tensor:
    """Return the log probability of each set of picks, with a row for each device."""
    return logs.gather(2, torch.as_tensor(picks, device=logs.device).mT).sum(1)


def excess(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the cost of Eq. 9, for latencies that are shares of their budget."""
    return np.maximum(shares - 1, 0)


def expected(logs: Tensor, picks: Picks, costs: NDArray[np.float64]) -> Tensor:
    """Return the loss of Eq. 8, whose gradient is that of the picks' expected cost.

    Each sample's baseline is the mean cost of the others, which leaves the estimate unbiased.
    """
    own = logs.new_tensor(costs)
    baselines = (own.sum(1, keepdim=True) - own) / (own.shape[1] - 1)
    return (log_probabilities(logs, picks) * (own - baselines)).mean()
