"""Where the time of a user's model goes, and how well a table of operators predicts."""

from collections.abc import Sequence

from lutnas.report.figures import (
    BLUE,
    ORANGE,
    Plot,
    new_axes,
    shortened,
)

Bar = tuple[str, bool | None, float]  # a label, whether a delegate ran it, and its share

_MOST_BARS = 14


def time_by_kind(bars: Sequence[Bar]) -> Plot:
    label, _, share = max(bars, key=lambda bar: bar[2])
    return _shares("kinds", "Time by kind", f"{label} takes {share:.0f}% of the time.", bars)


def dearest_operators(bars: Sequence[Bar]) -> Plot:
    shown = min(len(bars), _MOST_BARS)
    share = sum(sorted(bar[2] for bar in bars)[-shown:])
    caption = f"These {shown} of its {len(bars)} operators take {share:.0f}% of the time."
    return _shares("operators", "The dearest operators", caption, bars)


def _shares(name: str, title: str, caption: str, bars: Sequence[Bar]) -> Plot:
    """Plot the largest shares as bars, in orange for those that fell off the delegate."""
    shown = sorted(bars, key=lambda bar: -bar[2])[:_MOST_BARS]
    labels, delegated, shares = zip(*shown, strict=True)
    figure, axes = new_axes(1 + 0.2 * len(shown), xlabel="share of the model (%)")
    colours = [ORANGE if each is False else BLUE for each in delegated]
    axes.barh(range(len(shown)), shares, color=colours)
    axes.set_yticks(range(len(shown)), [*map(shortened, labels)], size=8.5)
    axes.invert_yaxis()
    if False in delegated:
        caption += " Orange fell off the delegate."
    return Plot(name, title, caption, figure)
