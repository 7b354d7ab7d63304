"""Timing whole networks, ours or the user's."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

from lutnas.api.gate import Gate
from lutnas.api.options import Options, StrPath, listed
from lutnas.api.results import Measurement
from lutnas.api.tables.attach import new_setup, select, setup_for
from lutnas.api.tables.query import TableQuery
from lutnas.api.trial_fields import trial_fields
from lutnas.errors import InputError
from lutnas.lut_data.history import Occasion, add_to_history
from lutnas.lut_data.records import DEFAULT_RESOLUTION
from lutnas.lut_data.store import Entry
from lutnas.lut_data.table import Kind, Table
from lutnas.profiler.bench import Subject, open_bench
from lutnas.profiler.spot_check import TOLERATED_DRIFT, time_now
from lutnas.profiler.trial import Workload, run_trial
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.runtimes import RUNTIMES
from lutnas.runtimes.pytorch.shape import recorded_shape
from lutnas.spaces import Architecture, Family

_FULL_TRIALS = 3  # more models share their time


def measure(
    device: StrPath,
    models: StrPath | Iterable[StrPath],
    *,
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
    `latency`, `memory` and `size` is in its `missed`.
    """
    workload, gate = Workload.given(statistic, fps, duration), Gate.given(latency, memory, size)
    items: list[StrPath] = listed(models)
    if not items:
        return []
    query = _with_runtime_of_files(select(device, options, on_progress), items)
    narrowed = [query if _is_file(i) else query.narrowed_to(Family.of(str(i))) for i in items]
    entry = _table_to_follow(query, narrowed)
    if entry:
        setup_for(entry.header, query)  # refuses a table whose hardware is away
        query = query.like(entry.header)
    setup = new_setup(query)
    conditions = setup.conditions
    workload.check(setup)
    subjects = [
        _subject(
            item,
            query if _is_file(item) else replace(own, classes=query.classes),
            conditions.batch,
        )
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
            trial, is_file = run_trial(bench, subject, workload, share), subject.kind == "file"
            measured[subject] = gate.judged(
                Measurement(
                    arch=None if is_file else subject.key,
                    file=subject.key if is_file else None,
                    latency_ms=spot.summary[subject.key],
                    calls=len(trial.calls_ms),
                    backend=spot.backend,
                    conditions=str(conditions),
                    file_mb=bench.file_bytes[subject.key] / 1e6,
                    **trial_fields(trial, trial.startup),
                )
            )
    return [measured[subject] for subject in subjects]


def _is_file(item: StrPath) -> bool:
    suffixes = tuple(runtime.suffix for runtime in RUNTIMES.values())
    return not isinstance(item, str) or item.lower().endswith(suffixes) or os.path.exists(item)


def _with_runtime_of_files(query: TableQuery, items: Iterable[StrPath]) -> TableQuery:
    """A file's suffix names its runtime, unless --runtime does."""
    files = [Path(item) for item in items if _is_file(item)]
    if missing := [file for file in files if not os.path.isfile(file)]:
        raise InputError(f"There is no model file {missing[0]}. Check the path.")
    suffixes = {file.suffix.lower() for file in files}
    runtimes = [runtime.name for runtime in RUNTIMES.values() if runtime.suffix in suffixes]
    if len(runtimes) > 1:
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


def _subject(item: StrPath, query: TableQuery, batch: int) -> Subject:
    if _is_file(item):
        side = query.resolution or DEFAULT_RESOLUTION
        shape = recorded_shape(Path(item)) or (batch, 3, side, side)
        return Subject(os.fspath(item), "file", Path(item), shape)
    domain = query.new_domain()
    return Subject.network(Architecture.parse(str(item), domain.space), domain.classes)
