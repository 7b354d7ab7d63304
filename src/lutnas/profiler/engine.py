"""What the profiler asks of a runtime on a device, wherever that runs."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from lutnas.conditions import Conditions
from lutnas.devices import Device
from lutnas.errors import InputError, RunError

DEFAULT_TIMEOUT_S = 120.0

Kind = Literal["block", "network", "file"]


@dataclass(frozen=True)
class Tools:
    """Programs of the user's that stand in for the defaults."""

    runner: str | None = None
    runtime_lib: str | None = None
    agent: str | None = None


class ModelFile(NamedTuple):
    kind: Kind
    shape: tuple[int, ...]  # of the input, as NCHW
    content: bytes | Path


class Calls(NamedTuple):
    at_s: float  # by the device's clock
    ms: list[float]
    core: int | None = None


class RefusedError(RunError):
    """The runtime is well, and says that this cannot be done."""


class Timer(Protocol):
    """Holds models by number and times them. Any call may raise `RefusedError` or `LostError`."""

    def load(self, model: int, file: ModelFile) -> str:
        """Return the provider or delegate that took the model."""

    def time(self, requests: Sequence[tuple[int, int, int]]) -> Iterator[Calls]:
        """Each request is a model, a count of warm-up calls and a count of timed ones."""

    def compute(self, model: int, values: bytes) -> bytes:
        """The output for an input, both raw float32 in the runtime's own layout."""

    def drop(self, model: int) -> None: ...

    def close(self) -> None: ...


class Engine(Protocol):
    @property
    def version(self) -> str: ...

    @property
    def launches_each_visit(self) -> bool:
        """Then a visit costs far more than its calls, so there are fewer and longer ones."""

    def check(self, device: Device, conditions: Conditions) -> None:
        """Refuse what it cannot do on this device."""

    def start(self, device: Device, conditions: Conditions) -> Timer: ...


def timeout_s() -> float:
    text = os.environ.get("LUTNAS_TIMEOUT") or DEFAULT_TIMEOUT_S
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"LUTNAS_TIMEOUT is {text!r}. Give it in seconds, such as 300.")
