"""Summaries of predicted and measured latencies, and of their breakdowns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import lutnas
from lutnas._util.units import latency
from lutnas.cli.summaries.text import columns, interval_text, is_long, megabytes, timeline_text

_OPERATORS_SHOWN = 10
_KINDS_SHOWN = 10
_NAME_LENGTH = 40


class _Total(NamedTuple):
    name: str
    operators: int
    ms: float
    share: float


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
            if result.uncovered:
                marks.append(f"{', '.join(result.uncovered)} only guessed; `measure` times it")
            elif result.estimated:
                marks.append("attach the device for a closer figure")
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
    from lutnas.tables.breakdowns import in_words

    signature = f"signature {result.signature}, " if result.signature else ""
    return f"{result.precision}, {signature}fed {in_words(result.inputs)}"


def _breakdown(result: lutnas.Measurement | lutnas.FilePrediction) -> list[str]:
    """Return lines with a model file's time by kind and by stage, and with what to change."""
    operators = result.operators
    if not operators:
        return []
    total_ms = sum(each.latency_ms for each in operators)
    note = " under its profiler" if isinstance(result, lutnas.Measurement) else ""
    by_kind = sorted(_totals(operators, _marked_label), key=lambda total: -total.ms)
    lines = [f"{result.file}, by kind: {latency(total_ms)}{note}", *_total_lines(_chief(by_kind))]
    by_stage = _totals(operators, lambda each: f"maps of {each.stage}")
    if len(by_stage) > 1:
        lines += ["By stage", *_total_lines(by_stage)]
    slowest = sorted(operators, key=lambda each: -each.latency_ms)[:_OPERATORS_SHOWN]
    lines.append(
        f"The slowest {len(slowest)} of its {len(operators)} operators, with their outputs"
    )
    lines += columns(
        (
            f"{each.latency_ms:.3f} ms",
            f"{each.share:5.1f}%",
            _marked_label(each),
            "x".join(map(str, each.shape or ())),
            each.name if len(each.name) <= _NAME_LENGTH else f"...{each.name[-_NAME_LENGTH:]}",
        )
        for each in slowest
    )
    if result.changes:
        lines.append("What would save most, each alone")
        lines += columns(
            (f"{each.saves_ms:.3f} ms", f"{each.share:5.1f}%", each.change)
            for each in result.changes
        )
    return lines


def _marked_label(operator: lutnas.OperatorCost) -> str:
    marks = []
    if operator.delegated is False:  # None means that there is no delegate
        marks.append("off the delegate")
    if operator.source == "uncovered":
        marks.append("a guess")
    if operator.source == "scaled":
        marks.append("scaled from this computer")
    return f"{operator.label} ({', '.join(marks)})" if marks else operator.label


def _totals(
    operators: Sequence[lutnas.OperatorCost], name_of: Callable[[lutnas.OperatorCost], str]
) -> list[_Total]:
    groups = defaultdict(list)
    for each in operators:
        groups[name_of(each)].append(each)
    return [
        _Total(name, len(own), sum(e.latency_ms for e in own), sum(e.share for e in own))
        for name, own in groups.items()
    ]


def _chief(totals: Sequence[_Total]) -> list[_Total]:
    """Return the totals, with the small ones joined if there are many."""
    if len(totals) <= _KINDS_SHOWN:
        return list(totals)
    _, operators, ms, shares = zip(*totals[_KINDS_SHOWN - 1 :], strict=True)
    return [*totals[: _KINDS_SHOWN - 1], _Total("others", sum(operators), sum(ms), sum(shares))]


def _total_lines(totals: Sequence[_Total]) -> list[str]:
    return columns(
        (f"{each.ms:.3f} ms", f"{each.share:5.1f}%", each.name, f"x{each.operators}")
        for each in totals
    )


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
