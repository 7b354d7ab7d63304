"""Summaries of predicted and measured latencies, and of their breakdowns."""

from __future__ import annotations

from collections.abc import Sequence

import lutnas
from lutnas._util.units import latency
from lutnas.cli.summaries.text import columns, interval_text, is_long, megabytes, timeline_text

_OPERATORS_SHOWN = 10


def predictions(results: Sequence[lutnas.Prediction], devices: int, is_verbose: bool) -> str:
    lines = []
    for result in results:
        interval = interval_text(result.low_ms, result.high_ms)
        marks = []
        if result.imported:
            marks.append("imported")
        if is_verbose:
            marks.append(f"{latency(result.latency_ms)} when undisturbed")
        if is_verbose and result.estimated:
            marks.append("partly estimated")
        name = result.arch
        operator_lines = []
        if isinstance(result, lutnas.FilePrediction):
            name = f"{result.file}: {_inputs(result)}"
            operator_lines = _breakdown(result)
            if result.estimated:
                marks.append(f"{', '.join(result.uncovered)} not covered")
        mark = f"  ({', '.join(marks)})" if marks else ""
        where = f"{result.device}  " if devices > 1 else ""
        lines.append(f"{where}{latency(result.expected_ms)}  {interval}  {name}{mark}")
        lines += operator_lines
        lines += columns(
            (
                cost.position,
                f"{cost.latency_ms:.4f} ms",
                f"{cost.latency_ms / result.latency_ms:5.1%}",
                cost.block if cost.source == "measured" else f"{cost.block} ({cost.source})",
            )
            for cost in result.blocks or ()
        )
    if devices > 1:
        lines += _comparison(results, devices)
    return "\n".join(lines)


def measurements(
    results: Sequence[lutnas.Measurement], has_budget: bool, over_time: bool, is_verbose: bool
) -> str:
    """Lead with each model's time in a loop of its own, and whether it fits."""
    rows = []
    for each in results:
        verdict = "misses its budget" if each.missed else "fits"
        cells = [latency(each.held_ms), verdict] if has_budget else [latency(each.held_ms)]
        rows.append([*cells, each.arch or each.file or ""])
    figures = _every_figure(results) if is_verbose else []
    conditions = "; ".join(dict.fromkeys(r.conditions for r in results))
    has_one_backend = len({r.backend for r in results}) == 1
    title = f"{conditions}, on {results[0].backend}" if has_one_backend else conditions
    inputs = [f"{r.file}: {_inputs(r)}" for r in results if r.file]
    if not has_one_backend:
        inputs += [f"{r.arch or r.file}: on {r.backend}" for r in results]
    parts = [line for each in results for line in _breakdown(each)]
    timelines = [
        (timeline_text(r.timeline), r.arch or r.file or "")
        for r in results
        if over_time or is_long(r.timeline)
    ]
    return "\n".join([title, *columns(rows), *figures, *columns(timelines), *inputs, *parts])


def _every_figure(results: Sequence[lutnas.Measurement]) -> list[str]:
    heads = [
        "p50",
        "p90",
        "p99",
        "undisturbed",
        "load",
        "first call",
        "calls",
        "memory",
        "file",
        "",
    ]
    rows = []
    for each in results:
        calls_ms = (each.p50_ms, each.p90_ms, each.p99_ms, each.latency_ms)
        times = map(latency, (*calls_ms, each.load_ms, each.first_call_ms))
        sizes = map(megabytes, (each.peak_memory_mb, each.file_mb))
        rows.append([*times, str(each.calls), *sizes, each.arch or each.file or ""])
    return ["In detail", *columns([heads, *rows])]


def _inputs(result: lutnas.Measurement | lutnas.FilePrediction) -> str:
    from lutnas.tables.model_files import in_words

    signature = f"signature {result.signature}, " if result.signature else ""
    return f"{result.precision}, {signature}fed {in_words(result.inputs)}"


def _breakdown(result: lutnas.Measurement | lutnas.FilePrediction) -> list[str]:
    """Return lines with a model file's latency by kind of operator, and its slowest operators."""
    if not (result.kinds and result.operators):
        return []
    uncovered = {each.kind for each in result.operators if each.source == "uncovered"}

    def row(each: lutnas.KindCost | lutnas.OperatorCost, label: str) -> tuple[str, ...]:
        marks = []
        if each.delegated is False:  # None means that there is no delegate
            marks.append("off the delegate")
        if each.kind in uncovered:
            marks.append("a guess")
        return (
            f"{each.latency_ms:.3f} ms",
            f"{each.share:5.1f}%",
            each.kind,
            label,
            ", ".join(marks),
        )

    slowest = sorted(result.operators, key=lambda each: -each.latency_ms)[:_OPERATORS_SHOWN]
    total_ms = sum(each.latency_ms for each in result.operators)
    note = " under its profiler" if isinstance(result, lutnas.Measurement) else ""
    return [
        f"{result.file}, by kind: {latency(total_ms)}{note}",
        *columns(row(each, f"x{each.count}") for each in result.kinds),
        f"The slowest {len(slowest)} of its {len(result.operators)} operators",
        *columns(row(each, each.name[-60:]) for each in slowest),
    ]


def _comparison(results: Sequence[lutnas.Prediction], devices: int) -> list[str]:
    """Return a table with a row for each model and a column for each device.

    `results` holds all of the first device's predictions, then the second's, and so on.
    """
    models = len(results) // devices
    device_names = [results[models * number].device or "" for number in range(devices)]
    rows = [[*device_names, ""]]
    for model in range(models):
        by_device = results[model::models]
        fastest_ms = min(each.expected_ms for each in by_device)
        cells = [
            f"{latency(each.expected_ms)} ({each.expected_ms / fastest_ms:.2f}x)"
            for each in by_device
        ]
        name = getattr(by_device[0], "file", None) or by_device[0].arch or ""
        rows.append([*cells, name])
    return ["Side by side", *columns(rows)]
