"""Teaching the matcher which rewritten donor suits which images, device and budget.

A site has one device, and tables are cheap. So the matcher is also shown made-up devices, which
put random prices on each kind of work, and mixtures of those with the sites' own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lutnas.nas.ccdnas.donor_decisions import DonorDecisions, Table
from lutnas.nas.ccdnas.matcher import RATES, FleetScale, Matcher, draw, excess, expected
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.training.loop import Learner, new_optimiser, train
from lutnas.nas.training.processes import ProcessGroup
from lutnas.nas.training.settings import ramped_cosine
from lutnas.predictors.features import COUNTS, counts

STEPS = 1500
_HISTORY_ROWS = 40
_LEARNING_RATE = 3e-3
_DEVICES = 16  # in a step, a site's own first
_SAMPLES = 32
_DAMAGE_UNIT = 0.01  # of damage, that weighs as much as 1 in Eq. 10's other terms
_TEMPERATURE = 0.004  # as damage. Choices that differ by less stay about as likely
_WARMTH = 25  # times that, at the first step
_DATASET_WEIGHT = 4
_CONCENTRATION = 0.5  # of the prices. Below 1, a few kinds of work take most of a device's time
_LOWEST_BUDGET = 0.6  # of the fastest whole network's time
_LEAST_SHARE = 0.003  # of a network's time; a cheaper block is as good as free
_SHARE_WEIGHT = 0.5  # since there are many more blocks than networks


class Profile(NamedTuple):
    """The mean of a site's features, its standard error, and latencies as shares of its budget."""

    mean: Tensor
    error: Tensor
    latencies: Table

    @classmethod
    def of(cls, features: Tensor, latencies: Table) -> "Profile":
        return cls(features.mean(0), features.std(0) / math.sqrt(len(features)), latencies)


class Devices:
    """Made-up devices for these decisions, and the features of any device (Eq. 6)."""

    def __init__(self, decisions: DonorDecisions) -> None:
        self.decisions = decisions
        # Each donor's blocks are compared at its highest resolution.
        self._shown = [*{each.donor: n for n, each in enumerate(decisions.networks)}.values()]

    @cached_property
    def _kinds(self) -> Table:
        """A table for each kind of work that the networks have, in which they average 1."""
        tables = np.array([self._amounts(kind) for kind in range(len(COUNTS))])
        means = self.decisions.wholes(tables).mean(1)
        return np.asarray(tables[means > 0] / means[means > 0, None, None, None])

    def drawn(self, own: Table, count: int, rng: np.random.Generator) -> Table:
        """Return `count` devices with random budgets. Half are partly like `own`."""
        prices = rng.dirichlet([_CONCENTRATION] * len(self._kinds), count)
        made_up = np.tensordot(prices, self._kinds, 1)
        likeness = (rng.random(count) * (np.arange(count) % 2))[:, None, None, None]
        real = own / self.decisions.wholes(own[None]).mean()
        tables = likeness * real + (1 - likeness) * made_up
        wholes = self.decisions.wholes(tables)
        logs = rng.uniform(np.log(_LOWEST_BUDGET * wholes.min(1)), np.log(1.2 * wholes.max(1)))
        return np.asarray(tables / np.exp(logs)[:, None, None, None])

    def features(self, tables: Table) -> Tensor:
        """Return how far each whole network is over the budget, and which blocks are dear."""
        overshoots = np.log(self.decisions.wholes(tables))
        dearness = _SHARE_WEIGHT * (self._log_shares(tables) - self._usual_shares)
        return torch.tensor(np.hstack([np.tanh(2 * overshoots), dearness])).float()

    @cached_property
    def _usual_shares(self) -> NDArray[np.float64]:
        return self._log_shares(self._kinds.mean(0, keepdims=True))

    def _log_shares(self, tables: Table) -> NDArray[np.float64]:
        wholes = self.decisions.wholes(tables)[:, self._shown]
        shares = tables[:, self._shown] / wholes[..., None, None]
        is_block = self._kinds[:, self._shown].sum(0) > 0
        return np.asarray(np.log(shares[:, is_block] + _LEAST_SHARE))

    def _amounts(self, kind: int) -> Table:
        return self.decisions.costs(lambda block: counts([block])[0, kind])


@dataclass(frozen=True)
class PhotoMatcher:
    """A matcher, with what turns a site's profile into its inputs."""

    matcher: Matcher
    devices: Devices
    scale: FleetScale
    settings: Settings

    @classmethod
    def untrained(
        cls, decisions: DonorDecisions, scale: FleetScale, settings: Settings
    ) -> "PhotoMatcher":
        devices = Devices(decisions)
        width = devices.features(decisions.costs(lambda block: 1)[None]).shape[1]
        matcher = Matcher.seeded(decisions.counts, len(scale.centre), width, settings.seed)
        return cls(matcher, devices, scale, settings)

    def __call__(self, mean: Tensor, tables: Table) -> tuple[Tensor, Tensor]:
        """Return the log probabilities for each table, and the dataset features behind them."""
        dataset = self.scale(mean) * self.settings.sees_data / math.sqrt(len(mean))
        devices = self.devices.features(tables) * self.settings.sees_device
        found: tuple[Tensor, Tensor] = self.matcher(
            _DATASET_WEIGHT * dataset.repeat(len(RATES), 1), devices
        )
        return found

    @torch.no_grad()
    def logs(self, profile: Profile) -> Tensor:
        return self(profile.mean, profile.latencies[None])[0][0]


def trained_matcher(
    decisions: DonorDecisions,
    own: Sequence[Profile],
    losses: Sequence[Table],
    settings: Settings,
    processes: ProcessGroup,
) -> tuple[PhotoMatcher, list[dict[int, Tensor]]]:
    """Return the matcher trained on Eq. 10, and the probabilities of these sites by step.

    A site's task loss is the sum of its `losses` over a network's choices. The sites exchange
    those and their profiles once, and every process then trains the same matcher.
    """
    sites = _of_every_site(own, losses, processes)
    scale = FleetScale.of([profile.mean[None] for profile, _ in sites], processes.alone())
    matcher = PhotoMatcher.untrained(decisions, scale, settings)
    histories = [dict[int, Tensor]() for _ in own]
    last_features: dict[int, Tensor] = {}

    def step_losses(step: int) -> Iterator[Tensor]:
        number = step % len(sites)
        profile, task_losses = sites[number]
        rng = np.random.default_rng([settings.seed, step])
        tables = profile.latencies[None]
        if settings.sees_device:
            tables = np.r_[tables, matcher.devices.drawn(profile.latencies, _DEVICES - 1, rng)]
        noise = torch.as_tensor(rng.standard_normal(len(profile.mean), np.float32))
        logs, features = matcher(profile.mean + noise * profile.error, tables)
        picks = draw(logs, _SAMPLES, rng)
        over = excess(decisions.totals(tables, picks))
        cost = _task_loss(logs, task_losses) + settings.latency_weight * expected(logs, picks, over)
        entropy = -(logs.exp() * logs.nan_to_num(neginf=0)).sum((1, 2)).mean()
        penalty = matcher.matcher.penalty(features, last_features.get(number), settings)
        last_features[number] = features.detach()
        # It starts warm, or every site would settle on one compromise before it is told apart.
        temperature = _TEMPERATURE * _WARMTH ** max(1 - 2 * step / STEPS, 0)
        yield (cost - temperature * entropy) / _DAMAGE_UNIT + penalty

    def record(done: int) -> None:
        if done % math.ceil(STEPS / _HISTORY_ROWS) == 1 or done == STEPS:
            for history, profile in zip(histories, own, strict=True):
                history[done - 1] = matcher.logs(profile).exp()

    def rate(step: int) -> float:
        return _LEARNING_RATE * ramped_cosine(step, STEPS)

    weights: dict[str, Tensor] = dict(matcher.matcher.named_parameters())
    learner = Learner(weights, new_optimiser(weights, 0), step_losses, rate)
    train([learner], range(STEPS), report=lambda: None, after_step=record)
    return matcher, histories


def _task_loss(logs: Tensor, losses: Table) -> Tensor:
    """Return the expected loss, exactly, as the mean over the devices.

    Links count even after an early end. Otherwise ending would hide their untrained choices, and
    the matcher would settle on that.
    """
    chances = logs.exp()
    by_network = torch.einsum("rdo,ndo->rn", chances[:, 1:], logs.new_tensor(losses[:, 1:]))
    by_network = by_network + logs.new_tensor(losses[:, 0, 0])
    return (chances[:, 0, : len(losses)] * by_network).sum(1).mean()


def _of_every_site(
    own: Sequence[Profile], losses: Sequence[Table], processes: ProcessGroup
) -> list[tuple[Profile, Table]]:
    rows = zip(own, losses, strict=True)
    parts = processes.gather(
        [[each.tolist() for each in (*profile, loss)] for profile, loss in rows]
    )
    return [
        (Profile(torch.tensor(mean), torch.tensor(error), np.array(latencies)), np.array(loss))
        for part in parts
        for mean, error, latencies, loss in part
    ]
