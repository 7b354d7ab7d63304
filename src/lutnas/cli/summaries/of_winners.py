"""Summaries of a search's winner."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import lutnas
from lutnas._util.units import duration, image_count, latency, percentage, with_interval
from lutnas.cli.summaries.of_tables import profile
from lutnas.cli.summaries.of_training import attempts, training
from lutnas.cli.summaries.text import columns, interval_text, is_long, megabytes, timeline_text

if TYPE_CHECKING:
    from lutnas.api.demo import Demo

_WIDE_MARGIN = 15  # percent, past which a user would wonder at the unused budget


def demo(result: Demo) -> str:
    parts = [training(result.training, is_verbose=False), profile(result.profile, is_verbose=False)]
    files = f"The table is exported to {result.csv}. For the plots, open {result.report}."
    return "\n\n".join([*parts, search(result.search, result.model_folder), files])


def build(result: lutnas.BuildResult, folder: Path, is_verbose: bool) -> str:
    lines = [search(result, folder, is_verbose)]
    for own in filter(None, [result.original, *result.compared]):
        lines += _against(own)
    if result.cheaper:
        lines.append(f"To get the faster one: {result.cheaper.command}")
    budget_ms = None
    # Beside an int8 winner, a trial's time may be in float, and so says nothing of the budget.
    if result.devices and not _is_int8(result.devices[0]):
        budget_ms = result.devices[0].budget_ms
    lines += attempts(result.tried, budget_ms)
    if result.growth:
        lines.append(_growth(result.growth))
    report = f" For the plots, open {result.report}." if result.report else ""
    lines.append(f"It took {duration(result.seconds)}.{report}")
    return "\n".join(lines)


def _growth(growth: lutnas.Growth) -> str:
    shared = " of the classes that both know" if growth.new_classes else ""
    return (
        f"On {growth.images:,} {growth.on} images{shared}, the last build got {growth.before:.1f}% "
        f"and this one gets {growth.after:.1f}%. Mistakes mended: {growth.mended:,}. "
        f"New mistakes: {growth.spoilt:,}."
    )


def _against(original: lutnas.Original) -> list[str]:
    lines = []
    if original.agreement is not None:
        own = "" if original.accuracy is None else f", which gets {original.accuracy:.1f}% of them"
        lines.append(
            f"On {original.agreement:.1f}% of {original.images:,} images it agrees with "
            f"{original.file}{own}."
        )
    if original.speedup and original.latency_ms:
        lines.append(
            f"It is {original.speedup:.1f} times as fast as {original.file}, which takes "
            f"{latency(original.latency_ms)}."
        )
    return lines


def search(result: lutnas.SearchResult, folder: Path, is_verbose: bool = False) -> str:
    from lutnas.results import models_of

    file = f", {megabytes(result.file_mb)}" if result.file_mb else ""
    rows = [
        *((device.device, _verdict(device, result)) for device in result.devices),
        *_compromise(result),
        *_accuracy(result),
        ("Size", f"{result.macs / 1e6:.1f} M MACs, {result.params / 1e6:.2f} M parameters{file}"),
        ("Input", f"{result.input.layout} {result.input.shape}, {result.class_count} classes"),
        ("Files", ", ".join(str(folder / name) for name in [*models_of(result), "result.json"])),
    ]
    if result.trained:
        rows.append(("", "and a README with code to paste"))
    details = []
    if is_verbose:
        figures = [row for device in result.devices for row in _every_figure(device, result)]
        score = ("Score", f"{result.score:.1f} ({result.score_name})")
        details = ["In detail", *columns([*figures, score])]
    return "\n".join([result.arch, *columns(rows), *details, *result.notes])


def _compromise(result: lutnas.SearchResult) -> list[tuple[str, str]]:
    """Return rows naming the device that limits the winner, and what each gives up for that."""
    alone = [
        (f"{d.device} alone", f"would score {d.score_given_up:.1f} more with {d.own_best}")
        for d in result.devices
        if d.own_best and d.own_best != result.arch
    ]
    return [("Limited by", result.limiting_device), *alone] if result.limiting_device else []


def _accuracy(result: lutnas.SearchResult) -> list[tuple[str, str]]:
    from lutnas.results import accuracies_of

    images = image_count(result.accuracy_images or 0, result.accuracy_on, result.accuracy_groups)
    return [
        ("Accuracy", f"{with_interval(accuracy, result.accuracy_groups)} from {file}, on {images}")
        for file, accuracy in accuracies_of(result).items()
    ]


def _is_int8(device: lutnas.DeviceResult) -> bool:
    return "int8" in device.conditions.split(", ")


def _verdict(device: lutnas.DeviceResult, result: lutnas.SearchResult) -> str:
    """Say what the user's own loop will show on one device, and whether that fits."""
    # A fleet that an earlier release finished has no `expected_ms`.
    figure = latency(device.expected_ms or device.held_ms or device.predicted_ms)
    if result.statistic != "median":
        figure += f" at {result.statistic}"
    if result.fps:
        figure += f", with {result.fps:g} calls a second"
    if _is_int8(device):
        figure += " in int8"
    budget = f"the budget of {device.budget_ms:g} ms" if device.budget_ms else ""
    if budget and device.margin and device.margin > _WIDE_MARGIN:
        budget += f" with a margin of {percentage(device.margin, 0)}"
    if device.verified:
        return f"{figure}, measured" + (f", which fits {budget}" if budget else "")
    return f"about {figure}, not measured" + (f", which should fit {budget}" if budget else "")


def _every_figure(
    device: lutnas.DeviceResult, result: lutnas.SearchResult
) -> list[tuple[str, str]]:
    """Return the other figures of the winner on one device. Only the first row is labelled."""
    lines = [device.conditions]
    if device.predicted_ms:
        interval = interval_text(device.low_ms, device.high_ms)
        lines.append(f"predicted {latency(device.predicted_ms)} {interval}")
    if device.budget_ms:
        lines.append(f"margin {percentage(device.margin, 0)}, {device.margin_reason}")
    if device.verified:
        lines.append(
            f"p50 {latency(device.p50_ms)}, p90 {latency(device.p90_ms)}, "
            f"p99 {latency(device.p99_ms)}; undisturbed {latency(device.measured_ms)}"
        )
        if result.fps or result.duration_s or is_long(device.timeline):
            lines.append(timeline_text(device.timeline))
        lines.append(
            f"load {latency(device.load_ms)}, first call {latency(device.first_call_ms)}, "
            f"peak memory {megabytes(device.peak_memory_mb)}"
        )
    return [("" if number else device.device, line) for number, line in enumerate(lines)]
