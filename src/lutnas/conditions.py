"""What a timing belongs to. Measurements made under different conditions never mix."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lutnas.stored import build

IMPORTED = "imported"  # the kind of hardware that a file does not name
UNKNOWN = "unknown"  # and its runtime


@dataclass(frozen=True)
class Hardware:
    """A model of device, with nothing that tells one unit from another."""

    kind: str
    model: str
    platform: str

    def __str__(self) -> str:
        return f"{self.model}, {self.platform}"


@dataclass(frozen=True)
class Conditions:
    hardware: Hardware
    runtime: str
    runtime_version: str
    accelerator: str
    threads: int
    cores: str
    precision: str
    batch: int

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Conditions":
        return build(cls, fields, hardware=build(Hardware, fields["hardware"]))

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


def join_backends(backends: Iterable[str]) -> str:
    return "+".join(sorted({part for backend in backends for part in backend.split("+")}))
