"""A short trial of each step of a profile on a device. It never waits for the device to cool."""

import math
from collections.abc import Iterator
from contextlib import closing
from statistics import median
from time import monotonic

import numpy as np

from lutnas.devices.base import Finding
from lutnas.errors import LutnasError
from lutnas.profiler.bench import Setup, sole_use
from lutnas.profiler.engine import MAX_CALLS, Calls, ModelFile, SelfTestError, Timer, self_test
from lutnas.progress import OnProgress, Progress
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Model
from lutnas.spaces import Architecture, load_space

SECONDS = 3.0
_VISIT_MS = 50
_CALM_SPREAD = 0.1


def check_up(setup: Setup, on_progress: OnProgress) -> Iterator[Finding]:
    """Yield a finding for each step, and stop at the first step that fails."""
    device, engine, conditions = setup
    program = engine.program
    started = Finding(program, f"runs {conditions.runtime} {engine.version}")
    step = program
    try:
        with sole_use(device, on_progress), closing(engine.start(device, conditions)) as timer:
            yield started
            step = "self-test"
            if not device.is_remote:  # A remote engine runs the self-test as it starts.
                self_test(timer, conditions, device.name)
            yield Finding(step, "a small network gives PyTorch's output")
            step = "timing"
            backend, visits = _time(timer, setup, on_progress)
            yield Finding(step, f"on {backend}")
            yield _pinning(conditions.cores, visits)
            yield _noise(visits)
    except SelfTestError as error:
        if step == program:  # The program did start, and failed its own self-test.
            yield started
        yield Finding("self-test", "wrong output", str(error))
    except LutnasError as error:
        yield Finding(step, "failed", str(error))


def _time(timer: Timer, setup: Setup, on_progress: OnProgress) -> tuple[str, list[Calls]]:
    """Time a small network for a few seconds, and return its backend and the visits."""
    conditions = setup.conditions
    graph = Architecture.smallest(load_space("mbv3-small"), 128).graph(10)
    model = Model.untrained(graph, conditions.precision, conditions.batch)
    file = ModelFile("network", model.input_shape, get_runtime(conditions.runtime).write(model))
    backend = timer.load(0, file)
    [probe] = timer.time([(0, 3, 3)])
    calls = min(math.ceil(_VISIT_MS / median(probe.ms)), MAX_CALLS)
    visits: list[Calls] = []
    began = monotonic()
    while True:
        share = (monotonic() - began) / SECONDS
        if share >= 1 and len(visits) >= 4:
            break
        on_progress(Progress("Reading the noise", min(share, 1)))
        visits += timer.time([(0, 2, calls)] * 2)
    return backend, visits


def _pinning(cores: str, visits: list[Calls]) -> Finding:
    """Report the cores that were used.

    This check cannot fail, since every timer stops by itself if it cannot stay on its cores.
    """
    seen = sorted({visit.core for visit in visits if visit.core is not None})
    ran_on = f", and it ran on {','.join(map(str, seen))}" if seen else ""
    return Finding("pinning", f"--cores {cores}{ran_on}")


def _noise(visits: list[Calls]) -> Finding:
    """Report how widely the visits' times spread, with advice if the spread is large."""
    fast, middle, slow = np.percentile([median(visit.ms) for visit in visits], [10, 50, 90])
    spread = (slow - fast) / middle
    fix = "Close other programs, or expect wider intervals and a larger margin."
    detail = f"{middle:.3g} ms a call, with a spread of {spread:.1%}"
    return Finding("noise", detail, fix if spread > _CALM_SPREAD else "", is_fatal=False)
