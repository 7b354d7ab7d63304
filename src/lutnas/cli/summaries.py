"""Results as people read them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import lutnas
from lutnas._util.units import duration, latency, percentage, with_interval
from lutnas.cli.breakdowns import breakdown, comparison
from lutnas.cli.columns import columns

if TYPE_CHECKING:
    from lutnas.api.demo import Demo

_MOST_CLASSES = 12


def demo(result: Demo) -> str:
    parts = [training(result.training), profile(result.profile)]
    files = f"The table is exported to {result.csv}. For the plots, open {result.report}."
    return "\n\n".join([*parts, search(result.search, result.model_folder), files])


def diagnosis(checks: Sequence[lutnas.Check]) -> str:
    rows = []
    for each in checks:
        mark = "FAILED" if not each.ok else "warning" if each.fix else "ok"
        rows += [(mark, each.check, each.detail), *[("", "", each.fix or "")] * bool(each.fix)]
    failed = "Not ready. For a bug report, run this again with --json."
    return "\n".join([*columns(rows), "Ready to profile." if all(c.ok for c in checks) else failed])


def operator_profile(result: lutnas.ProfileResult) -> str:
    rows = [
        ("Probes", f"{result.blocks_measured} measured, {result.blocks_reused} reused"),
        ("Ran on", result.backend),
        *_errors(result, "held-out"),
        ("Table", str(result.path)),
    ]
    return "\n".join([result.table, *columns(rows), *result.notes])


def profile(result: lutnas.ProfileResult) -> str:
    estimated = f", {result.blocks_estimated} estimated" if result.blocks_estimated else ""
    rows = [
        ("Blocks", f"{result.blocks_measured} measured, {result.blocks_reused} reused{estimated}"),
        ("Ran on", result.backend),
        *_errors(result, "held-out"),
        ("Drift", f"{result.drift:+.1f}% from the first half of the run to the second"),
        ("Fastest", f"{latency(result.fastest_ms)}  {result.fastest_arch}"),
        ("Slowest", f"{latency(result.slowest_ms)}  {result.slowest_arch}"),
        ("Table", str(result.path)),
    ]
    return "\n".join([result.table, *columns(rows), *result.notes])


def imported(result: lutnas.ImportResult) -> str:
    what = f"{result.networks:,} networks" if result.networks else f"{result.blocks} blocks"
    ends = dict.fromkeys([*result.resolutions[:1], *result.resolutions[-1:]])
    errors = [
        ("Error", f"{percentage(result.mape)} on networks left out of the fit"),
        ("MACs line", f"{percentage(result.macs_baseline_mape)} on the same networks"),
    ]
    rows = [
        (
            "Imported",
            f"{what} at {' to '.join(map(str, ends))} px" if ends else f"{result.blocks:,} probes",
        ),
        *(errors if result.networks else []),
        ("Range", f"{latency(result.fastest_ms)} to {latency(result.slowest_ms)}"),
        ("Table", str(result.path)),
    ]
    return "\n".join([result.table, *columns(rows), *result.notes])


def validation(result: lutnas.Validation) -> str:
    steady = f"without it the error is {percentage(result.steady_mape)}"
    rows = [
        *_errors(result, "fresh"),
        ("Drift", f"{result.drift:+.1f}% since the profile; {steady}"),
    ]
    verdict = "Verdict: stale." if result.stale else "Verdict: still good."
    return "\n".join([result.table, *columns(rows), " ".join([verdict, *result.notes])])


def predictions(results: Sequence[lutnas.Prediction], devices: int) -> str:
    lines = []
    for result in results:
        interval = _interval(result.low_ms, result.high_ms)
        marks = ["imported"] * result.imported + ["estimated"] * result.estimated
        name, more = result.arch, []
        if isinstance(result, lutnas.FilePrediction):
            name, more = f"{result.file}: {_inputs(result)}", breakdown(result)
            marks += [f"{', '.join(result.uncovered)} not covered"] * result.estimated
        mark = f"  ({', '.join(marks)})" if marks else ""
        where = f"{result.device}  " * (devices > 1)
        lines += [f"{where}{latency(result.latency_ms)}  {interval}  {name}{mark}", *more]
        lines += columns(
            (
                cost.position,
                f"{cost.latency_ms:.4f} ms",
                f"{cost.latency_ms / result.latency_ms:5.1%}",
                cost.block if cost.source == "measured" else f"{cost.block} ({cost.source})",
            )
            for cost in result.blocks or ()
        )
    return "\n".join(lines + (comparison(results, devices) if devices > 1 else []))


def measurements(results: Sequence[lutnas.Measurement], over_time: bool) -> str:
    heads = (
        "latency",
        "p50",
        "p90",
        "p99",
        "calls",
        "load",
        "first call",
        "memory",
        "file",
        "model",
    )
    rows = [
        (
            *map(latency, (r.latency_ms, r.p50_ms, r.p90_ms, r.p99_ms)),
            str(r.calls),
            *map(latency, (r.load_ms, r.first_call_ms)),
            *map(_megabytes, (r.peak_memory_mb, r.file_mb)),
            r.arch or r.file or "",
        )
        for r in results
    ]
    title = f"{'; '.join(dict.fromkeys(r.conditions for r in results))}, on {results[0].backend}"
    inputs = [f"{r.file}: {_inputs(r)}" for r in results if r.file]
    parts = [line for each in results for line in breakdown(each)]
    timelines = [(_over_time(r.timeline), r.arch or r.file or "") for r in results if over_time]
    return "\n".join([title, *columns([heads, *rows]), *columns(timelines), *inputs, *parts])


def search(result: lutnas.SearchResult, folder: Path) -> str:
    from lutnas.api.results import models_of

    file = f", {_megabytes(result.file_mb)}" if result.file_mb else ""
    rows = [
        *(row for device in result.devices for row in _on_device(device, result)),
        *_compromise(result),
        *_accuracy(result),
        ("Score", f"{result.score:.1f} ({result.score_name})"),
        ("Size", f"{result.macs / 1e6:.1f} M MACs, {result.params / 1e6:.2f} M parameters{file}"),
        ("Input", f"{result.input.layout} {result.input.shape}, {result.class_count} classes"),
        ("Files", ", ".join(str(folder / name) for name in [*models_of(result), "result.json"])),
        *[("", "and a README with code to paste")] * result.trained,
    ]
    return "\n".join([result.arch, *columns(rows), *result.notes])


def training(result: lutnas.TrainResult) -> str:
    steps = f"{result.warmup_steps} of warm-up and {result.steps} of {result.method}"
    images = f"{result.labelled:,} labelled in {len(result.classes)} classes"
    skipped = f", {len(result.skipped)} files skipped (see skipped.csv)" if result.skipped else ""
    rows = [
        ("Images", f"{images}, {result.unlabelled:,} unlabelled{skipped}"),
        ("Start", result.started_from or "random weights"),
        *([("Teacher", result.teacher)] if result.teacher else []),
        ("Steps", f"{steps}, in {duration(result.seconds)}"),
    ]
    title = f"{result.run}: {result.space} at {result.resolution} px"
    tested = [evaluations(result.subnets, "validation images")] if result.subnets else []
    return "\n".join([title, *columns(rows), *tested])


def evaluations(results: Sequence[lutnas.Evaluation], images: str = "images") -> str:
    rows = [
        (
            with_interval(r.accuracy, r.images),
            f"{r.macs / 1e6:.1f} M MACs",
            r.file or r.name or "",
            r.arch,
        )
        for r in results
    ]
    lines = [f"Accuracy on {results[0].images:,} {images}, with its 95% interval", *columns(rows)]
    for each in results:
        if each.file or len(results) == 1:
            lines += [f"By class, from {each.file or each.name or each.arch}", *_by_class(each)]
    return "\n".join(lines)


def _by_class(result: lutnas.Evaluation) -> list[str]:
    """With the confusion matrix, or for many classes, the worst of them."""
    names, is_small = [*result.per_class], len(result.per_class) <= _MOST_CLASSES
    rows = []
    for number, (name, share) in enumerate(result.per_class.items()):
        if share is not None:
            counts = result.confusion[number]
            most, rival = max((count, n) for n, count in enumerate(counts) if n != number)
            cells = map(str, counts) if is_small else [names[rival] if most else ""]
            rows.append((share, [name, with_interval(share, sum(counts)), *cells]))
    heads = (
        ["", "right", *(f"as {n}" for n in names)]
        if is_small
        else ["the worst", "right", "most often as"]
    )
    shown = rows if is_small else sorted(rows)[:_MOST_CLASSES]
    return columns([heads, *(row for _, row in shown)])


def classifications(results: Sequence[lutnas.Classification]) -> str:
    rows = (
        (each.file, *(f"{guess.label} {guess.probability:.1%}" for guess in each.top))
        for each in results
        if each.top
    )
    return "\n".join(line[2:] for line in columns(rows))


def tables(stored: Sequence[lutnas.StoredTable]) -> str:
    heads = ("name", "space", "runtime", "age", "kind", "error", "file")
    rows = [
        (
            table.name,
            _contents(table),
            f"{table.runtime} {table.runtime_version}, {table.precision}",
            _age(table.created),
            table.kind or "",
            "" if table.mape is None else percentage(table.mape),
            "bundled" if table.bundled else str(table.path),
        )
        for table in stored
    ]
    return "\n".join(columns([heads, *rows]))


def _contents(table: lutnas.StoredTable) -> str:
    return f"{table.space} at {table.resolution} px" if table.resolution else table.space


def _inputs(result: lutnas.Measurement | lutnas.FilePrediction) -> str:
    from lutnas.api.operators.breakdowns import in_words

    return f"{result.precision}, fed {in_words(result.inputs)}"


def _age(created: str) -> str:
    try:
        days = (date.today() - date.fromisoformat(created[:10])).days
    except ValueError:
        return "unknown"
    return "today" if days < 1 else f"{days} day{'s' * (days > 1)}"


def report(result: lutnas.Report) -> str:
    plots = f", and {len(result.plots)} plots to {result.plots[0].parent}" if result.plots else ""
    return "\n".join([f"Wrote {result.path}{plots}.", *columns(zip(result.tables)), *result.notes])


def inventory(result: lutnas.Inventory) -> str:
    tables = [
        (
            table.name,
            _contents(table),
            f"{table.runtime} {table.runtime_version}",
            table.precision,
            f"threads {table.threads}",
            f"batch {table.batch}",
            table.hardware + " (bundled)" * table.bundled + " (imported)" * table.imported,
        )
        for table in result.tables
    ]
    return "\n".join(
        [
            "Attached devices",
            *columns((device.name, _described(device)) for device in result.devices),
            "Stored tables",
            *columns(tables),
            *result.notes,
        ]
    )


def _compromise(result: lutnas.SearchResult) -> list[tuple[str, str]]:
    alone = [
        (f"{d.device} alone", f"would score {d.score_given_up:.1f} more with {d.own_best}")
        for d in result.devices
        if d.own_best and d.own_best != result.arch
    ]
    return [("Limited by", result.limiting_device), *alone] if result.limiting_device else []


def _accuracy(result: lutnas.SearchResult) -> list[tuple[str, str]]:
    from lutnas.api.results import accuracies_of

    images = f"{result.accuracy_images or 0:,} {result.accuracy_on} images"
    return [
        ("Accuracy", f"{with_interval(accuracy, result.accuracy_images)} from {file}, on {images}")
        for file, accuracy in accuracies_of(result).items()
    ]


def _described(device: lutnas.AttachedDevice) -> str:
    clusters = " + ".join(",".join(map(str, cluster)) for cluster in device.clusters or ())
    parts = [device.hardware, device.system, clusters and f"cores {clusters}", device.serial]
    return "; ".join(filter(None, parts))


def _errors(result: lutnas.Validation, kind: str) -> list[tuple[str, str]]:
    within = f"{percentage(result.within_5, 0)} of them within 5%"
    return [
        ("Error", f"{percentage(result.mape)} on {result.networks} {kind} networks, {within}"),
        ("MACs line", f"{percentage(result.macs_baseline_mape)} on the same networks"),
        ("Retest", f"{percentage(result.retest_mape)} between two measurements of one network"),
    ]


def _on_device(device: lutnas.DeviceResult, result: lutnas.SearchResult) -> list[tuple[str, str]]:
    predicted = (
        f"predicted {latency(device.predicted_ms)} {_interval(device.low_ms, device.high_ms)}"
        if device.predicted_ms
        else "no budget was checked"
    )
    budget = f"budget {device.budget_ms:g} ms; " if device.budget_ms else ""
    margin = [f"margin {percentage(device.margin, 0)}, {device.margin_reason}"] * bool(budget)
    if not device.verified:
        lines = [f"{budget}unverified; {predicted}", *margin]
    else:
        pacing = f" at {result.fps:g} a second" if result.fps else ""
        lines = [
            f"{budget}measured {latency(device.held_ms)} ({result.statistic}{pacing}); {predicted}",
            *margin,
            f"p50 {latency(device.p50_ms)}, p90 {latency(device.p90_ms)}, "
            f"p99 {latency(device.p99_ms)}; undisturbed {latency(device.measured_ms)}",
            *([_over_time(device.timeline)] if result.fps or result.duration_s else []),
            f"load {latency(device.load_ms)}, first call {latency(device.first_call_ms)}, "
            f"peak memory {_megabytes(device.peak_memory_mb)}",
        ]
    return [("" if number else device.device, line) for number, line in enumerate(lines)]


def _over_time(timeline: Sequence[lutnas.Moment]) -> str:
    shown = dict.fromkeys(timeline[step * (len(timeline) - 1) // 4] for step in range(5))
    return "over time: " + ", ".join(f"{latency(m.p50_ms)} at {m.at_s:.3g} s" for m in shown)


def _megabytes(size: float | None) -> str:
    return (
        "unknown"
        if size is None
        else f"{size:.{0 if size >= 99.95 else 1 if size >= 1 else 3}f} MB"
    )


def _interval(low_ms: float | None, high_ms: float | None) -> str:
    if low_ms is None:
        return "(uncalibrated sum, no interval)"
    if high_ms is None:
        return f"(at least {latency(low_ms)})"
    return f"(90%: {latency(low_ms).removesuffix(' ms')} to {latency(high_ms)})"
