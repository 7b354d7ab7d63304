"""Any space of choices as a list of decisions, which is all that the matcher knows of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lutnas.spaces import Architecture, Limit

Picks = NDArray[np.int64]  # the last axis holds an option's index for each decision
Logs = NDArray[np.float32]  # log probabilities, by decision and option


class Decisions(ABC):
    options: dict[str, list[str]]  # the names of each decision's options

    @property
    def counts(self) -> list[int]:
        return [len(each) for each in self.options.values()]

    @abstractmethod
    def architecture(self, picks: Picks) -> Architecture: ...

    @abstractmethod
    def log_probability(self, logs: Logs, arch: Architecture) -> float:
        """Return that of the likeliest picks that make this network."""

    @abstractmethod
    def most_probable(self, logs: Logs, limits: Sequence[Limit]) -> Architecture | None:
        """Return the likeliest network within the limits, or None if there is none."""
