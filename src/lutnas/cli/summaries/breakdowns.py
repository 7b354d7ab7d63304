"""The inputs and the operators of model files, as people read them."""

from __future__ import annotations

from collections.abc import Sequence

import lutnas
from lutnas._util.units import latency
from lutnas.cli.summaries.columns import columns

_DEAREST = 10


def breakdown(result: lutnas.Measurement | lutnas.FilePrediction) -> list[str]:
    if not (result.kinds and result.operators):
        return []
    uncovered = {each.kind for each in result.operators if each.source == "uncovered"}

    def row(each: lutnas.KindCost | lutnas.OperatorCost, label: str) -> tuple[str, ...]:
        marks = ["off the delegate"] * (each.delegated is False) + ["a guess"] * (
            each.kind in uncovered
        )
        return (
            f"{each.latency_ms:.3f} ms",
            f"{each.share:5.1f}%",
            each.kind,
            label,
            ", ".join(marks),
        )

    dearest = sorted(result.operators, key=lambda each: -each.latency_ms)[:_DEAREST]
    total_ms = sum(each.latency_ms for each in result.operators)
    whose = " under its profiler" * isinstance(result, lutnas.Measurement)
    return [
        f"{result.file}, by kind: {latency(total_ms)}{whose}",
        *columns(row(each, f"x{each.count}") for each in result.kinds),
        f"The dearest {len(dearest)} of its {len(result.operators)} operators",
        *columns(row(each, each.name[-60:]) for each in dearest),
    ]


def comparison(results: Sequence[lutnas.Prediction], devices: int) -> list[str]:
    """A row for each model and a column for each device. `results` come device by device."""
    count = len(results) // devices
    rows = [[*(results[count * n].device or "" for n in range(devices)), ""]]
    for own in (results[start::count] for start in range(count)):
        fastest_ms = min(each.latency_ms for each in own)
        cells = [
            f"{latency(each.latency_ms)} ({each.latency_ms / fastest_ms:.2f}x)" for each in own
        ]
        rows.append([*cells, getattr(own[0], "file", None) or own[0].arch or ""])
    return ["Side by side", *columns(rows)]
