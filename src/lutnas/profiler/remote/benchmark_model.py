"""LiteRT on a phone's GPU, through Google's benchmark_model."""

import re
import shlex

from lutnas.errors import InputError
from lutnas.profiler.engine import RefusedError
from lutnas.profiler.remote.runners import NUMBER, Job, RunnerEngine, checked_times

_BENCHMARK_MODEL = (
    "https://storage.googleapis.com/tensorflow-nightly-public/prod/tensorflow/release/lite/tools/"
    "nightly/latest/android_aarch64_benchmark_model"
)


class BenchmarkModel(RunnerEngine):
    delegate = "GPU delegate"

    @staticmethod
    def command(job: Job) -> str:
        inputs = ""
        if any(each.is_chosen for each in job.feeds):
            names = shlex.quote(",".join(each.name for each in job.feeds))
            shapes = ":".join(",".join(map(str, each.shape)) for each in job.feeds)
            inputs = f" --input_layer={names} --input_layer_shape={shapes}"
        pacing = f" --run_frequency={1000 / job.period_ms:g}" if job.period_ms else ""
        return (
            f"{job.program} --graph={job.path}{inputs} --num_threads={job.conditions.threads} "
            f"--warmup_runs={job.warmup} --warmup_min_secs={job.warmup_s:.3f} "
            f"--num_runs={job.calls} --min_secs=0 "
            f"--use_gpu=true --use_xnnpack=false --gpu_precision_loss_allowed=false{pacing}"
        )

    @staticmethod
    def read_ms(text: str, job: Job) -> list[float]:
        times = read_benchmark_model(text, job)
        if not re.search(r"GPU delegate, and the model graph will be completely executed", text):
            raise RefusedError("the GPU delegate did not take all of it, so the CPU would be timed")
        return times

    @staticmethod
    def output_flags(job: Job, source: str, target: str) -> str:
        batch, channels, height, width = job.shape
        return (
            f"--input_layer=input --input_layer_shape={batch},{height},{width},{channels} "
            f"--input_layer_value_files=input:{source} --output_filepath={target}"
        )

    @staticmethod
    def check_output(text: str) -> None:
        """Raise if the output is from Google's other program of this name."""
        if "benchmark_litert_model" in text:
            raise InputError(
                "That is Google's other benchmark_model, for LiteRT's CompiledModel API. "
                f"Give the one for the Interpreter API as --runner: {_BENCHMARK_MODEL}"
            )


def read_benchmark_model(text: str, job: Job) -> list[float]:
    """Return the one time in ms that benchmark_model prints: the median, or an old build's mean."""
    summaries = re.findall(r"\bcount=\d+ .*\n?", text)
    last = summaries[1] if len(summaries) == 2 else ""  # The warm-up's line comes first.
    # More text must follow each number, or one that was cut off would read as a short time.
    patterns = (
        rf" median=({NUMBER})[ \r\n]",
        rf" avg=({NUMBER}) std=\S+\s*$",
        rf" curr=({NUMBER})\(all same\)",
    )
    times = []
    for pattern in patterns:
        if match := re.search(pattern, last):
            times.append(float(match[1]) / 1000)
            break
    return checked_times(times, 1, text)
