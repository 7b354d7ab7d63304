"""The conditions under which a latency is measured. Timings from different ones never mix."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

IMPORTED = "imported"  # the kind of hardware, when an imported file names none
UNKNOWN = "unknown"  # the runtime, when an imported file names none
_WITH_GPU = "; GPU "


@dataclass(frozen=True)
class Hardware:
    """A model of device, with nothing that tells one unit from another."""

    kind: str
    model: str
    platform: str

    @property
    def is_known(self) -> bool:
        """Whether the hardware is described well enough to match a device with it."""
        return self.kind != IMPORTED

    @property
    def abi(self) -> str:
        """A phone's or a board's binary interface, which follows the system's name."""
        return self.platform.partition(" ")[2]

    @property
    def is_x86(self) -> bool:
        return any(word in self.platform.lower() for word in ("x86", "amd64"))

    @property
    def host(self) -> "Hardware":
        """The hardware as a device describes itself, which names no GPU."""
        return replace(self, model=self.model.partition(_WITH_GPU)[0])

    def with_gpu(self, name: str) -> "Hardware":
        return replace(self, model=f"{self.host.model}{_WITH_GPU}{name}") if name else self.host

    def __str__(self) -> str:
        return f"{self.model}, {self.platform}"


@dataclass(frozen=True)
class Conditions:
    """The hardware and runtime settings of a measurement.

    Add a new condition both here and to `ConditionOptions`. Older tables get its default.
    """

    hardware: Hardware
    runtime: str = UNKNOWN
    runtime_version: str = ""
    accelerator: str = "cpu"
    threads: int = 1
    cores: str = "any"
    precision: str = "fp32"
    batch: int = 1

    @property
    def settings(self) -> dict[str, Any]:
        """The conditions that a user chooses. The runtime's version is whichever is installed."""
        return {name: getattr(self, name) for name in DEFAULTS if name != "runtime_version"}

    def __str__(self) -> str:
        if self.runtime == UNKNOWN:
            parts = ["unknown runtime"]
        else:
            parts = [f"{self.runtime} {self.runtime_version}".strip()]
        if self.accelerator != "cpu":
            parts.append(self.accelerator)
        parts.append(self.precision)
        parts.append(f"{self.threads} threads" if self.threads > 1 else f"{self.threads} thread")
        if self.cores != "any":
            parts.append(f"cores {self.cores}")
        if self.batch > 1:
            parts.append(f"batch {self.batch}")
        return ", ".join(part for part in parts if part)


class ConditionOptions(TypedDict, total=False):
    runtime: str | None
    runtime_version: str | None
    accelerator: str | None
    threads: int | None
    cores: str | None
    precision: str | None
    batch: int | None


DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Conditions)[1:]}
COUNTS = [name for name, default in DEFAULTS.items() if type(default) is int]
MOST_COUNT = 1024
_DEFAULTS_BY_KIND = {
    "android": {"cores": "big"},
    "linux": {"cores": "big"},
    "cuda": {"accelerator": "gpu"},
    "mps": {"accelerator": "gpu"},
}


def defaults_on(hardware: Hardware) -> dict[str, Any]:
    return DEFAULTS | _DEFAULTS_BY_KIND.get(hardware.kind, {})


def join_backends(backends: Iterable[str]) -> str:
    """Merge backend names into one sorted name joined by "+", without repeats."""
    return "+".join(sorted({part for backend in backends for part in backend.split("+")}))
