"""What all kinds of site do: search in step with each other, then fine-tune a winner alone."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lutnas.errors import InputError
from lutnas.nas.ccdnas.decisions import Decisions, Logs
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.search.scores import Score
from lutnas.nas.search.strategies import Propose, ladder
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training import loop
from lutnas.nas.training.checkpoints import Checkpoint, Tensors
from lutnas.nas.training.loop import Learner
from lutnas.nas.training.processes import ProcessGroup
from lutnas.nas.training.settings import ramped_cosine
from lutnas.progress import OnProgress, Progress, counter
from lutnas.spaces import Architecture

TUNING_FILE = "tuning.safetensors"


class Site(ABC):
    """One site of a fleet, in a chain space or on photos. The sites average `shared`."""

    def __init__(
        self,
        number: int,
        settings: Settings,
        decisions: Decisions,
        supernet: Supernet,
        shared: Tensors,
        optimiser: torch.optim.Optimizer,
    ) -> None:
        self.number = number
        self.settings = settings
        self.decisions = decisions
        self.supernet = supernet  # the one that is being trained
        self.searched = supernet
        self.shared = shared
        self.history: dict[int, Tensor] = {}  # the options' probabilities, by step
        self.carried: Tensors = {}  # from one step to the next
        self.learner = Learner(shared, optimiser, self.search_losses, self._search_rate)

    @abstractmethod
    def search_losses(self, step: int) -> Iterator[Tensor]: ...

    @abstractmethod
    def final_logs(self) -> Logs:
        """Return the matcher's log probabilities for this site."""

    def proposals(self) -> tuple[Propose, Score]:
        """Return a proposer of the most probable architectures that fit, and their score."""
        logs = self.final_logs()
        propose = partial(ladder, partial(self.decisions.most_probable, logs))
        return propose, Score(partial(self.decisions.log_probability, logs), lambda block: 0)

    @abstractmethod
    def loss(self, arch: Architecture, rng: np.random.Generator) -> Tensor:
        """Return the loss on a batch of the site's images."""

    @abstractmethod
    def tuning_optimiser(self, arch: Architecture) -> torch.optim.Optimizer: ...

    def begin_tuning(self, arch: Architecture) -> None:
        """Take weights for this network from the searched ones, which stay as they are."""
        self.supernet = copy(self.searched).to(self.searched.device)

    def tuning_steps(self, arch: Architecture) -> int:
        return self.settings.finetune_steps

    def finish(self, arch: Architecture) -> None:  # noqa: B027, few sites need it
        """Make any last change to the weights. It is called once, between tuning and export."""

    def credits(self, arch: Architecture) -> dict[str, str]:
        return {}

    def generator(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, self.number, step])

    def save(self, folder: Path, step: int, request: object) -> None:
        history = {str(step): chances for step, chances in self.history.items()}
        extras = {"carried": self.carried, "history": history}
        checkpoint = self.learner.checkpoint(step, extras, request=request)
        checkpoint.write(folder / f"search-{step}.safetensors")

    def restore(self, path: Path) -> None:
        with Checkpoint.opened(path) as checkpoint:
            self.learner.restore(checkpoint)
            for key, each in checkpoint.extras.get("carried", {}).items():
                self.carried[key] = each.to(self.supernet.device)
            history = checkpoint.extras.get("history", {}).items()
            self.history = self.history or dict(sorted((int(step), each) for step, each in history))

    def _search_rate(self, step: int) -> float:
        return self.settings.learning_rate * ramped_cosine(step, self.settings.steps)


def search_together(
    sites: Mapping[Path, Site],
    processes: ProcessGroup,
    requests: Mapping[Path, object],
    on_progress: OnProgress,
) -> None:
    """Run the search from the latest common checkpoint. `sites` are this process's, by folder."""
    settings = next(iter(sites.values())).settings
    done = _last_common_step(list(sites), processes)
    if done:
        on_progress(Progress(f"Going on from step {done} of {settings.steps}."))
        for folder, site in sites.items():
            site.restore(saved(folder)[done])

    def share(step: int) -> None:
        is_due = step % settings.sync_every == 0 or step == settings.steps
        if is_due and settings.ablation != "single-device":
            average(list(sites.values()), processes)

    def save(step: int) -> None:
        for folder, site in sites.items():
            site.save(folder, step, requests[folder])
        processes.wait()  # earlier checkpoints are deleted only when every site has this one
        for folder in sites:
            for saved_step, path in saved(folder).items():
                if saved_step != step:
                    path.unlink()

    learners = [site.learner for site in sites.values()]
    advance = counter(on_progress, "Searching", settings.steps - done)
    loop.train(learners, range(done, settings.steps), advance, after_step=share, save=save)


def fine_tune(
    site: Site,
    arch: Architecture,
    folder: Path,
    source: str,
    on_progress: OnProgress,
) -> None:
    """Train the site's winner, resuming a checkpoint only if it is of the same winner.

    `source` identifies the search that chose the winner.
    """
    settings = site.settings
    steps = site.tuning_steps(arch)
    advance = counter(on_progress, f"Fine-tuning {folder.name}", steps)
    site.begin_tuning(arch)
    learner = Learner(
        site.supernet.weights,
        site.tuning_optimiser(arch),
        losses=lambda step: [site.loss(arch, site.generator(settings.steps + step))],
        learning_rate=lambda step: settings.learning_rate * ramped_cosine(step, steps),
    )
    path = folder / TUNING_FILE
    subject = [str(arch), source, steps]
    done = 0
    if path.exists():
        with Checkpoint.opened(path) as checkpoint:
            if checkpoint.facts["subject"] == subject:
                learner.restore(checkpoint)
                done = min(checkpoint.step, steps)
                on_progress(Progress(f"Going on from step {done} of fine-tuning {folder.name}."))
    for _ in range(done):
        advance()

    def save(step: int) -> None:
        learner.checkpoint(step, {}, subject=subject).write(path)

    loop.train([learner], range(done, steps), advance, save=save)
    site.finish(arch)


@torch.no_grad()
def average(sites: Sequence[Site], processes: ProcessGroup) -> None:
    """Average the shared weights over all sites (section III.F).

    Every process has the same number of sites.
    """
    totals, *others = [list(site.shared.values()) for site in sites]
    for tensors in others:
        for total, tensor in zip(totals, tensors, strict=True):
            total += tensor
    processes.add_up(totals)
    for total, *copies in zip(totals, *others, strict=True):
        total /= len(sites) * processes.size
        for other in copies:
            other.copy_(total)


def saved(folder: Path) -> dict[int, Path]:
    """Return the search's checkpoints in a folder, by step."""
    matches = (re.fullmatch(r"search-(\d+)\.safetensors", path.name) for path in folder.glob("*"))
    return {int(match[1]): folder / match[0] for match in matches if match}


def _last_common_step(folders: list[Path], processes: ProcessGroup) -> int:
    """Return the latest step of which every site, in any process, has a checkpoint."""
    parts = processes.gather([set(saved(folder)) for folder in folders])
    by_site = [steps for part in parts for steps in part]
    done = max(set.intersection(*by_site), default=0)
    if not done and max(set.union(*by_site), default=0) > loop.CHECKPOINT_STEPS:
        raise InputError(
            "The sites' folders hold no checkpoint of one same step. Put back the folder that "
            "was moved, or choose another --out."
        )
    return done
