"""The settings of a training run, and its learning rate at each step."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lutnas._util.units import check_choice, check_range
from lutnas.errors import InputError

WARMUP_BATCH = 64
_RAMP_STEPS = 30


class Method(NamedTuple):
    """Which subnets a step trains, and which of them makes the pseudo-labels."""

    subnets: Literal["largest and random", "random", "one"]
    labeller: Literal["largest", "itself"] | None


METHODS = {
    "matchnas": Method("largest and random", "largest"),  # Eq. 12
    "spos": Method("random", None),  # Eq. 2
    "spos-fixmatch": Method("random", "itself"),  # Eq. 7
    "fixmatch": Method("one", "itself"),  # Eqs. 5 and 6
    "control": Method("largest and random", None),
}
_RANGES = {
    "steps": (0, 10**7),
    "warmup_steps": (0, 10**7),
    "batch": (2, 4096),
    "mu": (1, 100),
    "subnets": (1, 32),
    "seed": (0, 2**32),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A step has `batch` labelled images and `mu` times as many unlabelled ones.

    The defaults are those of the paper, where it gives them.
    """

    method: str = "matchnas"
    steps: int = 1000
    warmup_steps: int = 150
    batch: int = 16
    mu: int = 10
    subnets: int = 4
    threshold: float = 0.95
    learning_rate: float = 3e-4
    warmup_learning_rate: float = 3e-4
    weight_decay: float = 3e-5
    sandwich: bool | int = False  # a program may have given these as 0 or 1
    strong_students: bool | int = False
    flip: bool | int = True
    shift: float = 1 / 8
    init: str = "auto"
    teacher: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("method", self.method, list(METHODS))
        for name, bounds in _RANGES.items():
            check_range(name.replace("_", " "), getattr(self, name), *bounds)
        for name in ("threshold", "learning_rate", "warmup_learning_rate", "weight_decay", "shift"):
            value = getattr(self, name)
            if not 0 <= value <= 1:
                raise InputError(f"{name.replace('_', ' ')} is {value}. Give a number from 0 to 1.")
        if self.sandwich and not (self.trains_largest and self.subnets > 1):
            raise InputError("--sandwich needs matchnas or control, and two subnets or more.")
        if self.strong_students and self.method != "matchnas":
            raise InputError("Only matchnas has students. Leave out --strong-students.")

    @property
    def trains_largest(self) -> bool:
        """Whether every step trains the largest subnet, beside others."""
        return METHODS[self.method].subnets == "largest and random"

    @property
    def total_steps(self) -> int:
        return self.warmup_steps + self.steps

    def learning_rate_at(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.warmup_learning_rate * ramped_cosine(step, self.warmup_steps)
        return self.learning_rate * ramped_cosine(step - self.warmup_steps, self.steps)


def ramped_cosine(done: int, length: int) -> float:
    """Return the learning rate as a share of its peak.

    It ramps up while Adam's averages fill, and follows a cosine down.
    """
    ramp = min(1, (done + 1) / min(_RAMP_STEPS, 1 + length / 10))
    return ramp * (1 + math.cos(math.pi * done / length)) / 2
