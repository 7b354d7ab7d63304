"""Summaries of training runs, and of how well a network classifies."""

from __future__ import annotations

import math
from collections.abc import Sequence

import lutnas
from lutnas._util.units import duration, image_count, latency, percentage, with_interval
from lutnas.cli.summaries.text import columns

_MOST_CLASSES = 12


def training(result: lutnas.TrainResult, is_verbose: bool) -> str:
    images = f"{result.labelled:,} labelled in {len(result.classes)} classes"
    skipped = f", {len(result.skipped)} files skipped (see skipped.csv)" if result.skipped else ""
    method = result.method if result.recipe == "matchnas" else result.recipe
    warmup = f", after {result.warmup_steps} of warm-up" if result.warmup_steps else ""
    rows = [
        ("Images", f"{images}, {result.unlabelled:,} unlabelled{skipped}"),
        ("Start", result.started_from or "random weights"),
    ]
    if result.teacher:
        rows.append(("Teacher", result.teacher))
    rows.append(("Steps", f"{result.steps} of {method}{warmup}, in {duration(result.seconds)}"))
    lines = [f"{result.run}: {result.space}, at up to {result.resolution} px", *columns(rows)]
    if result.subnets:
        lines.append(evaluations(result.subnets))
    if is_verbose:  # the reasons were also said as they arose
        lines += [*attempts(result.tried), *result.reasons]
    return "\n".join(lines)


def attempts(tried: Sequence[lutnas.Attempt], budget_ms: float | None = None) -> list[str]:
    def time_of(attempt: lutnas.Attempt) -> str:
        if not attempt.latency_ms:
            return ""
        is_over = budget_ms and attempt.latency_ms > budget_ms
        return latency(attempt.latency_ms) + (", too slow" if is_over else "")

    rows = [
        (
            each.recipe,
            f"{percentage(each.accuracy)} ({each.low:.0f} to {each.high:.0f}%)",
            f"{each.on}, {each.images:,} images",
            time_of(each),
            each.arch,
        )
        for each in tried
    ]
    return ["Tried", *columns(rows)] if rows else []


def evaluations(results: Sequence[lutnas.Evaluation]) -> str:
    rows = [
        (
            with_interval(r.accuracy, r.groups),
            f"{r.macs / 1e6:.1f} M MACs" if r.macs else "",
            r.file or r.name or "",
            r.arch,
        )
        for r in results
    ]
    images = image_count(results[0].images, results[0].on, results[0].groups)
    lines = [f"Accuracy on {images}, with its 95% interval", *columns(rows)]
    for each in results:
        if each.known is not None:
            lines.append(f"{each.file} counts {percentage(each.known)} of those images as known.")
        if each.strangers:
            share = with_interval(each.strangers_rejected or 0, each.strangers)
            lines.append(f"It counts {share} of {each.strangers:,} strangers as unknown.")
    for each in results:
        if each.file or len(results) == 1:
            lines += [f"By class, from {each.file or each.name or each.arch}", *_by_class(each)]
    return "\n".join(lines)


def classifications(results: Sequence[lutnas.Classification]) -> str:
    rows = ((each.file, *_guesses(each)) for each in results if each.top)
    return "\n".join(line[2:] for line in columns(rows))  # without the indent


def _guesses(result: lutnas.Classification) -> list[str]:
    cells = [f"{guess.label} {guess.probability:.1%}" for guess in result.top]
    if result.is_known is False:
        cells[0] = f"none of these, or else {cells[0]}"
    return cells


def review(result: lutnas.Review) -> str:
    rows = [("Labels to check", str(len(result.suspects)))]
    if result.to_label:
        rows.append(("Photos to label next", str(len(result.to_label))))
    if result.mistakes is not None:
        rows.append(("The winner's mistakes", str(len(result.mistakes))))
    return "\n".join([f"Wrote {result.path}, which holds your photos.", *columns(rows)])


def _by_class(result: lutnas.Evaluation) -> list[str]:
    """Return each class's accuracy with the confusion matrix, or only the worst of many classes."""
    names = list(result.per_class)
    shows_matrix = len(names) <= _MOST_CLASSES
    rows = []
    for number, (name, accuracy) in enumerate(result.per_class.items()):
        if accuracy is None:
            continue
        counts = result.confusion[number]
        # The rival is the class that this one is most often mistaken for.
        mistakes, rival = max((count, n) for n, count in enumerate(counts) if n != number)
        if shows_matrix:
            cells = [str(count) for count in counts]
        else:
            cells = [names[rival] if mistakes else ""]
        groups = math.ceil(sum(counts) * (result.groups or result.images) / result.images)
        rows.append((accuracy, [name, with_interval(accuracy, groups), *cells]))
    if shows_matrix:
        heads = ["", "right", *(f"as {name}" for name in names)]
        shown = rows
    else:
        heads = ["the worst", "right", "most often as"]
        shown = sorted(rows)[:_MOST_CLASSES]
    return columns([heads, *(row for _, row in shown)])
