"""What every device offers, and what finds the devices of one family."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from lutnas.conditions import Hardware
from lutnas.errors import RunError
from lutnas.progress import OnProgress

MEMORY_BYTES = 1400 * 2**20  # the most that loaded models take on a computer or a board


class Health(NamedTuple):
    """A device's heat and charge. A value that the device does not report is None."""

    thermal_status: int | None
    hottest_c: float | None
    battery_c: float | None
    battery_percent: int | None


class Finding(NamedTuple):
    """The result of checking something that a profile depends on. A `fix` marks a problem."""

    name: str
    detail: str
    fix: str = ""
    is_fatal: bool = True  # matters only if there is a fix

    @classmethod
    def of_storage(cls, free_bytes: int | None, needed_bytes: int) -> "Finding":
        if free_bytes is None:
            return cls("free space", "it does not tell")
        fix = f"Free {needed_bytes / 1e9:g} GB." if free_bytes < needed_bytes else ""
        is_fatal = free_bytes < needed_bytes / 4  # most profiles need far less than `needed_bytes`
        return cls("free space", f"{free_bytes / 1e9:.1f} GB", fix, is_fatal)


@dataclass
class Device(ABC):
    """Something to time models on. The defaults suit a device that tells nothing of its state."""

    name: str  # of its tables. It is never a serial, since tables are shared
    unit: str  # tells it from every other attached device, and is the same over every link to it
    hardware: Hardware
    system: str  # the operating system's release, which a table records but is not tied to
    memory_bytes: int  # that all loaded models may take together

    # A phone or a board throttles for a while, is timed alongside other work, and is slow to reach.
    is_remote: ClassVar[bool] = False

    @property
    def details(self) -> dict[str, Any]:
        """Further fields of `AttachedDevice`, which a listing of devices shows."""
        return {}

    @abstractmethod
    def choose_cores(self, cores: str | None, threads: int) -> str:
        """Return the cores as a table records them. Refuse cores that the device lacks."""

    def examine(self) -> list[Finding]:
        """Check the parts of the device's current state that affect timing."""
        return []

    def health(self) -> Health:
        """Read the device's current heat and charge."""
        return Health(None, None, None, None)

    def settle(self, on_progress: OnProgress) -> Health | None:
        """Wait until the device is fit to be timed. Return its health, if that was read."""
        return None

    def recover(self, patience_s: float, on_progress: OnProgress) -> bool:
        """Wait for the device if it is disconnected, and return whether it was."""
        return False


class DeviceFinder(ABC):
    """Finds the devices of one family, such as phones. `devices.FAMILIES` lists the finders."""

    kinds: tuple[str, ...]  # the values of `Hardware.kind` that it finds
    usual_names: tuple[str, ...] = ()  # known without looking for any device
    advice = ""  # tells users how else to name such a device

    def is_table_name(self, name: str) -> bool:
        return name in self.usual_names

    def is_address(self, name: str) -> bool:
        return False

    def table_name(self, name: str) -> str:
        return name

    @abstractmethod
    def survey(self) -> tuple[list[Device], list[str]]:
        """Return the devices that are ready, and a message for each device that is not."""

    @abstractmethod
    def find(self, name: str) -> Device | None:
        """Return the device with this name, or None if this finder does not know the name."""

    @abstractmethod
    def like(self, hardware: Hardware, name: str) -> Mapping[str, Device]:
        """Return the devices that may have this hardware, keyed by a name unique to each."""

    def examine(self, name: str) -> list[Finding]:
        """Check this computer's tools for reaching the named device, or any if `name` is empty."""
        return []

    def private_words(self, name: str) -> list[str]:
        """Return the serials and addresses that a message about the device may contain."""
        return []


class LostError(RunError):
    """A program or a link is gone, or cannot be trusted. Restarting it may help."""


def normalise_cores(cores: str) -> str:
    """Return one spelling for a set of cores, so that `1,0` and `0-1` find the same table."""
    numbers: set[int] = set()
    for part in str(cores).split(","):
        match = re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", part)
        if not match:
            return cores
        first = int(match[1])
        last = int(match[2] or match[1])
        numbers.update(range(first, last + 1))
    return ",".join(map(str, sorted(numbers))) or cores
