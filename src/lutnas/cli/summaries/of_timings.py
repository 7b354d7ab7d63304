"""Summaries of predicted and measured latencies, and of their breakdowns."""

from __future__ import annotations

from collections.abc import Sequence

import lutnas
from lutnas._util.units import latency
from lutnas.cli.summaries.text import columns, interval_text, is_long, megabytes, timeline_text

_OPERATORS_SHOWN = 10


def predictions(results: Sequence[lutnas.Prediction], devices: int) -> str:
    lines = []
    for result in results:
        interval = interval_text(result.low_ms, result.high_ms)
        marks = []
        if result.imported:
            marks.append("imported")
        if result.estimated:
            marks.append("estimated")
        name = result.arch
        operator_lines = []
        if isinstance(result, lutnas.FilePrediction):
            name = f"{result.file}: {_inputs(result)}"
            operator_lines = _breakdown(result)
            if result.estimated:
                marks.append(f"{', '.join(result.uncovered)} not covered")
        mark = f"  ({', '.join(marks)})" if marks else ""
        where = f"{result.device}  " if devices > 1 else ""
        lines.append(f"{where}{latency(result.latency_ms)}  {interval}  {name}{mark}")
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


def measurements(results: Sequence[lutnas.Measurement], over_time: bool) -> str:
    heads = (
        "latency",
        "p50",
        "p90",
        "p99",
        "calls",
        "load",
        "first call",
        "memory",
        "file",
        "model",
    )
    rows = [
        (
            *map(latency, (r.latency_ms, r.p50_ms, r.p90_ms, r.p99_ms)),
            str(r.calls),
            *map(latency, (r.load_ms, r.first_call_ms)),
            *map(megabytes, (r.peak_memory_mb, r.file_mb)),
            r.arch or r.file or "",
        )
        for r in results
    ]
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
    return "\n".join([title, *columns([heads, *rows]), *columns(timelines), *inputs, *parts])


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
        f"The dearest {len(slowest)} of its {len(result.operators)} operators",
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
        fastest_ms = min(each.latency_ms for each in by_device)
        cells = [
            f"{latency(each.latency_ms)} ({each.latency_ms / fastest_ms:.2f}x)"
            for each in by_device
        ]
        name = getattr(by_device[0], "file", None) or by_device[0].arch or ""
        rows.append([*cells, name])
    return ["Side by side", *columns(rows)]
