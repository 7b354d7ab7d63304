"""Timing whole networks, ours or the user's."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

from lutnas._util.outputs import check_outputs
from lutnas.api.gate import Gate
from lutnas.api.operators.breakdowns import breakdown_fields, in_words, inputs_of, write_breakdowns
from lutnas.api.operators.remember import remember
from lutnas.api.options import Options, StrPath, listed
from lutnas.api.results import Measurement
from lutnas.api.tables.attach import new_setup, select, setup_for
from lutnas.api.tables.query import TableQuery
from lutnas.api.trial_fields import trial_fields
from lutnas.api.winner.model_format import ModelFormat
from lutnas.conditions import Conditions
from lutnas.errors import InputError
from lutnas.lut_data.history import Occasion, add_to_history
from lutnas.lut_data.store import Entry
from lutnas.lut_data.table import Kind, Table
from lutnas.profiler.bench import Subject, open_bench
from lutnas.profiler.breakdown import time_operators
from lutnas.profiler.spot_check import TOLERATED_DRIFT, time_now
from lutnas.profiler.trial import Workload, run_trial
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.runtimes import get_runtime
from lutnas.runtimes.description import Feed
from lutnas.runtimes.feeds import ShapeOption, Shapes
from lutnas.runtimes.model_files import FedFile, fed_files, is_model_file, runtime_of_file
from lutnas.spaces import Architecture, Family, Graph

_FULL_TRIALS = 3  # more models share their time


def measure(
    device: StrPath,
    models: StrPath | Iterable[StrPath],
    *,
    shape: ShapeOption = None,
    breakdown: bool = False,
    csv: StrPath | None = None,
    statistic: Literal["median", "p90", "p99"] = "median",
    fps: float | str | None = None,
    duration: float | str | None = None,
    latency: float | str | None = None,
    memory: float | str | None = None,
    size: float | str | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[Measurement]:
    """Time architectures or model files, under the conditions of the device's table, if any.

    Each then runs alone, at `fps` and for `duration` if given. Whichever it misses of the budgets
    `latency`, `memory` and `size` is in its `missed`. `shape` fills a file's open dimensions, as
    "1x3x256x256" or by name. With `breakdown` its operators are timed too, and written to `csv`.
    """
    workload, gate = Workload.given(statistic, fps, duration), Gate.given(latency, memory, size)
    items: list[StrPath] = listed(models)
    if not items:
        return []
    check_outputs(csv)
    query = select(device, options, on_progress)
    names = [*dict.fromkeys(os.fspath(item) for item in items if is_model_file(item))]
    query = _with_runtime_of_files(query, names)
    narrowed = [query if is_model_file(i) else query.narrowed_to(Family.of(str(i))) for i in items]
    if (breakdown or csv) and not all(map(is_model_file, items)):
        raise InputError("Only a model file is broken down here. Use `lutnas predict --breakdown`.")
    shapes = Shapes.of(shape, options.get("resolution"), options.get("batch"))
    entry = _table_to_follow(query, narrowed)
    if entry:
        setup_for(entry.header, query)  # refuses a table whose hardware is away
        query = query.like(entry.header)
    setup = new_setup(query)
    conditions = setup.conditions
    workload.check(setup)
    runtime = get_runtime(conditions.runtime)
    files = fed_files([(name, runtime) for name in names], shapes, conditions.batch)
    for file in files:
        _say_what_it_decides(file, options, query)
    by_name = {file.name: Subject(file.name, "file", file) for file in files}
    subjects = [
        by_name.get(os.fspath(item)) or _network(str(item), replace(own, classes=query.classes))
        for item, own in zip(items, narrowed, strict=True)
    ]
    table = None
    if entry and entry.header.conditions == conditions:
        with suppress(InputError):  # it only lends its reference networks
            table = Table.read(entry.path)
    distinct = list(dict.fromkeys(subjects))
    share = min(max(_FULL_TRIALS / len(distinct), 0.1), 1)
    measured = {}
    with open_bench(setup, on_progress) as bench:
        spot = time_now(bench, distinct, table)
        if spot.drift > TOLERATED_DRIFT:
            on_progress(Progress(f"The device stayed {spot.drift:.0%} slower than in its table."))
        if table and table.references and table.kind is not Kind.UNFINISHED:
            add_to_history(table, query.store, Occasion.of(table, spot.paces))
        for subject in distinct:
            trial, latency_ms = (
                run_trial(bench, subject, workload, share),
                spot.summary[subject.key],
            )
            measured[subject] = gate.judged(
                Measurement(
                    latency_ms=latency_ms,
                    calls=len(trial.calls_ms),
                    backend=spot.backend,
                    file_mb=bench.file_bytes[subject.key] / 1e6,
                    **_what_ran(subject, conditions),
                    **trial_fields(trial, trial.startup),
                )
            )
            if isinstance(subject.source, FedFile):
                times = time_operators(bench, subject, latency_ms) if breakdown or csv else None
                if times:
                    fields = breakdown_fields([(*each, "measured") for each in times])
                    measured[subject] = replace(measured[subject], **fields)
                remember(subject.source, latency_ms, times or (), setup, query.store, on_progress)
    if csv:
        write_breakdowns(
            csv, [(setup.device.name, each) for each in measured.values()], on_progress
        )
    return [measured[subject] for subject in subjects]


def _what_ran(subject: Subject, conditions: Conditions) -> dict[str, Any]:
    if isinstance(file := subject.source, FedFile):
        conditions, feeds = file.under(conditions), file.feeds
    else:
        assert isinstance(subject.source, Graph)
        shape = ModelFormat.of(conditions).input(subject.source.input.size).shape
        feeds = (Feed("input", tuple(shape)),)
    return {
        "arch": None if subject.kind == "file" else subject.key,
        "file": subject.key if subject.kind == "file" else None,
        "conditions": str(conditions),
        "inputs": inputs_of(feeds),
        "precision": conditions.precision,
    }


def _say_what_it_decides(file: FedFile, options: Options, query: TableQuery) -> None:
    """These two options also choose a table, so they are not refused."""
    precision, side = file.description.precision, options.get("resolution")
    if options.get("precision") not in (None, precision):
        query.say(f"{file.name} is {precision}, and --precision does not convert it.")
    if side and not any(side in feed.shape[1:] for feed in file.feeds):
        query.say(f"{file.name} takes {in_words(inputs_of(file.feeds))}, whatever --resolution is.")


def _with_runtime_of_files(query: TableQuery, names: Iterable[str]) -> TableQuery:
    """A file names its runtime, unless --runtime does."""
    runtimes = sorted({runtime_of_file(Path(name)).name for name in names})
    if len(runtimes) > 1 and "runtime" not in query.conditions:
        raise InputError(f"These files are for {' and '.join(runtimes)}. Measure each kind apart.")
    implied = {"runtime": runtimes[0]} if runtimes else {}
    return replace(query, conditions=implied | query.conditions)


def _table_to_follow(query: TableQuery, narrowed: Iterable[TableQuery]) -> Entry | None:
    """Only the conditions matter here, so tables that share them are as good as each other."""
    entries = list(dict.fromkeys(entry for each in narrowed for entry in each.candidates()))
    if not entries and not query.names_a_device:
        entries = query.candidates()
    if len({entry.header.conditions for entry in entries}) > 1:
        return query.obvious(entries)
    return entries[0] if entries else None


def _network(text: str, query: TableQuery) -> Subject:
    domain = query.new_domain()
    return Subject.network(Architecture.parse(text, domain.space), domain.classes)
