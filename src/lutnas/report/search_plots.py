"""Plots of a search: its front, and its winner's latency over time and its mistakes."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from lutnas._util.units import latency
from lutnas.lut_data.searches import Search, Tested
from lutnas.report.figures import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Plot,
    heat_map,
    legend_above,
    new_axes,
    plain_log_ticks,
    shortened,
)

_MOST_CLASSES = 10


def front_with_winner(
    device: str, search: Search, whole_front: Sequence[tuple[float, float]] | None
) -> Plot:
    """Plot a search's candidates and winner against the latency-score front.

    Without `whole_front`, the front of the whole space, the candidates' own front is drawn.
    """
    winner = search.winner
    front = whole_front or _best_so_far(search)
    figure, axes = new_axes(
        3.7, xlabel="predicted latency (ms)", ylabel=f"{search.score_name} score"
    )
    axes.step(*zip(*front, strict=True), where="post", color=BLUE, linewidth=1.4, label="front")
    if search.others:
        points = [(other.predicted_ms, other.score) for other in search.others]
        axes.plot(*zip(*points, strict=True), "o", color=GREY, markersize=3.5, label="scored")
    if search.budget_ms:
        axes.axvline(search.budget_ms, color=INK, linestyle="--", linewidth=1, label="budget")
    axes.plot(winner.predicted_ms, winner.score, "*", color=ORANGE, markersize=13, label="winner")
    if winner.measured_ms:
        ends = [winner.predicted_ms, winner.measured_ms]
        axes.plot(ends, [winner.score] * 2, color=ORANGE, linewidth=1)
        axes.plot(ends[1], winner.score, "D", color=ORANGE, mfc="white", ms=5, label="measured")
    if front[-1][0] > 8 * front[0][0]:
        axes.set_xscale("log")
        plain_log_ticks(axes.xaxis)
    legend_above(figure, columns=5)
    if whole_front:
        caption = "The front is the whole space's, by the score's additive surrogate. "
    else:
        scored = len(search.others) + 1
        caption = f"The front is that of the {scored} networks that the search scored. "
    caption += f"On {device} the winner is predicted at {latency(winner.predicted_ms)}"
    if winner.measured_ms:
        caption += f", and measured {latency(winner.measured_ms)}."
    else:
        caption += ", and is unverified."
    if search.other_limits:
        caption += f" It was also held to {' and '.join(search.other_limits)}."
    return Plot("front", f"Latency and score on {device}", caption, figure)


def _best_so_far(search: Search) -> list[tuple[float, float]]:
    """Return each candidate's latency in order, with the best score at that latency or below."""
    points = sorted((each.predicted_ms, each.score) for each in [search.winner, *search.others])
    times, scores = zip(*points, strict=True)
    return list(zip(times, accumulate(scores, max), strict=True))


def latency_over_time(device: str, search: Search) -> Plot:
    at_s, p50_ms, slowest_ms = zip(*search.timeline, strict=True)
    figure, axes = new_axes(2.8, xlabel="seconds", ylabel="latency (ms)")
    axes.plot(at_s, p50_ms, ".-", color=BLUE, label="median")
    axes.plot(at_s, slowest_ms, ".", color=GREY, label="slowest call")
    if search.budget_ms:
        axes.axhline(search.budget_ms, color=INK, linestyle="--", linewidth=1, label="budget")
    axes.set_ylim(bottom=0)
    legend_above(figure)
    caption = (
        f"The winner alone on {device}. A line that rises and stays up is heat. "
        f"It took {latency(search.held_ms)}, as {search.workload}."
    )
    return Plot("timeline", f"Latency over time on {device}", caption, figure)


def confusion_matrix(tested: Tested) -> Plot:
    """Plot the confusion matrix of the classes that are involved in the most mistakes."""
    counts = np.zeros((len(tested.classes),) * 2, int)
    for truth, guess, count in tested.confusion:
        counts[truth, guess] = count
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
    cells = counts[np.ix_(shown, shown)]
    names = [shortened(tested.classes[n]) for n in shown]
    figure, axes = new_axes(4, xlabel="taken for", ylabel="true class")
    shares = cells / np.maximum(counts.sum(1)[shown, None], 1)
    heat_map(axes, shares, [[str(count or "") for count in row] for row in cells], "Blues")
    axes.set_xticks(np.arange(len(shown)) + 0.5, names, rotation=90)
    axes.set_yticks(np.arange(len(shown)) + 0.5, names)
    caption = "Counts of images. Those off the diagonal are mistakes."
    if len(shown) < len(counts):
        caption += f" These are the {len(shown)} classes with the most."
    return Plot("confusion", "Confusion matrix", caption, figure)
