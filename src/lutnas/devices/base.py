"""What every device offers, and the channel to a program that runs on one."""

import re
from typing import NamedTuple, Protocol

from lutnas.conditions import Hardware
from lutnas.errors import RunError
from lutnas.progress import OnProgress


class Health(NamedTuple):
    """What a phone says of its heat and charge; None for what it does not tell."""

    thermal_status: int | None
    hottest_c: float | None
    battery_c: float | None
    battery_percent: int | None


class Device(Protocol):
    @property
    def name(self) -> str:
        """What its tables are called. Never a serial number, since tables are shared."""

    @property
    def unit(self) -> str:
        """Tells it from every other attached device."""

    @property
    def hardware(self) -> Hardware: ...

    @property
    def system(self) -> str:
        """The operating system's release, which a table records but is not tied to."""

    @property
    def accelerators(self) -> tuple[str, ...]:
        """The default comes first."""

    @property
    def memory_bytes(self) -> int:
        """How much the loaded models may take together."""

    def choose_cores(self, cores: str | None, threads: int) -> str:
        """The cores as a table records them. Cores that the device lacks are refused."""

    def settle(self, on_progress: OnProgress) -> Health | None:
        """Wait until it is fit to be timed. Returns a reading if it took one."""

    def recover(self, patience_s: float, on_progress: OnProgress) -> bool:
        """Wait for it if it is gone, and say whether it was."""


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
