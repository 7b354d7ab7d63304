"""Running a user's file under its runtime's profiler."""

from dataclasses import replace

from lutnas.errors import LutnasError
from lutnas.profiler.bench import Bench, ModelError, Subject
from lutnas.profiler.engine import Timer
from lutnas.progress import Progress
from lutnas.runtimes.breakdown import OperatorTime, read_breakdown
from lutnas.runtimes.model_files import FedFile

_PROFILED = ("onnxruntime", "litert", "torch")
_MS = 1000
_FEWEST_CALLS, _MOST_CALLS = 5, 30


def time_operators(bench: Bench, subject: Subject, call_ms: float) -> list[OperatorTime] | None:
    """Where the runtime cannot tell, None, and a remark that says why."""
    file, conditions = subject.source, bench.conditions
    assert isinstance(file, FedFile)
    calls = min(max(round(_MS / call_ms), _FEWEST_CALLS), _MOST_CALLS)

    def profiled(timer: Timer, model: int) -> bytes:
        list(timer.time([(model, 0, calls)]))
        return timer.events(model)

    why = f"{conditions.runtime} has no profiler that we can read there"
    if conditions.runtime in _PROFILED and not bench.engine.launches_each_visit:
        try:
            events = bench.alone(replace(subject, kind="profiled"), profiled)
            if times := read_breakdown(events, file, conditions.accelerator != "cpu"):
                return times
            why = "its profiler saw no operator"
        except LutnasError as error:  # the model itself has just run
            why = f"its profiler failed: {error.cause if isinstance(error, ModelError) else error}"
    bench.on_progress(Progress(f"There is no breakdown of {subject.key}, since {why.rstrip('.')}."))
    return None
