"""Timing through a maker's benchmark program, which every visit launches anew."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from time import monotonic
from typing import ClassVar, NamedTuple

from lutnas._util import home
from lutnas.conditions import Conditions
from lutnas.devices.base import LostError
from lutnas.errors import InputError, RunError
from lutnas.profiler.engine import Calls, ModelFile, RefusedError, Startup, Timer, timeout_s
from lutnas.profiler.remote.engine import RemoteEngine, RemoteFolder, fingerprint, read_program
from lutnas.runtimes.description import Feed

NUMBER = r"[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?"
_SETTLING_S = 0.5  # as in agent.c
_MOST_WARMUP_CALLS = 500  # executor_runner logs each, and logcat's buffer is small
_ATTEMPTS = 3
# The shell pins itself, and the runner inherits that. An idle phone parks its fastest core, and
# wakes it only for one heavy task, so the shell spins between attempts. toybox takes bare hex only.
_PIN = (
    "read me rest </proc/self/stat; until taskset -p {mask:x} $me >/dev/null 2>&1; do "
    "[ $SECONDS -ge 4 ] && echo lutnas-unpinned && exit 1; "
    "i=0; while [ $((i += 1)) -lt 20000 ]; do :; done; done; "
)
_TELL_CORE = '; read stat </proc/self/stat; set -- ${stat##*\\)}; echo "lutnas-core ${37}"'


class Job(NamedTuple):
    program: str
    path: str
    shape: tuple[int, ...]
    warmup: int
    calls: int
    conditions: Conditions
    feeds: tuple[Feed, ...] = ()


class RunnerEngine(RemoteEngine):
    """A subclass says how to call one runner, and how to read what it prints."""

    program = "runner"
    delegate: ClassVar[str]  # what runs the model, as a table records it
    show_log: ClassVar[str] = ""  # shell text that prints the log of the process `$pid`

    @staticmethod
    @abstractmethod
    def command(job: Job) -> str:
        """Return the shell command that runs a job."""

    @staticmethod
    @abstractmethod
    def read_ms(text: str, job: Job) -> list[float]:
        """Return the times that the runner printed. Raise `LostError` if they are not whole."""

    @staticmethod
    @abstractmethod
    def output_flags(job: Job, source: str, target: str) -> str:
        """Return the flags that make it give the model's output, for the ones in `source`."""

    @staticmethod
    def read_output(text: str, folder: RemoteFolder, target: str) -> bytes:
        """Return that output as raw float32."""
        return folder.read(target)

    def _passed_self_test(self) -> None:
        # Only now is the runner remembered, so a wrong one cannot replace a good one.
        if self.tools.runner:
            home.remember(self._setting, str(Path(self.tools.runner).absolute()))

    @property
    def _setting(self) -> str:
        return f"android {self.backend.runner}"

    def _find_runtime(self) -> str:
        path = self.tools.runner or home.recall(self._setting)
        if not path:
            raise InputError(
                f"This needs {self.backend.runner}, built for Android. Give it once as "
                "--runner PATH; docs/devices.md says where to get it."
            )
        self._binary = read_program(Path(path), "--runner")
        return fingerprint(self._binary)

    def _start_in(self, folder: RemoteFolder, conditions: Conditions, mask: int) -> Timer:
        folder.install(self._binary)
        return Launches(self, folder, conditions, mask)


class Launches:
    """A `Timer` that launches a runner for every visit."""

    def __init__(
        self, runner: RunnerEngine, folder: RemoteFolder, conditions: Conditions, mask: int
    ) -> None:
        self._runner = runner
        self._name = runner.backend.runner
        self._folder = folder
        self._phone = folder.machine
        self._conditions = conditions
        self._mask = mask
        self._jobs: dict[int, Job] = {}
        self._call_ms: dict[int, float] = {}
        self._idle_since = -math.inf

    def load(self, model: int, file: ModelFile) -> str:
        if any(feed.values for feed in file.feeds or ()):
            raise InputError(
                f"{self._name} cannot be given --input. Export the model with those values "
                "built in, or as ONNX or LiteRT for the CPU."
            )
        path = self._folder.put(f"{model}{self._runner.runtime.suffix}", file.content)
        job = Job(self._folder.program, path, file.shape, 1, 1, self._conditions)
        self._jobs[model] = job._replace(feeds=file.feeds or ())
        return self._runner.delegate

    def time(
        self, requests: Sequence[tuple[int, int, int]], period_ms: float = 0
    ) -> Iterator[Calls]:
        for model, warmup, calls in requests:
            job = self._jobs[model]._replace(warmup=warmup, calls=calls)
            job = self._warmed(job, self._call_ms.get(model, math.inf))
            began = monotonic()
            text, core = self._launch(job)
            ms = self._runner.read_ms(text, job)
            self._call_ms[model] = median(ms)
            # Only the calls count as work. The rest of a launch is start-up, as in the next one.
            self._idle_since = began + (job.warmup + calls) * median(ms) / 1000
            yield Calls(began, ms, core)

    def startup(self, model: int) -> Startup:
        return Startup()

    def compute(self, model: int, values: bytes) -> bytes:
        """Return the model's output. `values` must be ones, since two runners feed only ones."""
        job = self._jobs[model]
        output = f"{self._folder.path}/output"
        with self._folder.holding("input", values) as source:
            text, _ = self._launch(job, self._runner.output_flags(job, source, output))
        return self._runner.read_output(text, self._folder, output)

    def events(self, model: int) -> bytes:
        raise RefusedError(f"{self._name} tells no operator's time")

    def drop(self, model: int) -> None:
        self._phone.run(f"rm -f {self._jobs.pop(model).path}")

    def renew(self) -> bool:
        for model in list(self._jobs):
            self.drop(model)
        return True

    def close(self) -> None:
        self._folder.close()

    def _warmed(self, job: Job, call_ms: float) -> Job:
        """Return the job with a warm-up as long as the core has rested.

        A core's clock falls while it idles.
        """
        rested_s = min(max(monotonic() - self._idle_since, 0), _SETTLING_S)
        calls = min(math.ceil(1000 * rested_s / call_ms), _MOST_WARMUP_CALLS)
        return job._replace(warmup=max(job.warmup, calls))

    def _launch(self, job: Job, flags: str = "") -> tuple[str, int | None]:
        """Run a job, and return what the runner printed and the core that its shell ended on."""
        command = _PIN.format(mask=self._mask) if self._mask else ""
        command += self._folder.tracked(f"{self._runner.command(job)} {flags}")
        command += f"; status=$?{_TELL_CORE}{self._runner.show_log}"
        for _ in range(_ATTEMPTS):
            status, output = self._phone.run(f"{command}; exit $status", timeout_s())
            if "lutnas-unpinned" in output:
                raise self._other_cores("will not let us use")
            told = re.search(r"lutnas-core ([0-9]*)\n", output)
            if told:
                output = output.replace(told[0], "")
            if status:
                cause = output.strip()[-200:]
                raise LostError(f"{self._name} exited with {status}: {cause!r}")
            core = int(told[1]) if told and told[1] else None
            if core is None or not self._mask or self._mask & (1 << core):
                return output, core
        raise self._other_cores("keeps moving us off")

    def _other_cores(self, trouble: str) -> RunError:
        return RunError(f"{self._phone.name} {trouble} those cores. Try other --cores.")


def checked_times(ms: list[float], count: int, text: str) -> list[float]:
    """Return `ms` if it holds `count` valid times, and raise otherwise."""
    if len(ms) != count or not all(0 < each < math.inf for each in ms):
        raise LostError(f"the runner printed no readable times: {text.strip()[-200:]!r}")
    return ms
