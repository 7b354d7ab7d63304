"""Timing whole networks, ours or the user's."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

from lutnas._util.outputs import check_outputs
from lutnas.budgets.gate import Gate
from lutnas.budgets.measurement import measure_subjects
from lutnas.errors import InputError
from lutnas.lut_data.records import BlockHeader
from lutnas.lut_data.store import Entry
from lutnas.options import Options, StrPath, listed, refuse_options
from lutnas.profiler.bench import Subject
from lutnas.profiler.trial import Workload, check_profiler
from lutnas.progress import OnProgress, ignore
from lutnas.results import Measurement
from lutnas.runtimes import get_runtime
from lutnas.runtimes.feeds import ShapeOption, Shapes
from lutnas.runtimes.model_files import (
    FedFile,
    check_unconverted,
    fed_files,
    is_model_file,
    runtime_of_file,
)
from lutnas.runtimes.values import InputOption
from lutnas.spaces import Architecture, ArchPrefix
from lutnas.tables.attach import new_setup, select, setup_for
from lutnas.tables.model_files import write_breakdowns
from lutnas.tables.query import TableQuery


def measure(
    device: StrPath,
    models: StrPath | Iterable[StrPath],
    *,
    shape: ShapeOption = None,
    input: InputOption = None,
    signature: str | None = None,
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
    `latency`, `memory` and `size` is in its `missed`. For `latency`, a phone or a board runs it
    until it is hot. `shape` fills a file's open dimensions, as "1x3x256x256" or by name. `input`
    gives values, as {"rate": 16000} or "image=photo.npy", and `signature` chooses one of a LiteRT
    file's. With `breakdown` its operators are timed too, and written to `csv`.
    """
    workload = Workload.given(statistic, fps, duration)
    gate = Gate.given(latency, memory, size)
    items: list[StrPath] = listed(models)
    if not items:
        return []
    check_outputs(csv)
    query = select(device, options, on_progress)
    names = list(dict.fromkeys(os.fspath(item) for item in items if is_model_file(item)))
    query = _with_runtime_of_files(query, names)
    narrowed = [
        query if is_model_file(i) else query.narrowed_to(ArchPrefix.of(str(i))) for i in items
    ]
    times_operators = breakdown or bool(csv)
    if times_operators and not all(map(is_model_file, items)):
        raise InputError("Only a model file is broken down here. Use `lutnas predict --breakdown`.")
    shapes = Shapes.of(shape, options.get("resolution"), options.get("batch"), input)
    entry = _table_to_follow(query, narrowed)
    if entry:
        setup_for(entry.header, query)  # refuses a table whose hardware is away
        query = query.like(entry.header)
    setup = new_setup(query)
    workload.check(setup)
    if times_operators:
        check_profiler(setup)
    if gate.latency_ms:
        workload = workload.sustained_on(setup.device)
    runtime = get_runtime(setup.conditions.runtime)
    files = fed_files(
        [(name, runtime) for name in names], shapes, setup.conditions.batch, signature
    )
    if all(map(is_model_file, items)):
        _check_options_of_files(files, options, entry)
    for file in files:
        file.check_path()
        file.check_sizes(is_gated=bool(gate.latency_ms or gate.memory_mb))
    by_name = {file.name: Subject(file.name, "file", file) for file in files}
    subjects = [
        by_name.get(os.fspath(item)) or _network(str(item), replace(own, classes=query.classes))
        for item, own in zip(items, narrowed, strict=True)
    ]
    measured = measure_subjects(
        subjects, setup, query, entry, workload, times_operators, on_progress
    )
    if csv:
        results = [(setup.device.name, each) for each in measured.values()]
        write_breakdowns(csv, results, on_progress)
    return [gate.judged(measured[subject]) for subject in subjects]


def _check_options_of_files(
    files: Sequence[FedFile], options: Options, entry: Entry[BlockHeader] | None
) -> None:
    """Refuse the options that only an architecture has a use for."""
    check_unconverted(files, options.get("precision"), options.get("resolution"))
    refuse_options(options, ["classes"], "A model file has its own classes.")
    if not entry:
        cause = "For a model file, a space only chooses a stored table, and none fits."
        refuse_options(options, ["space", "supernet"], cause)


def _with_runtime_of_files(query: TableQuery, names: Iterable[str]) -> TableQuery:
    """Return the query with the runtime that the files imply, unless --runtime names one."""
    runtimes = sorted({runtime_of_file(Path(name)).name for name in names})
    if len(runtimes) > 1 and "runtime" not in query.conditions:
        raise InputError(f"These files are for {' and '.join(runtimes)}. Measure each kind apart.")
    implied = {"runtime": runtimes[0]} if runtimes else {}
    return replace(query, conditions=implied | query.conditions)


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


def _network(text: str, query: TableQuery) -> Subject:
    domain = query.new_domain()
    return Subject.network(Architecture.parse(text, domain.space), domain.classes)
