"""The runners of PyTorch Mobile and ExecuTorch, for a phone's CPU."""

import re
import shlex

import numpy as np

from lutnas.profiler.remote.engine import RemoteFolder
from lutnas.profiler.remote.runners import NUMBER, Job, RunnerEngine, checked_times
from lutnas.runtimes.description import Feed

_TORCH_TYPES = {"float32": "float", "uint8": "uint8_t"}


class SpeedBenchmarkTorch(RunnerEngine):
    delegate = "XNNPACK"

    @staticmethod
    def command(job: Job) -> str:
        feeds = job.feeds or [Feed("input", job.shape)]
        lists = {
            "dims": (",".join(map(str, each.shape)) for each in feeds),
            "type": (_TORCH_TYPES.get(each.dtype, each.dtype) for each in feeds),
            "memory_format": (
                "channels_last" if len(each.shape) == 4 else "contiguous_format" for each in feeds
            ),
        }
        inputs = (f"--input_{name}={shlex.quote(';'.join(each))}" for name, each in lists.items())
        return (
            f"{job.program} --model={job.path} {' '.join(inputs)} "
            f"--warmup={job.warmup} --iter={job.calls} --report_pep=true "
            f"--pthreadpool_size={job.conditions.threads}"  # or it would take four
        )

    @staticmethod
    def read_ms(text: str, job: Job) -> list[float]:
        lines = re.findall(r"^PyTorchObserver (\{.*\})\s*$", text, re.MULTILINE)
        timed = "\n".join(line for line in lines if '"NET"' in line and '"unit": "us"' in line)
        micros = re.findall(rf'"value": "({NUMBER})"', timed)
        return checked_times([float(value) / 1000 for value in micros], job.calls, text)

    @staticmethod
    def output_flags(job: Job, source: str, target: str) -> str:
        return "--print_output=true"

    @staticmethod
    def read_output(text: str, folder: RemoteFolder, target: str) -> bytes:
        return np.array(read_printed_tensor(text), np.float32).tobytes()


class ExecutorRunner(RunnerEngine):
    delegate = "XNNPACK"
    show_log = "; logcat -d --pid=$pid -s ExecuTorch"  # Android builds log only to logcat

    @staticmethod
    def command(job: Job) -> str:
        return (
            f"{job.program} --model_path={job.path} --num_executions={job.warmup + job.calls} "
            f"--cpu_threads={job.conditions.threads}"
        )

    @staticmethod
    def read_ms(text: str, job: Job) -> list[float]:
        """Return the times in ms that executor_runner printed.

        It has no warm-up, so the first calls are dropped. Before 1.3.1 it prints only a total.
        """
        count = job.warmup + job.calls
        if calls := dict(re.findall(rf"Iteration (\d+) of \d+: ({NUMBER}) ms", text)):
            return checked_times([float(value) for value in calls.values()], count, text)[
                job.warmup :
            ]
        totals = re.findall(rf"executed successfully {count} time\(s\) in ({NUMBER}) ms", text)
        return checked_times([float(total) / count for total in totals[-1:]], 1, text)

    @staticmethod
    def output_flags(job: Job, source: str, target: str) -> str:
        return f"--output_file={target}"

    @staticmethod
    def read_output(text: str, folder: RemoteFolder, target: str) -> bytes:
        return folder.read(f"{target}-0.bin")


def read_printed_tensor(text: str) -> list[float]:
    """Parse a matrix as libtorch prints it: perhaps a common factor, the rows, then its type."""
    values: list[float] = []
    factor = 1.0
    for line in text.partition("[ CPUFloatType")[0].splitlines():
        if match := re.fullmatch(rf"\s*({NUMBER}) \*\s*", line):
            factor = float(match[1])
        elif re.fullmatch(rf"(\s*-?{NUMBER})+\s*", line):
            values += [factor * float(word) for word in line.split()]
    return values
