"""A device set up for timing: models go in, per-call times come out."""

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from filelock import FileLock, Timeout

from lutnas.conditions import Conditions, join_backends
from lutnas.devices import Device
from lutnas.devices.base import Health, LostError
from lutnas.errors import RunError
from lutnas.graph import Graph
from lutnas.profiler.engine import (
    Calls,
    Engine,
    ModelFile,
    ModelKind,
    RefusedError,
    Timer,
    timeout_s,
)
from lutnas.profiler.gpu import GpuWorker
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Model
from lutnas.runtimes.model_files import FedFile
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, Block

T = TypeVar("T")

RESTARTS = 3
RECONNECTIONS = 20
_GPU_NAMES: dict[str, str] = {}  # by unit, since asking starts a worker


class Setup(NamedTuple):
    """An attached device, an engine that is ready for it, and the runtime settings."""

    device: Device
    engine: Engine
    conditions: Conditions


@dataclass(frozen=True)
class Subject:
    """Something to time: a graph of ours, the user's own file, or a probe's file."""

    key: str
    kind: ModelKind
    source: Graph | FedFile | ModelFile = field(hash=False)

    @classmethod
    def block(cls, block: Block) -> "Subject":
        return cls(block.key, "block", block.graph)

    @classmethod
    def network(cls, arch: Architecture, classes: int) -> "Subject":
        return cls(str(arch), "network", arch.graph(classes))


class Request(NamedTuple):
    key: str
    warmup: int
    calls: int


class ModelError(RunError):
    """One model cannot be timed."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(
            f"Cannot time {key}: {cause}. Finished work is kept. Check the free memory, raise "
            "LUTNAS_TIMEOUT if the device is only slow, and run the command again."
        )
        self.key, self.cause = key, cause


class Bench:
    """Keeps a set of models loaded, and replaces a worker that is lost."""

    def __init__(self, setup: Setup, on_progress: OnProgress) -> None:
        self.device, self.engine, self.conditions = setup
        self.on_progress = on_progress
        self._runtime = get_runtime(self.conditions.runtime)
        self._timer: Timer | None = None
        self._subjects: dict[str, Subject] = {}
        self._backends: dict[str, str] = {}  # of the models that the timer holds
        self.file_bytes: dict[str, int] = {}  # of the models that have been loaded
        self._ids: dict[str, int] = {}
        self._losses: Counter[str] = Counter()
        self._reconnections = 0
        self._busy_with = "a model"
        self._health: Health | None = None

    @property
    def backend(self) -> str:
        return join_backends(self._backends.values())

    def load(self, subject: Subject) -> None:
        self._subjects[subject.key] = subject
        self._ids.setdefault(subject.key, len(self._ids))
        self._persist(lambda timer: None)

    def keep_only(self, subjects: Sequence[Subject]) -> None:
        """Unload every model that is not among `subjects`."""
        self._subjects = {s.key: s for s in subjects if self._subjects.get(s.key) == s}
        self._persist(lambda timer: None)

    def time(self, requests: Sequence[Request]) -> list[Calls]:
        """Let the device settle, then return the timed calls of each request."""

        def attempt(timer: Timer) -> list[Calls]:
            self._health = self.device.settle(self.on_progress) or self._health
            answers = timer.time([(self._ids[r.key], r.warmup, r.calls) for r in requests])
            results = []
            for request in requests:
                self._busy_with = request.key
                results.append(next(answers))
            return results

        return self._persist(attempt)

    def alone(self, subject: Subject, action: Callable[[Timer, int], T]) -> T:
        """Run `action` in a new worker that holds only this subject.

        The device may cool before the action, but not during it.
        """

        def attempt(timer: Timer) -> T:
            self.device.settle(self.on_progress)
            return action(timer, self._ids[subject.key])

        if not (self._timer and self._timer.renew()):
            self.close()
        self._subjects = {subject.key: subject}
        self._backends = {}
        self._ids.setdefault(subject.key, len(self._ids))
        return self._persist(attempt)

    def take_health(self) -> Health | None:
        """Return the newest health reading, if there has been one since the last call."""
        health = self._health
        self._health = None
        return health

    def compute(self, key: str, values: bytes) -> bytes:
        return self._persist(lambda timer: timer.compute(self._ids[key], values))

    def close(self) -> None:
        timer = self._timer
        self._timer = None
        self._backends = {}
        if timer:
            timer.close()

    def _persist(self, action: Callable[[Timer], T]) -> T:
        """Run `action` on a ready timer, and retry a few times if the worker is lost."""
        while True:
            try:
                return action(self._ready())
            except RefusedError as error:
                key = self._busy_with
                subject = self._subjects.get(key)
                if subject is not None and isinstance(subject.source, FedFile):
                    raise subject.source.refused(str(error)) from error
                raise ModelError(key, str(error)) from error
            except LostError as error:
                self.close()
                if self.device.recover(timeout_s(), self.on_progress):
                    self._reconnections += 1
                    if self._reconnections <= RECONNECTIONS:  # no model is to blame
                        continue
                self._losses[self._busy_with] += 1
                if self._losses[self._busy_with] > 1 or self._losses.total() > RESTARTS:
                    raise ModelError(self._busy_with, str(error)) from error
                self.on_progress(Progress(f"Starting a new worker, since {error}."))

    def _ready(self) -> Timer:
        """Return a timer that holds exactly the wanted models, starting one if needed."""
        if not self._timer:
            self._timer = self.engine.start(self.device, self.conditions)
        timer = self._timer
        for key in self._backends.keys() - self._subjects.keys():
            timer.drop(self._ids[key])
            del self._backends[key]
        for key, subject in self._subjects.items():
            if key not in self._backends:
                self._busy_with = key
                file = self._file(subject)
                self._backends[key] = timer.load(self._ids[key], file)
                source = subject.source
                self.file_bytes[key] = source.size if isinstance(source, FedFile) else file.size
        return timer

    def _file(self, subject: Subject) -> ModelFile:
        """Return the file to load for a subject. A graph is written with untrained weights."""
        source = subject.source
        if isinstance(source, ModelFile):
            return source
        if isinstance(source, FedFile):
            content = source.whole() if self.device.is_remote else source.content()
            shape = source.feeds[0].shape if source.feeds else ()
            return ModelFile(subject.kind, shape, content, source.feeds)
        model = ModelFormat.of(self.conditions).applied_to(Model.untrained(source))
        return ModelFile(subject.kind, model.input_shape, self._runtime.write(model))


def with_gpu_name(setup: Setup) -> Setup:
    """Return the setup with the GPU that LiteRT chooses in its hardware, if it uses one."""
    device, engine, conditions = setup
    if not engine.backend.is_gpu_delegate:
        return setup
    if device.unit not in _GPU_NAMES:
        with sole_use(device, ignore), closing(engine.start(device, conditions)) as timer:
            assert isinstance(timer, GpuWorker)
            _GPU_NAMES[device.unit] = timer.adapter
    hardware = device.hardware.with_gpu(_GPU_NAMES[device.unit])
    return Setup(device, engine, replace(conditions, hardware=hardware))


@contextmanager
def open_bench(setup: Setup, on_progress: OnProgress) -> Iterator[Bench]:
    with sole_use(setup.device, on_progress):
        bench = Bench(setup, on_progress)
        try:
            yield bench
        finally:
            bench.close()


@contextmanager
def sole_use(device: Device, on_progress: OnProgress) -> Iterator[None]:
    """Hold the device's lock. A second run waits, since the two would disturb each other."""
    unit = hashlib.sha256(device.unit.encode()).hexdigest()[:8]
    user = os.getuid() if hasattr(os, "getuid") else ""
    lock = FileLock(Path(tempfile.gettempdir(), f"lutnas{user}-{unit}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_progress(Progress(f"Waiting for another lutnas to finish with {device.name}."))
    while not lock.is_locked:
        on_progress(Progress("Waiting", 0.0))  # This also lets the caller give up.
        with suppress(Timeout):
            lock.acquire(timeout=1)
    try:
        yield
    finally:
        lock.release()
