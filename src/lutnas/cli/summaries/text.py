"""What the summaries share: aligned columns, and figures in words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import lutnas
from lutnas._util.units import latency


def columns(rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the rows as indented lines with aligned columns.

    Cells are never wrapped, cut or read as markup, so that they can be copied and piped.
    """
    rows = list(rows)
    if not rows:
        return []
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    lines = Console(width=10**6).render_lines(table, pad=False)
    return [f"  {''.join(part.text for part in line)}".rstrip() for line in lines]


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
