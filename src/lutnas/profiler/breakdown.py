"""Running a user's file under its runtime's profiler."""

from dataclasses import replace
from json import JSONDecodeError

from lutnas.errors import InputError, LutnasError
from lutnas.profiler.bench import Bench, ModelError, Setup, Subject
from lutnas.profiler.engine import Timer
from lutnas.progress import Progress
from lutnas.runtimes.breakdown import OperatorTime, read_breakdown
from lutnas.runtimes.model_files import FedFile

_MS = 1000
_FEWEST_CALLS, _MOST_CALLS = 5, 30


def check_profiler(setup: Setup) -> None:
    """Refuse a breakdown where the runtime has no profiler that we can read."""
    if not setup.engine.backend.has_profiler:
        raise InputError(
            f"{setup.conditions.runtime} tells no operator's time on that device. "
            "Leave out --breakdown and --csv."
        )


def time_operators(bench: Bench, subject: Subject, call_ms: float) -> list[OperatorTime] | None:
    """Return each operator's time. If the profiler fails, report why and return None."""
    file = subject.source
    assert isinstance(file, FedFile)
    calls = min(max(round(_MS / call_ms), _FEWEST_CALLS), _MOST_CALLS)

    def profiled(timer: Timer, model: int) -> bytes:
        list(timer.time([(model, 0, calls)]))
        return timer.events(model)

    try:
        events = bench.alone(replace(subject, kind="profiled"), profiled)
        if times := read_breakdown(events, file, bench.conditions.accelerator != "cpu"):
            return times
        why = "its profiler saw no operator"
    except JSONDecodeError:
        why = "its profiler's file was cut short, as on a full disk"
    except LutnasError as error:  # The model has just run, so the profiler is at fault.
        cause = error.cause if isinstance(error, ModelError) else error
        why = f"its profiler failed: {cause}"
    bench.on_progress(Progress(f"There is no breakdown of {subject.key}, since {why.rstrip('.')}."))
    return None
