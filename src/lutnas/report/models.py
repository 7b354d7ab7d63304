"""What the report says of the user's own models, and of tables of operators."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from lutnas._util.units import latency, percentage
from lutnas.lut_data.measured_models import MeasuredModel, read_measured_models
from lutnas.lut_data.table import OperatorTable
from lutnas.report import operators
from lutnas.report.page import Section
from lutnas.report.prediction_error import predicted_against_measured
from lutnas.tables.assess import assess_table, held_out
from lutnas.tables.model_files import breakdown_fields
from lutnas.tables.query import TableQuery

MOST_MODELS = 12


def model_writers(query: TableQuery) -> list[Callable[[], Section]]:
    """Return writers for the measured models and operator tables that match the query.

    A query without a device name matches every device.
    """
    models = [
        model
        for model in read_measured_models(query.store)[0]
        if model.breakdown
        and query.name in ("", model.device)
        and all(getattr(model.conditions, key) == value for key, value in query.conditions.items())
    ]
    return [
        *(partial(_model_section, model) for model in models[:MOST_MODELS]),
        *(partial(_table_section, entry.path) for entry in query.fitting_operator_tables()),
    ]


def _model_section(model: MeasuredModel) -> Section:
    fields = breakdown_fields([(*each, "measured") for each in model.breakdown])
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
    plots = [operators.time_by_kind(kinds), operators.dearest_operators(singles)]
    return Section("Models", f"{model.file} on {model.device}", subtitle, plots, facts, notes=notes)


def _table_section(path: Path) -> Section:
    table = OperatorTable.read(path)
    header = table.header
    test = held_out(table)
    result = assess_table(table, test)
    facts = {
        "Probes": f"{len(table.tried):,}",
        "Held-out error": percentage(result.mape),
        "MACs line's error": percentage(result.macs_baseline_mape),
    }
    title = f"{header.name} {header.conditions.runtime} {header.conditions.precision} operators"
    subtitle = f"{header.conditions}; {header.conditions.hardware}; {header.created[:10]}"
    return Section("Tables", title, subtitle, [predicted_against_measured(test)], facts)
