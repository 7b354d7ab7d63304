"""What the search and the fine-tuning ask of a site, in a chain space or on photos."""

from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.search.scores import Score
from lutnas.nas.search.strategies import Propose
from lutnas.nas.supernet.network import Supernet
from lutnas.spaces import Architecture


class Learner(Protocol):
    number: int
    settings: Settings
    supernet: Supernet
    shared: dict[str, Tensor]  # what the sites average
    options: dict[str, list[str]]  # by decision
    history: dict[int, Tensor]  # their probabilities, by step

    def search_step(self, step: int) -> None: ...

    def save(self, path: Path, request: object) -> None: ...

    def restore(self, path: Path) -> None: ...

    def proposals(self) -> tuple[Propose, Score]: ...

    def tuning_optimiser(self) -> torch.optim.Optimizer: ...

    def loss(self, arch: Architecture, rng: np.random.Generator) -> Tensor:
        """Return the loss on a batch of the site's images."""

    def finish(self, arch: Architecture) -> None:
        """Make any last change to the weights. It is called once, between tuning and export."""

    def credits(self, arch: Architecture) -> dict[str, str]: ...
