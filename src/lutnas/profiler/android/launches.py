"""A `Timer` that launches one of the makers' runners for every visit."""

from collections.abc import Iterator, Sequence
from time import monotonic

import numpy as np

from lutnas.conditions import Conditions
from lutnas.devices.android.phone import Phone
from lutnas.devices.base import LostError
from lutnas.errors import RunError
from lutnas.profiler.android.runners import Job, Runner, read_printed_tensor
from lutnas.profiler.android.scratch import PhoneFolder
from lutnas.profiler.engine import Calls, ModelFile, Startup, timeout_s
from lutnas.runtimes import get_runtime


class Launches:
    def __init__(
        self, phone: Phone, folder: PhoneFolder, runner: Runner, conditions: Conditions, mask: int
    ) -> None:
        self._phone, self._folder, self._runner = phone, folder, runner
        self._conditions = conditions
        self._pin = f"taskset {mask:x} " if mask else ""  # toybox takes bare hex only
        # An idle phone parks its fastest core, and refuses it until there is load.
        ask = f"until {self._pin}true 2>/dev/null || [ $SECONDS -ge 4 ]; do :; done; "
        self._wake = ask if mask else ""
        self._jobs: dict[int, Job] = {}

    def load(self, model: int, file: ModelFile) -> str:
        suffix = get_runtime(self._conditions.runtime).suffix
        path = self._folder.put(f"{model}{suffix}", file.content)
        self._jobs[model] = Job(self._folder.program, path, file.shape, 1, 1, self._conditions)
        return self._runner.backend

    def time(
        self, requests: Sequence[tuple[int, int, int]], period_ms: float = 0
    ) -> Iterator[Calls]:
        for model, warmup, calls in requests:
            job = self._jobs[model]._replace(warmup=warmup, calls=calls, period_ms=period_ms)
            yield Calls(monotonic(), self._runner.read_ms(self._launch(job), job))

    def startup(self, model: int) -> Startup:
        return Startup()

    def compute(self, model: int, values: bytes) -> bytes:
        """Two of the runners can only feed ones, so `values` must be ones."""
        job, folder = self._jobs[model], self._folder
        batch, channels, height, width = job.shape
        output = f"{folder.path}/output"
        with folder.holding("input", values) as source:
            nhwc = f"{batch},{height},{width},{channels}"
            text = self._launch(
                job, self._runner.output_flags.format(input=source, output=output, nhwc=nhwc)
            )
        if "{output}" in self._runner.output_flags:
            return folder.read(output + self._runner.output_suffix)
        return np.array(read_printed_tensor(text), np.float32).tobytes()

    def drop(self, model: int) -> None:
        self._phone.run(f"rm -f {self._jobs.pop(model).path}")

    def close(self) -> None:
        self._folder.close()

    def _launch(self, job: Job, flags: str = "") -> str:
        command = self._folder.tracked(f"{self._pin}{self._runner.command(job)} {flags}")
        if self._runner.name == "executor_runner":  # Android builds log only to logcat
            command += "; status=$?; logcat -d --pid=$pid -s ExecuTorch; exit $status"
        status, output = self._phone.run(self._wake + command, timeout_s())
        if status and "taskset: failed" in output:
            raise RunError(
                f"{self._phone.name} will not let us use those cores. Try other --cores."
            )
        if status:
            raise LostError(f"{self._runner.name} exited with {status}: {output.strip()[-200:]!r}")
        return output
