"""Plots of training: a run's curves, and CCDNAS's selection probabilities."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lutnas.report.figures import BLUE, GREEN, GREY, ORANGE, Plot, legend_above, new_axes

Columns = Mapping[str, Sequence[float | None]]

_CURVES = [
    (
        "accuracy",
        "Validation accuracy",
        "accuracy (%)",
        "Of the smallest and the largest subnet, on the validation images.",
        {
            "smallest_accuracy_percent": ("smallest", ORANGE),
            "largest_accuracy_percent": ("largest", BLUE),
        },
    ),
    (
        "mask-rate",
        "Pseudo-labels",
        "mask rate (%)",
        "The share of unlabelled images that passed the threshold. Near zero, they teach nothing.",
        {"mask_rate_percent": ("mask rate", GREEN)},
    ),
]
_COLUMNS = 4


def training_curves(columns: Columns, warmup_steps: int) -> list[Plot]:
    """Return a plot for each kind of curve that the run has data for."""
    plots = []
    for name, title, unit, caption, lines in _CURVES:
        figure, axes = new_axes(2.8, xlabel="step", ylabel=unit)
        for column, (label, colour) in lines.items():
            pairs = zip(columns["step"], columns[column], strict=True)
            if points := [pair for pair in pairs if pair[1] is not None]:
                axes.plot(*zip(*points, strict=True), ".-", color=colour, label=label)
        if axes.lines:
            if warmup_steps:
                axes.axvspan(0, warmup_steps, color=GREY, alpha=0.18, linewidth=0, label="warm-up")
            axes.set_xlim(left=0)
            axes.set_ylim(top=min(axes.get_ylim()[1], 100.5))
            legend_above(figure)
            plots.append(Plot(name, title, caption, figure))
    return plots


def selection_plot(
    steps: Sequence[int], chances: NDArray[np.float32], options: Mapping[str, Sequence[str]]
) -> bytes:
    """Return an SVG of the probabilities. `chances` is indexed by step, decision and option."""
    rows = math.ceil(len(options) / _COLUMNS)
    columns = min(len(options), _COLUMNS)
    is_one = len(options) == 1
    if is_one:
        figure = Figure(figsize=(7, 4), layout="constrained")
    else:
        figure = Figure(figsize=(3.6 * columns, 2 * rows))
        figure.subplots_adjust(0.05, 0.4 / rows, 0.94, 1 - 0.2 / rows, wspace=0.55, hspace=0.5)
    for number, (decision, names) in enumerate(options.items()):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.stackplot(steps, chances[:, number, : len(names)].T, labels=names)
        axes.set(title=decision, ylim=(0, 1), yticks=[0, 1], xmargin=0)
        axes.legend(
            loc="center left", bbox_to_anchor=(1, 0.5), fontsize=6, frameon=False, reverse=True
        )
    figure.supxlabel("step" if is_one else "step (k: kernel, s: squeeze-excite, h: hard-swish)")
    figure.supylabel("probability")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
