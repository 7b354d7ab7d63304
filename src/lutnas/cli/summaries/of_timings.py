"""Summaries of predicted and measured latencies."""

from __future__ import annotations

from collections.abc import Sequence

import lutnas
from lutnas._util.units import latency
from lutnas.cli.summaries.breakdowns import breakdown, comparison
from lutnas.cli.summaries.columns import columns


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
            operator_lines = breakdown(result)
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
        lines += comparison(results, devices)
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
    title = f"{conditions}, on {results[0].backend}"
    inputs = [f"{r.file}: {_inputs(r)}" for r in results if r.file]
    parts = [line for each in results for line in breakdown(each)]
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


def is_long(timeline: Sequence[lutnas.Moment]) -> bool:
    """Return whether a trial ran for long enough to heat a device."""
    return any(moment.at_s > 30 for moment in timeline)


def timeline_text(timeline: Sequence[lutnas.Moment]) -> str:
    """Describe the median latency at up to five evenly spaced moments of a trial."""
    shown = dict.fromkeys(timeline[step * (len(timeline) - 1) // 4] for step in range(5))
    return "over time: " + ", ".join(f"{latency(m.p50_ms)} at {m.at_s:.3g} s" for m in shown)


def megabytes(size: float | None) -> str:
    if size is None:
        return "unknown"
    if size >= 99.95:
        return f"{size:.0f} MB"
    return f"{size:.1f} MB" if size >= 1 else f"{size:.3f} MB"


def interval_text(low_ms: float | None, high_ms: float | None) -> str:
    if low_ms is None:
        return "(uncalibrated sum, no interval)"
    if high_ms is None:
        return f"(at least {latency(low_ms)})"
    return f"(90%: {latency(low_ms).removesuffix(' ms')} to {latency(high_ms)})"
