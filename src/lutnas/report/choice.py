"""The chart that opens a report: accuracy against latency, for the winner and its rivals."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from lutnas.lut_data.searches import Contender, Search
from lutnas.report.figures import BLUE, GREY, INK, ORANGE, Plot, new_axes, plain_log_ticks

_LONGEST_NAME = 56
_LOG_SPAN = 5  # times the lowest latency
_LEGEND_ROW = 0.2  # inches
_CLEARANCE = 9  # points, between a number and anything else
# Where a number may go, in points from its dot, in order of preference.
_OFFSETS = [(10, 0), (-10, 0), *((x, y) for y in (12, -12, 24, -24) for x in (7, -7))]


def choice_chart(device: str, search: Search) -> Plot | None:
    """Plot the winner beside its whole donor and whatever else a build tried, if it was tested."""
    contenders = _contenders(search)
    if not contenders:
        return None
    height = 3 + _LEGEND_ROW * len(contenders)
    figure, axes = new_axes(height, xlabel=f"latency on {device} (ms)", ylabel="accuracy (%)")
    for number, each in enumerate(contenders, start=1):
        colour = GREY if each.on == "cross-validation" else BLUE
        _draw(axes, each, number, ORANGE if number == 1 else colour)
    times = [each.latency_ms for each in contenders]
    if search.budget_ms:
        times.append(search.budget_ms)
        label = f"the budget, {search.budget_ms:g} ms"
        axes.axvline(search.budget_ms, color=INK, linestyle="--", linewidth=1, label=label)
    if max(times) > _LOG_SPAN * min(times):
        axes.set_xscale("log")
        plain_log_ticks(axes.xaxis)
    else:
        axes.set_xlim(0, 1.15 * max(times))
    figure.legend(loc="outside lower center", fontsize=8)
    figure.draw_without_rendering()  # which settles where each point lies
    _number_points(axes, contenders)
    caption = "Up and to the left is better. Bars are 95% intervals."
    if not all(each.is_measured for each in contenders):
        caption += " A hollow point's latency is predicted."
    if any(each.on == "cross-validation" for each in contenders):
        caption += " Grey points are short trials, cross-validated on your labels."
    return Plot("choice", "Accuracy against latency", caption, figure)


def _contenders(search: Search) -> list[Contender]:
    """Return the winner and a build's rivals, or else the winner and its whole donor."""
    if search.accuracy is None or not search.tested:
        return []
    images = search.tested.independent_images
    tested = partial(Contender.tested, images=images, on=search.accuracy_on or "")
    measured_ms = search.held_ms or search.winner.measured_ms
    winner_ms = measured_ms or search.winner.predicted_ms
    found = [tested("the winner", winner_ms, bool(measured_ms), search.accuracy)]
    donor = search.donor
    if donor and donor.accuracy is not None and not search.rivals:
        found.append(tested(f"{donor.name}, whole", donor.predicted_ms, False, donor.accuracy))
    return [*found, *search.rivals]


def _draw(axes: Axes, contender: Contender, number: int, colour: str) -> None:
    """Draw one point. Its name is in the legend, since points may lie close."""
    ms = contender.latency_ms
    axes.plot([ms, ms], [contender.low, contender.high], color=colour, linewidth=1)
    face = colour if contender.is_measured else "white"
    label = f"{number}. {contender.name[:_LONGEST_NAME]}: {contender.accuracy:.1f}%"
    height = 4 if number == 1 else 3  # so that no point hides the winner
    axes.plot(ms, contender.accuracy, "o", color=colour, mfc=face, label=label, zorder=height)


def _number_points(axes: Axes, contenders: Sequence[Contender]) -> None:
    """Write each point's number beside it, clear of the other points and numbers."""
    places = [(each.latency_ms, each.accuracy) for each in contenders]
    dots = axes.transData.transform(places) * 72 / axes.figure.dpi
    taken = list(dots)
    for number, (place, dot) in enumerate(zip(places, dots, strict=True), start=1):
        room = [min(math.dist(dot + offset, other) for other in taken) for offset in _OFFSETS]
        offset = _OFFSETS[np.argmax(np.minimum(room, _CLEARANCE))]
        taken.append(dot + offset)
        is_level = offset[1] == 0  # any other is joined to its dot
        line = {"arrowstyle": "-", "linewidth": 0.5, "color": INK, "shrinkA": 0}
        axes.annotate(
            str(number),
            place,
            offset,
            textcoords="offset points",
            arrowprops=None if is_level else line,
            ha="center",
            va="center",
            size=8,
        )
