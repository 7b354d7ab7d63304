"""The accuracy of a model file, from the runtime that it was written for."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lutnas.api.options import Options
from lutnas.api.tables.attach import new_setup
from lutnas.api.tables.query import TableQuery
from lutnas.api.winner.model_format import ModelFormat
from lutnas.errors import InputError
from lutnas.images.collection import Images
from lutnas.images.views import plain
from lutnas.profiler.bench import Setup, Subject, open_bench
from lutnas.profiler.engine import Tools
from lutnas.progress import OnProgress, Progress
from lutnas.runtimes import get_runtime


def setup_to_run(format: ModelFormat, own: Setup | None, tools: Tools) -> Setup | None:
    """This computer where it has the runtime, since a remote device takes its images one by one."""
    if own and not own.device.is_remote:
        return own
    with suppress(InputError):
        options = Options(runtime=format.runtime, precision=format.precision, batch=format.batch)
        here = TableQuery.of("cpu", options)
        return new_setup(replace(here, tools=replace(tools, runner=None) if own else tools))
    return own if own and not own.engine.launches_each_visit else None


def file_accuracy(
    content: bytes, setup: Setup, images: Images, side: int, on_progress: OnProgress
) -> float:
    """In percent."""
    runtime, batch = get_runtime(setup.conditions.runtime), setup.conditions.batch
    right = 0
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # Windows frees files late
    with scratch as folder, open_bench(setup, on_progress) as bench:
        (path := Path(folder, f"model{runtime.suffix}")).write_bytes(content)
        bench.load(Subject(path.name, "file", path, (batch, 3, side, side)))
        for start in range(0, len(images), batch):
            on_progress(Progress("Testing the exported file", start / len(images)))
            chosen = images[start : start + batch]
            inputs = np.resize(plain(chosen.pixels(), side=side).numpy(), (batch, 3, side, side))
            output = bench.compute(path.name, inputs.transpose(runtime.axes).tobytes())
            guesses = np.frombuffer(output, np.float32).reshape(batch, -1).argmax(1)
            right += int((guesses[: len(chosen)] == chosen.labels).sum())
    return 100 * right / len(images)
