"""What every device offers, and the channel to a program that runs on one."""

import re
from typing import Protocol

from lutnas.conditions import Hardware
from lutnas.errors import RunError


class Device(Protocol):
    @property
    def name(self) -> str:
        """Tells this unit from every other attached one."""

    @property
    def hardware(self) -> Hardware: ...

    @property
    def accelerators(self) -> tuple[str, ...]:
        """The default comes first."""

    def choose_cores(self, cores: str | None) -> str:
        """The cores as a table records them. Cores that the device lacks are refused."""


class LostError(RunError):
    """A program or a link is gone, or cannot be trusted. Starting again may do better."""


class Channel(Protocol):
    def send(self, data: bytes) -> None: ...

    def readline(self, timeout_s: float) -> bytes:
        """A whole line, or `LostError`: a time that was cut off would read as a short one."""

    def close(self) -> None: ...


def normalise_cores(cores: str) -> str:
    """One spelling for each set, so that `1,0` and `0-1` find the same table."""
    numbers: set[int] = set()
    for part in str(cores).split(","):
        if not (match := re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", part)):
            return cores
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ",".join(map(str, sorted(numbers))) or cores
