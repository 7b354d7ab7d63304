"""What the profiler asks of a back end: an `Engine` starts a `Timer`, which times model files."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from lutnas.backends import Backend, require_backend
from lutnas.conditions import Conditions, Hardware
from lutnas.devices import Device
from lutnas.errors import InputError, RunError
from lutnas.runtimes import get_runtime
from lutnas.runtimes.description import Feed
from lutnas.runtimes.model import Model, random_input
from lutnas.spaces import Block
from lutnas.spaces.blocks import lower

DEFAULT_TIMEOUT_S = 120.0
MAX_CALLS = 256  # in one request, as in agent.c

_SELF_TEST_MODEL = 65535
_SELF_TEST_TOLERANCE = {"fp32": 0.01, "fp16": 0.03, "int8": 0.25}  # of the largest output
_SELF_TEST_BLOCKS = [
    "conv-r16-i3-o16-k3-s2-hswish",
    "mbconv-r8-i16-m48-o16-k5-s1-se16-relu-res",
    "pool-r8-i16-o16",
    "classifier-r1-i16-o6",
]

ModelKind = Literal["block", "network", "file", "probe", "profiled"]


@dataclass(frozen=True)
class Tools:
    """The user's own programs, which replace the default ones."""

    runner: str | None = None
    runtime_lib: str | None = None
    agent: str | None = None


class ModelFile(NamedTuple):
    kind: ModelKind
    shape: tuple[int, ...]  # of the input, as NCHW
    content: bytes | Path
    feeds: tuple[Feed, ...] | None = None  # replaces `shape` if the inputs differ from ours

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)


class Calls(NamedTuple):
    at_s: float  # by the device's clock
    ms: list[float]
    core: int | None = None


class Startup(NamedTuple):
    """The costs of starting a model. Each is None if the program does not report it.

    The memory is how much the process has grown since the load.
    """

    load_ms: float | None = None
    first_call_ms: float | None = None
    peak_memory_mb: float | None = None


class RefusedError(RunError):
    """The runtime still works, but has refused this request."""


class SelfTestError(RunError):
    """The runtime runs, but its output is wrong."""


class Timer(Protocol):
    """Holds models by number and times them. Any call may raise `RefusedError` or `LostError`."""

    def load(self, model: int, file: ModelFile) -> str:
        """Load a model, and return the provider or delegate that took it."""

    def time(
        self, requests: Sequence[tuple[int, int, int]], period_ms: float = 0
    ) -> Iterator[Calls]:
        """Yield the timed calls of each request.

        A request is a model, a count of warm-up calls and a count of timed ones. Timed calls begin
        `period_ms` apart, or as soon as they can.
        """

    def startup(self, model: int) -> Startup:
        """Return the costs of starting. They are valid only for a timer's first model."""

    def compute(self, model: int, values: bytes) -> bytes:
        """Return the output for an input. Both are raw values, in the runtime's own layout."""

    def events(self, model: int) -> bytes:
        """Return what the runtime's profiler has recorded for a model of the kind `profiled`."""

    def drop(self, model: int) -> None: ...

    def renew(self) -> bool:
        """Restart as a new process with no models, and return whether that worked.

        The caller closes and replaces a timer that cannot restart.
        """

    def close(self) -> None: ...


class Engine(ABC):
    """Starts the timers of one back end, whose row in `BACKENDS` names the subclass.

    Making one needs no device. It raises `InputError`, with the fix, if a program is missing.
    """

    program: ClassVar[str]  # what messages call the process that it starts

    def __init__(self, backend: Backend, hardware: Hardware, tools: Tools) -> None:
        self.backend = backend
        self.hardware = hardware
        self.tools = tools
        self.runtime = get_runtime(backend.runtime)
        self.version = self._find_runtime()

    @property
    def launches_each_visit(self) -> bool:
        """Whether each visit starts a program.

        Such a visit costs far more than its calls, so visits are fewer and longer.
        """
        return bool(self.backend.runner)

    def check(self, device: Device) -> None:  # noqa: B027 - most engines have nothing to check
        """Raise if this engine cannot run on the device."""

    @abstractmethod
    def start(self, device: Device, conditions: Conditions) -> Timer: ...

    @abstractmethod
    def _find_runtime(self) -> str:
        """Find the program or library that holds the runtime, and return its version."""


def find_engine(conditions: Conditions, tools: Tools) -> Engine:
    """Return the engine for these conditions. Raise if no back end or no program can run them."""
    backend = require_backend(conditions)
    engine_class: type[Engine] = resolve_name(f"lutnas.profiler.{backend.engine}")
    return engine_class(backend, conditions.hardware, tools)


def self_test(timer: Timer, conditions: Conditions, name: str, feeds_ones: bool = False) -> None:
    """Run a small model on the timer, and raise unless its output matches PyTorch's.

    Without this, a wrong library, linker or kernel would give times for wrong answers.
    """
    from lutnas.runtimes.pytorch.module import evaluate

    runtime = get_runtime(conditions.runtime)
    blocks = map(Block.from_key, _SELF_TEST_BLOCKS)
    graph = lower({f"block{index}": block for index, block in enumerate(blocks)})
    model = Model.untrained(graph, conditions.precision)
    images = np.ones(model.input_shape, np.float32) if feeds_ones else random_input(model.graph, 1)
    expected = evaluate(model, images).ravel()
    timer.load(_SELF_TEST_MODEL, ModelFile("network", model.input_shape, runtime.write(model)))
    output = timer.compute(_SELF_TEST_MODEL, images.transpose(runtime.axes).tobytes())
    timer.drop(_SELF_TEST_MODEL)
    limit = _SELF_TEST_TOLERANCE[conditions.precision] * np.abs(expected).max()
    matches = len(output) == expected.nbytes and np.allclose(
        np.frombuffer(output, np.float32), expected, rtol=0, atol=limit
    )
    if not matches:
        raise SelfTestError(
            f"The self-test failed: {runtime.name} on {name} does not give PyTorch's output for a "
            "small model. Try another version of it, --runtime-lib or --runner."
        )


def timeout_s() -> float:
    """Return how many seconds to wait for a device: LUTNAS_TIMEOUT, or the default."""
    text = os.environ.get("LUTNAS_TIMEOUT") or DEFAULT_TIMEOUT_S
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"LUTNAS_TIMEOUT is {text!r}. Give it in seconds, such as 300.")
