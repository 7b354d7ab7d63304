"""Plots of one table: where the time goes, what blocks cost, and how far to trust it."""

import math
from itertools import accumulate
from statistics import median

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lutnas._util.units import latency
from lutnas.lut_data.table import Table
from lutnas.predictors.accuracy import mape
from lutnas.predictors.table import TablePredictor
from lutnas.report.figures import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    Plot,
    heat_map,
    legend_above,
    new_axes,
    new_figure,
    plain_log_ticks,
)
from lutnas.spaces import Architecture, Block, Domain
from lutnas.spaces.layouts import Chain
from lutnas.tables.assess import HeldOut

_SOURCE_COLOURS = {"measured": BLUE, "imported": GREY, "estimated": "#9dbfe3"}
_CELLS_ACROSS = 9
_MOST_POINTS = 300
_WIDE_RANGE = 8  # from the fastest network to the slowest, beyond which the axes are logarithmic
_STEPS_IN_TIME = 80


def time_by_block(predictor: TablePredictor, arch: Architecture, called: str) -> Plot:
    """Plot each block's share of a network's time and MACs. `called` names it in the caption."""
    blocks = arch.blocks(predictor.classes)
    costs = [predictor.costs[block] for block in blocks.values()]
    total_ms = predictor.latency_ms(arch)
    time = np.array([100 * cost.latency_ms / total_ms for cost in costs])
    macs = np.array([100 * b.graph.macs / arch.macs(predictor.classes) for b in blocks.values()])
    choices = {
        f"stage{number}.{index}": f" {choice}"
        for number, stage in enumerate(arch.stages, start=1)
        for index, choice in enumerate(stage)
    }
    names = [position + choices.get(position, "") for position in blocks]

    figure, axes = new_axes(1 + 0.165 * len(blocks), xlabel="share of the network (%)")
    for source, colour in _SOURCE_COLOURS.items():
        if rows := [row for row, cost in enumerate(costs) if cost.source == source]:
            axes.barh(rows, time[rows], color=colour, label=f"time, {source}")
    axes.plot(macs, range(len(blocks)), "o", color=ORANGE, mec="white", mew=0.5, ms=5, label="MACs")
    axes.set_yticks(range(len(blocks)), names, size=8.5)
    axes.set_ylim(len(blocks) - 0.4, -0.6)
    legend_above(figure)
    dearest = int(np.argmax(time - macs))
    caption = (
        f"{called}, predicted at {latency(total_ms)}. MACs most understate {names[dearest]}: "
        f"{time[dearest]:.0f}% of the time, for {macs[dearest]:.0f}% of the MACs."
    )
    return Plot("blocks", "Where the time goes", caption, figure)


def kernel_by_expansion(predictor: TablePredictor, domain: Domain) -> Plot:
    """Plot a heat map for each stage, of a block's cost by kernel and expansion."""
    stages = domain.layout.grids
    # For each stage, its sorted kernels and its sorted expansions.
    axes_of = [[sorted(set(values)) for values in zip(*offer, strict=True)] for offer in stages]
    tallest = max(len(kernels) for kernels, _ in axes_of)
    widest = max(len(expansions) for _, expansions in axes_of)
    columns = min(max(_CELLS_ACROSS // widest, 1), len(stages))
    rows = math.ceil(len(stages) / columns)
    figure = new_figure(0.3 + rows * (0.5 + 0.3 * tallest))
    all_ms = [[predictor.block_ms(block) for block in offer.values()] for offer in stages]
    spread = max(max(np.log(max(each) / min(each)) for each in all_ms), 0.1)
    unit, factor = ("µs", 1000) if max(map(max, all_ms)) < 1 else ("ms", 1)

    def text(block: Block) -> str:
        mark = "~" if predictor.costs[block].source == "estimated" else ""
        value = factor * predictor.block_ms(block)
        return f"{mark}{value:.0f}" if value >= 9.95 else f"{mark}{value:.2g}"

    for number, ((kernels, expansions), offer) in enumerate(zip(axes_of, stages, strict=True), 1):
        grid = [[offer[k, e] for e in expansions] for k in kernels]
        ms = np.array([[*map(predictor.block_ms, row)] for row in grid])
        axes = figure.add_subplot(rows, columns, number)
        shades = 0.08 + 0.85 * np.log(ms / ms.min()) / spread
        heat_map(axes, shades, [[*map(text, row)] for row in grid], "Blues")
        axes.set_xticks(np.arange(ms.shape[1]) + 0.5, [f"e{e:g}" for e in expansions])
        axes.set_yticks(np.arange(ms.shape[0]) + 0.5, [f"k{kernel}" for kernel in kernels])
        axes.set_title(f"stage {number}, {grid[0][0].size} px")
    figure.supxlabel(f"one block's cost ({unit})", size="medium")
    plain = " with ReLU and no squeeze-excite" if isinstance(domain.layout, Chain) else ""
    is_estimated = any(text(block)[0] == "~" for offer in stages for block in offer.values())
    caption = (
        f"Each stage's last block{plain}, at its widest. The darker, the dearer against the "
        "stage's cheapest."
    )
    if is_estimated:
        caption += " ~ marks an estimate."
    return Plot("heat-maps", "Kernel \N{MULTIPLICATION SIGN} expansion", caption, figure)


def predicted_against_measured(test: HeldOut) -> Plot:
    by_macs = test.by_macs_ms
    measured = test.measured_ms
    assert by_macs is not None
    step = math.ceil(len(measured) / _MOST_POINTS)
    shown = slice(None, None, step)
    ends = np.array([0.94 * measured.min(), 1.06 * measured.max()])
    figure, axes = new_axes(3.7, xlabel="measured (ms)", ylabel="predicted (ms)")
    axes.fill_between(ends, 0.95 * ends, 1.05 * ends, color=GREY, alpha=0.2, lw=0, label="±5%")
    axes.plot(ends, ends, color=GREY, linewidth=0.8)
    axes.plot(measured[shown], by_macs[shown], "x", color=ORANGE, markersize=5, label="MACs line")
    axes.plot(measured[shown], test.predicted_ms[shown], "o", color=BLUE, ms=4, label="table")
    if ends[1] > _WIDE_RANGE * ends[0]:
        axes.set_xscale("log")
        axes.set_yscale("log", nonpositive="mask")  # The MACs line may predict below zero.
        plain_log_ticks(axes.xaxis)
        plain_log_ticks(axes.yaxis)
    legend_above(figure)
    caption = (
        f"Networks that the fit never saw, {len(measured):,} in all. The table is off by "
        f"{mape(test.predicted_ms, measured):.1f}% on average, and a line through MACs by "
        f"{mape(by_macs, measured):.1f}%."
    )
    return Plot("error", "Predicted against measured", caption, figure)


def drift_and_temperature(table: Table) -> Plot:
    """Plot the device's slowdown during the profile, and its temperatures if it reported any."""
    # The sittings are laid end to end on one time axis.
    lengths = {visit.sitting: visit.at for visit in table.visits}
    starts = dict(zip(lengths, accumulate(lengths.values(), initial=0.0), strict=False))
    seconds = np.array([starts[visit.sitting] + visit.at for visit in table.visits])
    slower = np.array([100 * (median(v.ms) / table.summary[v.model] - 1) for v in table.visits])
    steps = min(_STEPS_IN_TIME, math.ceil(len(seconds) / 12))
    edges = np.searchsorted(seconds, np.linspace(0, seconds[-1], steps, endpoint=False))
    moments = [each for each in np.split(np.arange(len(seconds)), edges) if len(each)]
    times = [seconds[moment].mean() for moment in moments]
    low, middle, high = np.array([np.percentile(slower[m], [25, 50, 75]) for m in moments]).T

    temperatures = {}
    for label, field in [("hottest sensor", "hottest_c"), ("battery", "battery_c")]:
        if points := _readings(table, field, starts):
            temperatures[label] = points
    statuses = _readings(table, "thermal_status", starts)
    figure = new_figure(4.3 if temperatures else 3.3)
    panels = figure.subplots(2 if temperatures else 1, sharex=True, squeeze=False)[:, 0]
    axes: Axes = panels[0]
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.fill_between(times, low, high, color=BLUE, alpha=0.2, lw=0, label="middle half")
    axes.plot(times, middle, color=BLUE, linewidth=1.2, label="median visit")
    # The axis has a minimum range, so that a steady device looks steady.
    bottom, top = axes.get_ylim()
    axes.set_ylim(min(bottom, -5), max(top, 10))
    axes.set_ylabel("slower (%)" if temperatures else "slower than undisturbed (%)")
    for (label, points), colour in zip(temperatures.items(), (ORANGE, GREEN), strict=False):
        panels[1].plot(*zip(*points, strict=True), ".-", color=colour, ms=3, label=label)
        panels[1].set_ylabel("temperature (°C)")
        panels[1].yaxis.set_major_locator(MaxNLocator(4))
    panels[-1].set_xlabel("time spent timing (s)")
    legend_above(figure, columns=2)
    caption = (
        f"Every visit against its own model's latency. The device was slowed for "
        f"{table.summary.disturbed_share:.0%} of the profile, and the reference networks moved by "
        f"{table.drift:+z.1%} from its first half to its second."
    )
    if not temperatures:
        caption += " It reported no temperature."
    if worst := max((status for _, status in statuses), default=0):
        caption += f" Android's thermal status rose to {worst:g}."
    return Plot("drift", "Drift and temperature", caption, figure)


def _readings(table: Table, field: str, starts: dict[int, float]) -> list[tuple[float, float]]:
    """Return the time and value of each sensor reading that has this field."""
    return [
        (starts[reading.sitting] + reading.at, getattr(reading, field))
        for reading in table.readings
        if reading.sitting in starts and getattr(reading, field) is not None
    ]
