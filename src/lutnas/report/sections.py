"""What the report says of a table, of several, of a search and of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lutnas._util.units import duration, latency, percentage, with_interval
from lutnas.lut_data.searches import Search
from lutnas.lut_data.table import BlockTable, OperatorTable, Table
from lutnas.nas.runs.run import Run
from lutnas.nas.search.scores import UNTRAINED_SCORES
from lutnas.nas.search.solver import pareto_front
from lutnas.predictors.table import TablePredictor
from lutnas.report import comparison, table_plots
from lutnas.report.page import Section
from lutnas.report.search_plots import front_with_winner, latency_over_time
from lutnas.report.training import training_curves
from lutnas.spaces import Architecture, Domain
from lutnas.tables.assess import Contents, assess_table, held_out

_UNCHANGED = 0.01  # a table that only grew predicts within this of before


def block_table_section(
    label: str, predictor: TablePredictor, domain: Domain, arch: Architecture | None
) -> Section:
    """Return the section on a table of blocks. `domain` holds the networks that were asked for."""
    contents = Contents.of_blocks(predictor, domain)
    facts = {
        "Fastest network": latency(contents.fastest_ms),
        "Slowest": latency(contents.slowest_ms),
    }
    plots = [table_plots.kernel_by_expansion(predictor, domain)]
    if arch:
        plots.insert(0, table_plots.time_by_block(predictor, arch, "The network above"))
    subtitle = f"{domain.space.name} at {domain.resolution} px, {domain.classes} classes"
    section = Section("Tables", label, subtitle, plots, facts, str(arch or ""), contents.notes)
    return _with_errors(section, predictor.table)


def operator_table_section(path: Path) -> Section:
    table = OperatorTable.read(path)
    header = table.header
    title = f"{header.name} {header.conditions.runtime} {header.conditions.precision} operators"
    facts = {"Probes": f"{len(table.tried):,}"}
    return _with_errors(Section("Tables", title, header.contents, [], facts), table)


def _with_errors(section: Section, table: Table) -> Section:
    """Add what is said of every table: its conditions, its errors and its device's drift."""
    facts = dict(section.facts)
    plots = list(section.plots)
    notes = list(section.notes)
    test = held_out(table)
    if test.keys:
        errors = assess_table(table, test)
        facts["Held-out error"] = percentage(errors.mape)
        facts["MACs line's error"] = percentage(errors.macs_baseline_mape)
        if table.visits:
            facts["Retest error"] = percentage(errors.retest_mape)
        plots.append(table_plots.predicted_against_measured(test))
        notes += errors.notes
    if table.visits:
        plots.append(table_plots.drift_and_temperature(table))
    header = table.header
    hardware = f"{header.conditions.hardware}; " if header.conditions.hardware.is_known else ""
    origin = "imported" if header.imported else "measured"
    subtitle = f"{section.subtitle}; {header.conditions}; {hardware}{origin} {header.created[:10]}"
    return replace(section, subtitle=subtitle, facts=facts, plots=plots, notes=notes)


def comparison_section(predictors: Mapping[str, TablePredictor]) -> Section:
    """Return the section that compares tables of one space and resolution."""
    first = next(iter(predictors.values()))
    ranges_ms = {label: predictor.range_ms for label, predictor in predictors.items()}
    return Section(
        "Side by side",
        f"{first.space.name} at {first.resolution} px, side by side",
        "; ".join(predictors),
        [comparison.latency_ranges(ranges_ms), comparison.cheap_and_dear(predictors)],
    )


def search_section(parts: Sequence[tuple[str, Search, BlockTable]]) -> Section:
    """Return the section on one search, given a label, record and table for each device."""
    _, first, _ = parts[0]
    facts = {}
    plots = []
    notes = list(first.notes)
    for label, search, table in parts:
        winner = search.winner
        budget = f" of {search.budget_ms:g} ms" if search.budget_ms else ""
        kind = "Measured" if winner.measured_ms else "Predicted"
        latency_ms = search.held_ms or winner.measured_ms or winner.predicted_ms
        facts[f"{kind} on {label}"] = latency(latency_ms) + budget
        if search.accuracy is not None:
            accuracies = {each.accuracy for _, each, _ in parts}
            whose = f" for {label}" if len(accuracies) > 1 else ""
            images = search.tested.independent_images if search.tested else None
            accuracy = with_interval(search.accuracy, images)
            facts[f"Accuracy{whose} on {search.accuracy_on} images"] = accuracy
        predictor = TablePredictor(table, search.classes, resolution=search.resolution)
        arch = Architecture.parse(winner.arch, predictor.space)
        now_ms = predictor.latency_ms(arch)
        is_outdated = abs(now_ms / winner.predicted_ms - 1) > _UNCHANGED
        called = f"The winner on {label}"
        if is_outdated:
            notes.append(
                f"The table {label} has changed since this search, and now predicts "
                f"{latency(now_ms)} for its winner. Search again."
            )
            called += " today"
        whole_front = None if is_outdated else _whole_front(search, predictor)
        if not search.rivals:  # or else the page's first chart shows the choice, by accuracy
            plots.append(front_with_winner(label, search, whole_front))
        plots.append(table_plots.time_by_block(predictor, arch, called))
        if search.timeline:
            plots.append(latency_over_time(label, search))
    facts["MACs"] = f"{first.winner.macs / 1e6:.1f} M"
    facts["Parameters"] = f"{first.winner.params / 1e6:.2f} M"
    title = f"Search: {first.label}"
    subtitle = f"The winner of a search of {first.table.space.name}, {first.created[:10]}"
    return Section("Searches", title, subtitle, plots, facts, first.winner.arch, notes)


def run_section(run: Run) -> Section:
    columns = run.read_metrics()
    settings = run.settings
    done = int(columns["step"][-1] or 0)
    seconds = columns["seconds"][-1] or 0
    facts = {"Steps": f"{done:,} of {settings.total_steps:,}", "Time": duration(seconds)}
    for size in ("smallest", "largest"):
        accuracy = columns[f"{size}_accuracy_percent"][-1]
        if accuracy is not None:
            facts[f"Validation, {size}"] = percentage(accuracy)
    domain = run.domain
    plots = training_curves(columns, settings.warmup_steps)
    subtitle = (
        f"Training by {run.method}: {domain.space.name} at {domain.resolution} px, "
        f"{domain.classes} classes"
    )
    return Section("Training", f"Run: {run.folder.resolve().name}", subtitle, plots, facts)


def _whole_front(search: Search, predictor: TablePredictor) -> list[tuple[float, float]] | None:
    """Return the whole space's front of latency and score, or None if the score needs training."""
    if search.score_name not in UNTRAINED_SCORES:
        return None
    domain = predictor.domain
    score = UNTRAINED_SCORES[search.score_name](domain)
    for each in [search.winner, *search.others]:
        score.known[Architecture.parse(each.arch, domain.space)] = each.score
    estimate = score.estimator(domain)
    front = pareto_front(domain, predictor.block_ms, score.surrogate)
    return [(predictor.latency_ms(arch), estimate(arch)) for arch in front]
