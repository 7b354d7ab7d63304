"""What every device offers, and the channel to a program that runs on one."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from lutnas.conditions import Hardware
from lutnas.errors import RunError
from lutnas.progress import OnProgress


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


class Device(Protocol):
    @property
    def name(self) -> str:
        """The name of the device's tables. It is never a serial, since tables are shared."""

    @property
    def unit(self) -> str:
        """An identifier that tells this device from every other attached one."""

    @property
    def hardware(self) -> Hardware: ...

    @property
    def system(self) -> str:
        """The operating system's release, which a table records but is not tied to."""

    @property
    def is_remote(self) -> bool:
        """Whether the device is a phone or a board.

        Such a device may throttle, is timed alongside other work, and is slow to send data to.
        """

    @property
    def slowdowns_pass(self) -> bool:
        """Whether the device's slowdowns are temporary, as those from heat are.

        If so, timings that all fell within a slowdown are worth taking again.
        """

    @property
    def details(self) -> Mapping[str, Any]:
        """Further fields of `AttachedDevice`, which a listing of devices shows."""

    @property
    def memory_bytes(self) -> int:
        """The memory that all loaded models may take together."""

    def choose_cores(self, cores: str | None, threads: int) -> str:
        """Return the cores as a table records them. Refuse cores that the device lacks."""

    def examine(self) -> list[Finding]:
        """Check the parts of the device's current state that affect timing."""

    def health(self) -> Health:
        """Read the device's current heat and charge."""

    def settle(self, on_progress: OnProgress) -> Health | None:
        """Wait until the device is fit to be timed. Return its health, if that was read."""

    def recover(self, patience_s: float, on_progress: OnProgress) -> bool:
        """Wait for the device if it is disconnected, and return whether it was."""


class DeviceFinder(Protocol):
    """Finds the devices of one family, such as phones. `devices.FAMILIES` lists the finders."""

    kinds: tuple[str, ...]  # the values of `Hardware.kind` that it finds
    usual_names: list[str]  # known without looking for any device
    advice: str  # tells users how else to name such a device

    def is_table_name(self, name: str) -> bool:
        return name in self.usual_names

    def is_address(self, name: str) -> bool:
        return False

    def table_name(self, name: str) -> str:
        return name

    def survey(self) -> tuple[list[Device], list[str]]:
        """Return the devices that are ready, and a message for each device that is not."""

    def find(self, name: str) -> Device | None:
        """Return the device with this name, or None if this finder does not know the name."""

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


class Channel(Protocol):
    def send(self, data: bytes) -> None: ...

    def readline(self, timeout_s: float) -> bytes:
        """Return a whole line or raise `LostError`, since a cut-off time would read as short."""

    def close(self) -> None: ...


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
