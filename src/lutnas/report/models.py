"""What the report says of the user's own models: where the time of each goes."""

from collections.abc import Sequence

from lutnas._util.units import latency, percentage
from lutnas.lut_data.measured_models import MeasuredModel, read_measured_models
from lutnas.report.figures import (
    BLUE,
    ORANGE,
    Plot,
    new_axes,
    shortened,
)
from lutnas.report.page import Section
from lutnas.runtimes.breakdown import OperatorTime
from lutnas.tables.breakdowns import Part, breakdown_fields
from lutnas.tables.query import TableQuery

MOST_MODELS = 12
Bar = tuple[str, bool | None, float]  # a label, whether a delegate ran it, and its share

_MOST_BARS = 14


def models_to_show(query: TableQuery) -> list[MeasuredModel]:
    """Return the newest models with a breakdown that fit the query, which may name no device."""
    measured, _ = read_measured_models(query.store)
    models = [
        model
        for model in measured
        if model.breakdown and query.name in ("", model.device) and query.allows(model.conditions)
    ]
    return models[:MOST_MODELS]


def model_section(model: MeasuredModel) -> Section:
    fields = breakdown_fields([Part(OperatorTime(*each), "measured") for each in model.breakdown])
    kinds = [
        (f"{each.kind} ({each.count})", each.delegated, each.share) for each in fields["kinds"]
    ]
    singles = [
        (f"{each.kind} {each.name}", each.delegated, each.share) for each in fields["operators"]
    ]
    facts = {"Latency": latency(model.latency_ms), "Operators": str(len(singles))}
    fallen = [each for each in fields["kinds"] if each.delegated is False]
    notes = []
    if fallen:
        facts["Off the delegate"] = percentage(sum(each.share for each in fallen))
        notes.append(f"These fell off the delegate: {', '.join(each.kind for each in fallen)}.")
    subtitle = f"{model.inputs}; {model.conditions}; measured {model.created[:10]}"
    plots = [_time_by_kind(kinds), _dearest_operators(singles)]
    return Section("Models", f"{model.file} on {model.device}", subtitle, plots, facts, notes=notes)


def _time_by_kind(bars: Sequence[Bar]) -> Plot:
    label, _, share = max(bars, key=lambda bar: bar[2])
    return _shares("kinds", "Time by kind", f"{label} takes {share:.0f}% of the time.", bars)


def _dearest_operators(bars: Sequence[Bar]) -> Plot:
    shown = min(len(bars), _MOST_BARS)
    share = sum(sorted(bar[2] for bar in bars)[-shown:])
    caption = f"These {shown} of its {len(bars)} operators take {share:.0f}% of the time."
    return _shares("operators", "The dearest operators", caption, bars)


def _shares(name: str, title: str, caption: str, bars: Sequence[Bar]) -> Plot:
    """Plot the largest shares as bars, in orange for those that fell off the delegate."""
    shown = sorted(bars, key=lambda bar: -bar[2])[:_MOST_BARS]
    labels, delegated, shares = zip(*shown, strict=True)
    figure, axes = new_axes(1 + 0.2 * len(shown), xlabel="share of the model (%)")
    colours = [ORANGE if each is False else BLUE for each in delegated]
    axes.barh(range(len(shown)), shares, color=colours)
    axes.set_yticks(range(len(shown)), [*map(shortened, labels)], size=8.5)
    axes.invert_yaxis()
    if False in delegated:
        caption += " Orange fell off the delegate."
    return Plot(name, title, caption, figure)
