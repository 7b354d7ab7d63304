"""Timing whole models, each with a trial of its own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lutnas.conditions import Conditions
from lutnas.errors import InputError
from lutnas.lut_data.history import Occasion, add_to_history
from lutnas.lut_data.records import BlockHeader
from lutnas.lut_data.store import Entry
from lutnas.lut_data.table import BlockTable, TableKind
from lutnas.profiler.bench import Setup, Subject, open_bench
from lutnas.profiler.engine import Startup
from lutnas.profiler.spot_check import TOLERATED_DRIFT, time_now
from lutnas.profiler.trial import Trial, Workload, run_trial, time_operators
from lutnas.progress import OnProgress, Progress
from lutnas.results import Measurement, Moment
from lutnas.runtimes import get_runtime
from lutnas.runtimes.description import Feed
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import (
    FedFile,
    fed_files,
)
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Graph
from lutnas.tables.model_files import breakdown_fields, inputs_of, remember
from lutnas.tables.query import TableQuery

_FULL_TRIALS = 3  # any more models share the time of this many trials


def measure_winner(
    path: Path,
    resolution: int,
    setup: Setup,
    query: TableQuery,
    workload: Workload,
    on_progress: OnProgress,
) -> Measurement:
    """Time a file that we wrote for this setup, with the trial that a search gives its winner."""
    workload.check(setup)
    runtime = get_runtime(setup.conditions.runtime)
    [file] = fed_files([(str(path), runtime)], Shapes((), resolution), setup.conditions.batch)
    subject = Subject(file.name, "file", file)
    entries = [each for each in query.named if each.header.conditions == setup.conditions]
    entry = entries[0] if entries else None
    workload = workload.sustained_on(setup.device)
    return measure_subjects([subject], setup, query, entry, workload, False, on_progress)[subject]


def measure_subjects(
    subjects: Sequence[Subject],
    setup: Setup,
    query: TableQuery,
    entry: Entry[BlockHeader] | None,
    workload: Workload,
    breakdown: bool,
    on_progress: OnProgress,
) -> dict[Subject, Measurement]:
    """Time them together, beside the reference networks of the table `entry`, then each alone."""
    table = None
    if entry and entry.header.conditions == setup.conditions:
        with suppress(InputError):  # the table only lends its reference networks
            table = BlockTable.read(entry.path)
    distinct = list(dict.fromkeys(subjects))
    share = min(max(_FULL_TRIALS / len(distinct), 0.1), 1)
    measured = {}
    with open_bench(setup, on_progress) as bench:
        spot = time_now(bench, distinct, table)
        if spot.drift > TOLERATED_DRIFT:
            on_progress(Progress(f"The device stayed {spot.drift:.0%} slower than in its table."))
        if table and table.references and table.kind is not TableKind.UNFINISHED:
            add_to_history(table, query.store, Occasion.of(table, spot.paces))
        for subject in distinct:
            trial = run_trial(bench, subject, workload, share)
            for warning in trial.warnings(setup.device.name):
                on_progress(Progress(f"{subject.key}: {warning}"))
            latency_ms = spot.summary[subject.key]
            measured[subject] = Measurement(
                latency_ms=latency_ms,
                calls=len(trial.calls_ms),
                backend=spot.backend,
                file_mb=bench.file_bytes[subject.key] / 1e6,
                **_what_ran(subject, setup.conditions),
                **trial_fields(trial, trial.startup),
            )
            if isinstance(subject.source, FedFile):
                times = time_operators(bench, subject, latency_ms) if breakdown else None
                if times:
                    fields = breakdown_fields([(*each, "measured") for each in times])
                    measured[subject] = replace(measured[subject], **fields)
                remember(subject.source, latency_ms, times or (), setup, query.store, on_progress)
    return measured


def _what_ran(subject: Subject, conditions: Conditions) -> dict[str, Any]:
    """Return the fields of a `Measurement` that say which model ran, and how."""
    if isinstance(subject.source, FedFile):
        file = subject.source
        conditions = file.under(conditions)
        feeds = file.feeds
        signature = file.description.signature
    else:
        assert isinstance(subject.source, Graph)
        shape = ModelFormat.of(conditions).input(subject.source.input.size).shape
        feeds = (Feed("input", tuple(shape)),)
        signature = None
    return {
        "arch": None if subject.kind == "file" else subject.key,
        "file": subject.key if subject.kind == "file" else None,
        "conditions": str(conditions),
        "inputs": inputs_of(feeds),
        "precision": conditions.precision,
        "signature": signature,
    }


def trial_fields(trial: Trial, startup: Startup) -> dict[str, Any]:
    """Return the fields that `measure` and `search` both report of a trial."""
    return {
        "held_ms": trial.held_ms,
        "p50_ms": trial.percentile_ms("median"),
        "p90_ms": trial.percentile_ms("p90"),
        "p99_ms": trial.percentile_ms("p99"),
        "timeline": [
            Moment(at_s=at, p50_ms=p50, slowest_ms=most) for at, p50, most in trial.timeline()
        ],
        **startup._asdict(),
    }
