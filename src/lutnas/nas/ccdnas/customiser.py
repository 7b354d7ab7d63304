"""From a site's images and device to a probability for every option of every decision."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from lutnas.nas.ccdnas.decisions import Picks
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


def consistency_loss(now: Tensor, before: Tensor) -> Tensor:
    """Return the squared change of the dataset features (Eq. 5)."""
    return (now - before.detach()).square().sum()


def device_features(inputs: int) -> nn.Module:
    """Return the network of Eq. 6. It reads the operators' log latencies, then the log budget."""
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.Tanh(), nn.Linear(_HIDDEN, _DEVICE_WIDTH))


class PrototypeMatcher(nn.Module):
    """Eq. 7, for operators and shapes alike. Rows are decisions, padded to the longest."""

    is_option: Tensor

    def __init__(self, counts: Sequence[int], inputs: int) -> None:
        super().__init__()
        # The prototypes start short, since only directions count, and short vectors turn quickly.
        self.prototypes = nn.Parameter(0.1 * torch.randn(len(counts), max(counts), inputs))
        is_option = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
        self.register_buffer("is_option", is_option, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return the log probability of each option of each decision."""
        logits = functional.normalize(self.prototypes, dim=2) @ features
        return logits.masked_fill(~self.is_option, -torch.inf).log_softmax(1)

    def diversity_loss(self) -> Tensor:
        """Return L_reg, the sum of the cosine similarities between each decision's prototypes."""
        units = functional.normalize(self.prototypes, dim=2) * self.is_option[..., None]
        return (units @ units.mT).triu(1).sum()


class Customiser(nn.Module):
    def __init__(self, counts: Sequence[int], dataset_inputs: int, device_inputs: int) -> None:
        super().__init__()
        self.dataset = DatasetFeatures(dataset_inputs)
        self.device = device_features(device_inputs)
        self.matcher = PrototypeMatcher(counts, len(RATES) * _DATASET_WIDTH + _DEVICE_WIDTH)

    def forward(self, averages: Tensor, device_vector: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log probabilities, and the dataset features behind them."""
        dataset = self.dataset(averages)
        return self.matcher(torch.cat([dataset, self.device(device_vector)])), dataset


def draw(logs: Tensor, count: int, rng: np.random.Generator) -> Picks:
    """Sample `count` sets of picks from the log probabilities, by the Gumbel-max trick."""
    noise = rng.gumbel(size=(count, *logs.shape))
    return np.asarray((logs.detach().cpu().numpy() + noise).argmax(2))


def log_probabilities(logs: Tensor, picks: Picks) -> Tensor:
    return logs.gather(1, torch.as_tensor(picks.T, device=logs.device)).sum(0)


def latency_loss(
    logs: Tensor, picks: Picks, latency_ms: Callable[[Picks], NDArray[np.float64]], budget_ms: float
) -> Tensor:
    """Return the loss of Eqs. 8 and 9, as a share of the budget. Only its gradient has meaning.

    Each sample's baseline is the mean cost of the others, which leaves the estimate unbiased.
    """
    costs = logs.new_tensor(np.maximum(latency_ms(picks) / budget_ms - 1, 0))
    baselines = (costs.sum() - costs) / (len(costs) - 1)
    return (log_probabilities(logs, picks) * (costs - baselines)).mean()
