"""A winner's latency while it ran alone on the device."""

from lutnas._util.units import latency
from lutnas.lut_data.searches import Search
from lutnas.report.figures import BLUE, GREY, INK, Plot, legend_above, new_axes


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
