"""A device set up for timing: models go in, per-call times come out."""

import json
import math
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import quote

from filelock import FileLock, Timeout

from lutnas.conditions import Conditions
from lutnas.devices import Device
from lutnas.errors import InputError, RunError
from lutnas.files import safe_name, write_failure
from lutnas.profiler.worker import RefusedError, Worker, WorkerLostError
from lutnas.progress import OnProgress, Progress
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Model
from lutnas.spaces import Architecture, Block, Graph

T = TypeVar("T")

DEFAULT_TIMEOUT_S = 120.0
RESTARTS = 3


@dataclass(frozen=True)
class Subject:
    """Something to time: a graph of ours, or the user's own file."""

    key: str
    kind: Literal["block", "network"]
    source: Graph | Path

    @classmethod
    def block(cls, block: Block) -> "Subject":
        return cls(block.key, "block", block.graph)

    @classmethod
    def network(cls, arch: Architecture, classes: int) -> "Subject":
        return cls(str(arch), "network", arch.graph(classes))


@dataclass(frozen=True)
class Request:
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

    def __init__(
        self, device: Device, conditions: Conditions, scratch: Path, on_progress: OnProgress
    ) -> None:
        self.conditions = conditions
        self.on_progress = on_progress
        self._device = device
        self._runtime = get_runtime(conditions.runtime)
        self._scratch = scratch
        self._worker: Worker | None = None
        self._subjects: dict[str, Subject] = {}
        self._backends: dict[str, str] = {}  # of the models that this worker has loaded
        self._ids: dict[str, int] = {}
        self._losses: Counter[str] = Counter()
        self._busy_with = ""

    @property
    def backend(self) -> str:
        return "+".join(sorted({b for each in self._backends.values() for b in each.split("+")}))

    def load(self, subject: Subject) -> None:
        self._subjects[subject.key] = subject
        self._ids.setdefault(subject.key, len(self._ids))
        self._persist(lambda worker: None)

    def keep_only(self, subjects: Sequence[Subject]) -> None:
        self._subjects = {s.key: s for s in subjects if self._subjects.get(s.key) == s}
        self._persist(lambda worker: None)

    def time(self, requests: Sequence[Request]) -> list[tuple[float, list[float]]]:
        """For each request, the worker's clock in seconds and each call in milliseconds."""

        def attempt(worker: Worker) -> list[tuple[float, list[float]]]:
            lines = [f"time {self._ids[r.key]} {r.warmup} {r.calls}" for r in requests]
            replies, results = worker.ask_all(lines), []
            for request in requests:
                self._busy_with = request.key
                results.append(parse_times(next(replies), request.calls))
            return results

        return self._persist(attempt)

    def compute(self, key: str, values: bytes) -> bytes:
        """The model's output for raw float32 input, both in the runtime's own layout."""
        source, target = self._scratch / "input", self._scratch / "output"
        source.write_bytes(values)
        self._persist(lambda w: w.ask(f"run {self._ids[key]} {_word(source)} {_word(target)}"))
        return target.read_bytes()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self._backends = None, {}

    def _persist(self, action: Callable[[Worker], T]) -> T:
        while True:
            try:
                return action(self._ready())
            except RefusedError as error:
                if isinstance(self._subjects[self._busy_with].source, Path):
                    raise InputError(
                        f"{self._runtime.name} cannot run {self._busy_with}: {error}"
                    ) from error
                raise ModelError(self._busy_with, str(error)) from error
            except WorkerLostError as error:
                self.close()
                self._losses[self._busy_with] += 1
                if self._losses[self._busy_with] > 1 or self._losses.total() > RESTARTS:
                    raise ModelError(self._busy_with, str(error)) from error
                self.on_progress(Progress(f"Starting a new worker, since {error}."))

    def _ready(self) -> Worker:
        """A worker that holds exactly the wanted models."""
        worker = self._worker = self._worker or self._start()
        for key in self._backends.keys() - self._subjects.keys():
            worker.ask(f"drop {self._ids[key]}")
            del self._backends[key]
        for key, subject in self._subjects.items():
            if key not in self._backends:
                self._busy_with = key
                with self._file(subject) as path:
                    request = f"load {self._ids[key]} {subject.kind} {_word(path)}"
                    self._backends[key] = worker.ask(request)
        return worker

    def _start(self) -> Worker:
        settings = vars(self.conditions) | {"hardware": None, "device": self._device.name}
        scripts = [Path(__file__).with_name("serve.py"), self._runtime.session_script]
        try:
            return Worker([sys.executable, *map(str, scripts), json.dumps(settings)], _timeout_s())
        except (RefusedError, WorkerLostError, OSError) as error:
            raise RunError(
                f"{self._runtime.name} did not start: {error}. "
                f"To install it, run: {self._runtime.install}"
            ) from error

    @contextmanager
    def _file(self, subject: Subject) -> Iterator[Path]:
        if isinstance(subject.source, Path):
            yield subject.source
            return
        model = Model.untrained(subject.source, self.conditions.precision, self.conditions.batch)
        path = self._scratch / f"{self._ids[subject.key]}{self._runtime.suffix}"
        data = self._runtime.write(model)
        try:
            path.write_bytes(data)
        except OSError as error:
            raise write_failure(path, error) from error
        try:
            yield path
        finally:
            # Gone before the system flushes it to disk, which would disturb the timing.
            with suppress(OSError):
                path.unlink()


def parse_times(reply: str, calls: int) -> tuple[float, list[float]]:
    words = reply.split()
    if len(words) != calls + 1 or not all(w.isdecimal() and int(w) > 0 for w in words):
        raise WorkerLostError(f"the worker answered {reply[:80]!r} in place of {calls} times")
    return int(words[0]) / 1e9, [float(f"{int(word) / 1e6:.5g}") for word in words[1:]]


@contextmanager
def open_bench(device: Device, conditions: Conditions, on_progress: OnProgress) -> Iterator[Bench]:
    with (
        _sole_use(device, on_progress),
        tempfile.TemporaryDirectory(prefix="lutnas-", ignore_cleanup_errors=True) as scratch,
    ):
        bench = Bench(device, conditions, Path(scratch), on_progress)
        try:
            yield bench
        finally:
            bench.close()


@contextmanager
def _sole_use(device: Device, on_progress: OnProgress) -> Iterator[None]:
    """Two runs would time each other, so the second waits."""
    user = os.getuid() if hasattr(os, "getuid") else ""
    lock = FileLock(Path(tempfile.gettempdir(), f"lutnas{user}-{safe_name(device.name)}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_progress(Progress(f"Waiting for another lutnas to finish with {device.name}."))
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _timeout_s() -> float:
    text = os.environ.get("LUTNAS_TIMEOUT") or DEFAULT_TIMEOUT_S
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"LUTNAS_TIMEOUT is {text!r}. Give it in seconds, such as 300.")


def _word(path: Path) -> str:
    return quote(str(path.absolute()), errors="surrogateescape")
