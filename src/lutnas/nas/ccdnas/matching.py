"""Teaching the matcher which network suits which images and which device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lutnas.nas.ccdnas.customiser import RATES, Customiser, FleetScale, consistency_loss
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.training.loop import Learner, new_optimiser, train
from lutnas.nas.training.processes import ProcessGroup
from lutnas.nas.training.settings import ramped_cosine

STEPS = 240
_HISTORY_EVERY = 6
_LEARNING_RATE = 3e-3
_TEMPERATURE = 0.01  # a share of variance. Networks that differ by less are about as likely
_OTHER_BUDGETS = (-0.6, -0.45, -0.3, -0.15, 0.15, 0.3, 0.45)  # as logs, for sites that join later


class Profile(NamedTuple):
    """A site's features: a row for each image, and the log of each option's share of its budget."""

    images: Tensor
    overshoots: Tensor


@dataclass(frozen=True)
class Matcher:
    customiser: Customiser
    scale: FleetScale
    settings: Settings

    @classmethod
    def untrained(cls, options: int, scale: FleetScale, settings: Settings) -> "Matcher":
        with torch.random.fork_rng(devices=[]):  # every site starts from the same values
            torch.default_generator.manual_seed(settings.seed)
            return cls(Customiser([options], len(scale.centre), options), scale, settings)

    def __call__(self, images: Tensor, overshoots: Tensor) -> tuple[Tensor, Tensor]:
        """Return each option's log probability, and the dataset features behind it."""
        dataset = self.scale(images.mean(0)) * self.settings.sees_data / math.sqrt(images.shape[1])
        device = torch.tanh(4 * overshoots) * self.settings.sees_device  # what fits, or nearly
        logs, features = self.customiser(4 * dataset.repeat(len(RATES), 1), device)
        return logs[0], features


def trained_matcher(
    sites: Sequence[Profile], losses: Sequence[Tensor], settings: Settings, processes: ProcessGroup
) -> tuple[Matcher, list[dict[int, Tensor]]]:
    """Return the trained matcher, and each site's probabilities by step.

    `losses` are each site's, for every option. There are so few options that every step weighs
    them all, so no estimator's noise decides.
    """
    scale = FleetScale.of([each.images for each in sites], processes)
    matcher = Matcher.untrained(len(losses[0]), scale, settings)
    histories = [dict[int, Tensor]() for _ in sites]
    generator = torch.Generator()

    def matcher_losses(step: int) -> Iterator[Tensor]:
        for (images, overshoots), loss, history in zip(sites, losses, histories, strict=True):
            generator.manual_seed(settings.seed * STEPS + step)
            sample = images[torch.randint(len(images), [len(images)], generator=generator)]
            shift = _OTHER_BUDGETS[step % len(_OTHER_BUDGETS)] * settings.sees_device
            logs, features = matcher(images, overshoots)
            others, sampled = matcher(sample, overshoots - shift)
            if step % _HISTORY_EVERY == 0 or step + 1 == STEPS:
                history[step] = logs.detach().exp()[None]
            # The sites' gradients must add up alike, however they are divided among processes.
            yield processes.size * (
                -(_wanted(loss, overshoots, settings) @ logs)
                - _wanted(loss, overshoots - shift, settings) @ others
                + settings.consistency_weight * consistency_loss(sampled, features)
                + settings.diversity_weight * matcher.customiser.matcher.diversity_loss()
            )

    def rate(step: int) -> float:
        return _LEARNING_RATE * ramped_cosine(step, STEPS)

    weights: dict[str, Tensor] = dict(matcher.customiser.named_parameters())
    learner = Learner(weights, new_optimiser(weights, 0), matcher_losses, rate, processes)
    train([learner], range(STEPS), report=lambda: None)
    matcher.customiser.requires_grad_(False)
    return matcher, histories


def _wanted(losses: Tensor, overshoots: Tensor, settings: Settings) -> Tensor:
    """Return the target probabilities: a softmax of the losses, penalised over the budget."""
    excess = torch.where(overshoots > 0, 1 + overshoots, 0)
    return torch.softmax(-(losses + settings.latency_weight * excess) / _TEMPERATURE, 0)
