"""Timing whole models, each with a trial of its own, and checking them against budgets."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lutnas._util.outputs import check_outputs
from lutnas.budgets.budgets import Budgets
from lutnas.conditions import Conditions
from lutnas.errors import InputError
from lutnas.graph import Graph
from lutnas.lut_data.history import Occasion, add_to_history
from lutnas.lut_data.records import BlockHeader
from lutnas.lut_data.store import Entry
from lutnas.lut_data.table import BlockTable, TableKind
from lutnas.options import Options, StrPath, refuse_options
from lutnas.profiler.bench import Setup, Subject, open_bench
from lutnas.profiler.engine import Startup
from lutnas.profiler.spot_check import TOLERATED_DRIFT, time_now
from lutnas.profiler.trial import Trial, Workload, check_profiler, run_trial, time_operators
from lutnas.progress import OnProgress, Progress
from lutnas.results import Measurement, Moment
from lutnas.runtimes import get_runtime
from lutnas.runtimes.description import Feed
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import (
    FedFile,
    check_unconverted,
    fed_files,
    is_model_file,
    runtime_of_file,
)
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, ArchPrefix
from lutnas.tables.attach import new_setup, select, setup_for
from lutnas.tables.breakdowns import write_breakdowns
from lutnas.tables.model_files import inputs_of, keep_measurement
from lutnas.tables.query import TableQuery

_FULL_TRIALS = 3  # any more models share the time of this many trials


@dataclass(frozen=True, kw_only=True)
class MeasureRequest:
    """Architectures or model files to time on a device. See `lutnas.measure`."""

    device: StrPath
    models: Sequence[StrPath]
    budgets: Budgets
    shapes: Shapes
    signature: str | None
    breakdown: bool
    csv: StrPath | None
    options: Options


def measure_models(request: MeasureRequest, on_progress: OnProgress) -> list[Measurement]:
    """Time each model, and note in its `missed` the budgets that it is over."""
    if not request.models:
        return []
    check_outputs(request.csv)
    query = select(request.device, request.options, on_progress)
    found: dict[str, tuple[str, Measurement]] = {}
    for runtime, own in _by_runtime(request, query).items():
        implied = {"runtime": runtime} if runtime else {}
        own_query = replace(query, conditions=implied | query.conditions)
        device, measurements = _measure_alike(own, own_query, on_progress)
        for model, each in zip(own.models, measurements, strict=True):
            found[os.fspath(model)] = device, each
    if request.csv:
        write_breakdowns(request.csv, found.values(), on_progress)
    return [found[os.fspath(model)][1] for model in request.models]


def _measure_alike(
    request: MeasureRequest, query: TableQuery, on_progress: OnProgress
) -> tuple[str, list[Measurement]]:
    """Time models of one runtime side by side, and return the device's name with the results."""
    budgets = request.budgets
    archs = [str(each) for each in request.models if not is_model_file(each)]
    narrowed = {arch: query.narrowed_to(ArchPrefix.of(arch)) for arch in archs}
    breakdown = request.breakdown or bool(request.csv)
    if breakdown and archs:
        raise InputError("Only a model file is broken down here. Use `lutnas predict --breakdown`.")

    entry = _table_to_follow(query, [narrowed.get(str(each), query) for each in request.models])
    if entry:
        setup_for(entry.header, query)  # refuses a table whose hardware is away
        query = query.like(entry.header)
    setup = new_setup(query)
    workload = budgets.workload
    workload.check(setup)
    if breakdown:
        check_profiler(setup)
    if budgets.latency_ms:
        workload = workload.sustained_on(setup.device)

    by_name = {
        file.name: Subject(file.name, "file", file) for file in _files(request, setup, entry)
    }
    for arch, own_query in narrowed.items():
        domain = replace(own_query, classes=query.classes).new_domain()
        by_name[arch] = Subject.network(Architecture.parse(arch, domain.space), domain.classes)
    subjects = [by_name[os.fspath(each)] for each in request.models]
    measured = _measure(subjects, setup, query, entry, workload, breakdown, on_progress)
    return setup.device.name, [_checked(measured[subject], budgets) for subject in subjects]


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
    return _measure([subject], setup, query, entry, workload, False, on_progress)[subject]


def _by_runtime(request: MeasureRequest, query: TableQuery) -> dict[str | None, MeasureRequest]:
    """Divide the request by the runtime that each file implies, unless --runtime names one.

    Architectures go with the first file.
    """
    implied = {m: runtime_of_file(Path(m)).name for m in request.models if is_model_file(m)}
    first = next(iter(implied.values()), None)
    if "runtime" in query.conditions or len(set(implied.values())) < 2:
        return {first: request}
    parts: dict[str | None, MeasureRequest] = {}
    for runtime in dict.fromkeys(implied.values()):
        models = [each for each in request.models if implied.get(each, first) == runtime]
        is_for_others = runtime != "litert" and "litert" in implied.values()
        signature = None if is_for_others else request.signature
        parts[runtime] = replace(request, models=models, signature=signature)
    return parts


def _table_to_follow(
    query: TableQuery, narrowed: Iterable[TableQuery]
) -> Entry[BlockHeader] | None:
    """Return the stored table whose conditions the measurement should use, if there is one.

    Only the conditions matter here, so tables that share them are as good as each other.
    """
    entries = list(dict.fromkeys(entry for each in narrowed for entry in each.candidates()))
    if not entries and not query.names_a_device:
        entries = query.candidates()
    if len({entry.header.conditions for entry in entries}) > 1:
        return query.obvious(entries)
    return entries[0] if entries else None


def _files(
    request: MeasureRequest, setup: Setup, entry: Entry[BlockHeader] | None
) -> list[FedFile]:
    """Return the request's model files with their inputs, after checking them and the options."""
    options = request.options
    budgets = request.budgets
    runtime = get_runtime(setup.conditions.runtime)
    names = dict.fromkeys(os.fspath(each) for each in request.models if is_model_file(each))
    paths = [(name, runtime) for name in names]
    files = fed_files(paths, request.shapes, setup.conditions.batch, request.signature)
    if all(map(is_model_file, request.models)):  # then refuse the options of architectures
        precision = None if setup.engine.backend.is_gpu_delegate else options.get("precision")
        check_unconverted(files, precision, options.get("resolution"))
        refuse_options(options, ["classes"], "A model file has its own classes.")
        if not entry:
            cause = "For a model file, a space only chooses a stored table, and none fits."
            refuse_options(options, ["space", "supernet"], cause)
    for file in files:
        file.check_path()
        file.check_sizes(is_gated=bool(budgets.latency_ms or budgets.memory_mb))
    return files


def _checked(found: Measurement, budgets: Budgets) -> Measurement:
    missed = budgets.missed(
        {"latency": found.held_ms, "memory": found.peak_memory_mb, "size": found.file_mb}
    )
    return replace(found, missed=missed)


def _measure(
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
                backend=bench.backend,
                file_mb=bench.file_bytes[subject.key] / 1e6,
                **_what_ran(subject, setup.conditions),
                **trial_fields(trial, trial.startup),
            )
            if isinstance(subject.source, FedFile):
                times = time_operators(bench, subject, latency_ms) if breakdown else None
                fields = keep_measurement(
                    subject.source, latency_ms, times or (), setup, query.store, on_progress
                )
                measured[subject] = replace(measured[subject], **fields)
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
