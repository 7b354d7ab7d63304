"""Summaries of tables, and of the devices that they are made on."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

import lutnas
from lutnas._util.units import latency, percentage
from lutnas.cli.summaries.text import columns


def diagnosis(checks: Sequence[lutnas.Check]) -> str:
    rows = []
    for each in checks:
        if not each.ok:
            mark = "FAILED"
        elif each.fix:
            mark = "warning"
        else:
            mark = "ok"
        rows.append((mark, each.check, each.detail))
        if each.fix:
            rows.append(("", "", each.fix))
    if all(each.ok for each in checks):
        verdict = "Ready to profile."
    else:
        verdict = "Not ready. For a bug report, run this again with --json."
    return "\n".join([*columns(rows), verdict])


def profile(result: lutnas.ProfileResult, is_verbose: bool) -> str:
    """Lead with how well the table predicts, and which budgets it can meet."""
    is_of_blocks = result.fastest_arch is not None
    rows = [_error(result)]
    if is_of_blocks:
        span = f"from {latency(result.fastest_ms)} to {latency(result.slowest_ms)}"
        rows.append(("Networks", span))
    rows.append(("Saved in", str(result.path)))
    if is_verbose:
        counts = f"{result.blocks_measured} measured, {result.blocks_reused} reused"
        if result.blocks_estimated:
            counts += f", {result.blocks_estimated} estimated"
        rows += [
            ("Blocks" if is_of_blocks else "Probes", counts),
            ("Ran on", result.backend),
            *_other_errors(result),
            ("Drift", f"{result.drift:+.1f}% from the first half of the run to the second"),
        ]
    if is_verbose and is_of_blocks:
        rows += [("Fastest", result.fastest_arch or ""), ("Slowest", result.slowest_arch or "")]
    return "\n".join([result.table, *columns(rows), *result.notes])


def imported(result: lutnas.ImportResult) -> str:
    what = f"{result.networks:,} networks" if result.networks else f"{result.blocks} blocks"
    ends = dict.fromkeys([*result.resolutions[:1], *result.resolutions[-1:]])
    if ends:
        contents = f"{what} at {' to '.join(map(str, ends))} px"
    else:
        contents = f"{result.blocks:,} probes"
    rows = [("Imported", contents)]
    if result.networks:
        rows += [
            ("Error", f"{percentage(result.mape)} on networks left out of the fit"),
            ("MACs line", f"{percentage(result.macs_baseline_mape)} on the same networks"),
        ]
    rows += [
        ("Range", f"{latency(result.fastest_ms)} to {latency(result.slowest_ms)}"),
        ("Table", str(result.path)),
    ]
    return "\n".join([result.table, *columns(rows), *result.notes])


def validation(result: lutnas.Validation, is_verbose: bool) -> str:
    rows = [_error(result)]
    if is_verbose:
        steady = f"without it the error is {percentage(result.steady_mape)}"
        rows += _other_errors(result)
        rows.append(("Drift", f"{result.drift:+.1f}% since the profile; {steady}"))
    verdict = "Verdict: stale." if result.stale else "Verdict: still good."
    return "\n".join([result.table, *columns(rows), " ".join([verdict, *result.notes])])


def tables(stored: Sequence[lutnas.StoredTable]) -> str:
    heads = ("name", "space", "runtime", "age", "kind", "error", "file")
    rows = [
        (
            table.name,
            table.contents,
            f"{table.runtime} {table.runtime_version}, {table.precision}",
            _age(table.created),
            table.kind or "",
            "" if table.mape is None else percentage(table.mape),
            "bundled" if table.bundled else str(table.path),
        )
        for table in stored
    ]
    return "\n".join(columns([heads, *rows]))


def report(result: lutnas.Report) -> str:
    plots = f", and {len(result.plots)} plots to {result.plots[0].parent}" if result.plots else ""
    return "\n".join([f"Wrote {result.path}{plots}.", *columns(zip(result.tables)), *result.notes])


def inventory(result: lutnas.Inventory) -> str:
    tables = [
        (
            table.name,
            table.contents,
            f"{table.runtime} {table.runtime_version}",
            table.precision,
            f"threads {table.threads}",
            f"batch {table.batch}",
            _hardware(table),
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


def _hardware(table: lutnas.StoredTable) -> str:
    text = table.hardware
    if table.bundled:
        text += " (bundled)"
    if table.imported:
        text += " (imported)"
    return text


def _age(created: str) -> str:
    try:
        days = (date.today() - date.fromisoformat(created[:10])).days
    except ValueError:
        return "unknown"
    if days < 1:
        return "today"
    return "1 day" if days == 1 else f"{days} days"


def _described(device: lutnas.AttachedDevice) -> str:
    clusters = " + ".join(",".join(map(str, cluster)) for cluster in device.clusters or ())
    cores = f"cores {clusters}" if clusters else ""
    parts = [device.hardware, device.system, cores, device.serial]
    return "; ".join(filter(None, parts))


def _error(result: lutnas.Validation) -> tuple[str, str]:
    networks = f"{result.networks} networks that the table has not learned from"
    return "Error", f"{percentage(result.mape)} on average, on {networks}"


def _other_errors(result: lutnas.Validation) -> list[tuple[str, str]]:
    return [
        ("Within 5%", f"{percentage(result.within_5, 0)} of those networks"),
        ("MACs line", f"{percentage(result.macs_baseline_mape)} on the same networks"),
        ("Retest", f"{percentage(result.retest_mape)} between two measurements of one network"),
    ]
