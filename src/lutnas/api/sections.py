"""What the report says of a table, of several, of a search and of a run."""

from collections.abc import Mapping, Sequence

from lutnas.api.validating import assess
from lutnas.lut_data.searches import Search
from lutnas.lut_data.table import Table
from lutnas.nas.additive import Domain
from lutnas.nas.front import pareto_front
from lutnas.nas.matchnas.run import Run
from lutnas.nas.points import Point, prune
from lutnas.nas.scores import UNTRAINED_SCORES
from lutnas.predictors.held_out import held_out
from lutnas.predictors.table import TablePredictor
from lutnas.report import blocks, comparison, trust
from lutnas.report.figures import Plot
from lutnas.report.front import front_with_winner
from lutnas.report.page import Section
from lutnas.report.training import training_curves
from lutnas.spaces import Architecture
from lutnas.units import duration, latency, percentage


def table_section(label: str, predictor: TablePredictor, arch: Architecture | None) -> Section:
    table, domain = predictor.table, Domain.of(predictor)
    header, test = table.header, held_out(table)
    fastest_ms, slowest_ms = _range_ms(predictor)
    facts = {"Fastest network": latency(fastest_ms), "Slowest": latency(slowest_ms)}
    shown = arch or Architecture.largest(domain.space, domain.resolution)
    plots = [
        blocks.time_by_block(
            predictor, shown, "The network above" if arch else "The largest network"
        ),
        blocks.kernel_by_expansion(predictor),
    ]
    notes = predictor.notes
    if test.networks:
        errors = assess(test, table.summary, table.retest_errors, drift=0.0)
        facts["Held-out error"] = percentage(errors.mape)
        facts["MACs line's error"] = percentage(errors.macs_baseline_mape)
        facts |= {"Retest error": percentage(errors.retest_mape)} if table.visits else {}
        plots.append(trust.predicted_against_measured(test))
        notes += errors.notes
    if table.visits:
        plots.append(trust.drift_and_temperature(table))
    hardware = (
        "" if header.conditions.hardware.kind == "imported" else f"{header.conditions.hardware}; "
    )
    subtitle = (
        f"{domain.space.name} at {domain.resolution} px, {domain.classes} classes; "
        f"{header.conditions}; {hardware}{'imported' if header.imported else 'measured'} "
        f"{header.created[:10]}"
    )
    return Section("Tables", label, subtitle, plots, facts, str(arch or ""), notes)


def comparison_section(predictors: Mapping[str, TablePredictor]) -> Section:
    """They share a space and a resolution."""
    first = next(iter(predictors.values()))
    ranges_ms = {label: _range_ms(predictor) for label, predictor in predictors.items()}
    return Section(
        "Side by side",
        f"{first.space.name} at {first.resolution} px, side by side",
        "; ".join(predictors),
        [comparison.latency_ranges(ranges_ms), comparison.cheap_and_dear(predictors)],
    )


def search_section(parts: Sequence[tuple[Search, Table]]) -> Section:
    """One search, on each of its devices."""
    first, facts = parts[0][0], {}
    for search, _ in parts:
        winner = search.winner
        budget = f" of {search.budget_ms:g} ms" if search.budget_ms else ""
        kind = "Measured" if winner.measured_ms else "Predicted"
        where = f"{search.device}, {search.conditions.runtime} {search.conditions.precision}"
        facts[f"{kind} on {where}"] = latency(winner.measured_ms or winner.predicted_ms) + budget
    if first.accuracy is not None:
        facts[f"Accuracy on {first.accuracy_on} images"] = percentage(first.accuracy)
    facts["MACs"] = f"{first.winner.macs / 1e6:.1f} M"
    facts["Parameters"] = f"{first.winner.params / 1e6:.2f} M"
    plots = [plot for part in parts for plot in _search_plots(*part)]
    subtitle = f"The winner of a search of {first.space}, {first.created[:10]}"
    return Section(
        "Searches", f"Search: {first.out}", subtitle, plots, facts, first.winner.arch, first.notes
    )


def run_section(run: Run) -> Section:
    columns, settings = run.read_metrics(), run.settings
    done, seconds = int(columns["step"][-1] or 0), columns["seconds"][-1] or 0
    facts = {"Steps": f"{done:,} of {settings.total_steps:,}", "Time": duration(seconds)}
    for size in ("smallest", "largest"):
        if (accuracy := columns[f"{size}_accuracy_percent"][-1]) is not None:
            facts[f"Validation, {size}"] = percentage(accuracy)
    domain, plots = run.domain, training_curves(columns, settings.warmup_steps)
    subtitle = (
        f"Training by {settings.method}: {domain.space.name} at {domain.resolution} px, "
        f"{domain.classes} classes"
    )
    return Section("Training", f"Run: {run.folder.resolve().name}", subtitle, plots, facts)


def _range_ms(predictor: TablePredictor) -> tuple[float, float]:
    domain, cost = Domain.of(predictor), predictor.block_ms
    return predictor.latency_ms(domain.least(cost)), predictor.latency_ms(domain.most(cost))


def _search_plots(search: Search, table: Table) -> list[Plot]:
    predictor = TablePredictor(table, search.classes, resolution=search.resolution)
    domain, candidates = Domain.of(predictor), [search.winner, *search.others]
    archs = [Architecture.parse(each.arch, domain.space) for each in candidates]
    if make := UNTRAINED_SCORES.get(search.score_name):
        score = make(domain)
        score.known.update(zip(archs, (each.score for each in candidates), strict=True))
        estimate = score.estimator(domain)
        whole = pareto_front(domain, predictor.block_ms, score.stand_in)
        front = [(predictor.latency_ms(arch), estimate(arch)) for arch in whole]
    else:
        points = prune(Point(each.predicted_ms, each.score, ()) for each in candidates)
        front = [(point.cost, point.score) for point in points]
    return [
        front_with_winner(search, front, is_whole=make is not None),
        blocks.time_by_block(predictor, archs[0], f"The winner on {search.device}"),
    ]
