"""What a timing belongs to. Measurements made under different conditions never mix."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, TypedDict

IMPORTED = "imported"  # the kind of hardware that a file does not name
UNKNOWN = "unknown"  # and its runtime


@dataclass(frozen=True)
class Hardware:
    """A model of device, with nothing that tells one unit from another."""

    kind: str
    model: str
    platform: str

    @property
    def is_known(self) -> bool:
        """Whether a device could be matched with it."""
        return self.kind != IMPORTED

    def __str__(self) -> str:
        return f"{self.model}, {self.platform}"


@dataclass(frozen=True)
class Conditions:
    """A new condition goes here and in `ConditionOptions`. Older tables read as its default."""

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
        """Those that a user chooses. The runtime's version is whichever is installed."""
        return {name: getattr(self, name) for name in DEFAULTS if name != "runtime_version"}

    def __str__(self) -> str:
        parts = [
            "unknown runtime"
            if self.runtime == UNKNOWN
            else f"{self.runtime} {self.runtime_version}".strip(),
            self.accelerator != "cpu" and self.accelerator,
            self.precision,
            f"{self.threads} thread{'s' * (self.threads > 1)}",
            self.cores != "any" and f"cores {self.cores}",
            self.batch > 1 and f"batch {self.batch}",
        ]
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
    return "+".join(sorted({part for backend in backends for part in backend.split("+")}))
