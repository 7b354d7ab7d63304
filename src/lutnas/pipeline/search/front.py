"""The latency-score front of a device."""

from dataclasses import replace
from pathlib import Path

from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import check_outputs, write_outputs
from lutnas.errors import InputError
from lutnas.lut_data.records import Header
from lutnas.nas.search.scores import UNTRAINED_SCORES
from lutnas.nas.search.solver import pareto_front
from lutnas.options import Options, StrPath
from lutnas.progress import OnProgress
from lutnas.results import FrontPoint
from lutnas.tables.attach import check_tools, select, setup_for
from lutnas.tables.ensure import predictor_or_profile
from lutnas.tables.query import TableQuery

ANCHORS = 12


def find_front(
    device: StrPath, csv: StrPath | None, options: Options, on_progress: OnProgress
) -> list[FrontPoint]:
    """Return the Pareto front of predicted latency and Zen-score, and write `csv` if given."""
    check_outputs(csv)
    query = select(device, options, on_progress)
    if query.names_a_transformer:
        raise InputError("A transformer has no Zen-score, and so no front. Leave out --space.")
    query = _in_stored_space(query)
    predictor = predictor_or_profile(query, on_progress)
    if query.given_tools:
        _check_made_with_tools(predictor.table.header, query)
    domain = query.domain_of(predictor)
    zen = UNTRAINED_SCORES["zen"](domain)
    front = pareto_front(domain, predictor.block_ms, zen.surrogate)
    anchors = front[:: max(1, len(front) // ANCHORS)]
    zen.ranked(anchors, on_progress)
    estimate = zen.estimator(domain)
    points = []
    for arch in front:
        latency_ms = predictor.latency_ms(arch)
        low_ms, high_ms = predictor.interval(latency_ms)
        points.append(
            FrontPoint(
                arch=str(arch),
                latency_ms=latency_ms,
                low_ms=low_ms,
                high_ms=high_ms,
                score=estimate(arch),
                score_source="estimated",
                macs=arch.macs(domain.classes),
                params=arch.params(domain.classes),
            )
        )
    if csv is not None:
        text = to_csv([vars(point) for point in points])
        write_outputs({Path(csv): text.encode()}, on_progress)
    return points


def _check_made_with_tools(header: Header, query: TableQuery) -> None:
    """Refuse the user's own programs if the table was made with another build of the runtime."""
    setup = setup_for(header, query)
    check_tools(query, setup)
    if setup.conditions != header.conditions:
        raise InputError(
            f"The table {header.name} was made with another build of {header.conditions.runtime}. "
            "First give these options to `lutnas profile`."
        )


def _in_stored_space(query: TableQuery) -> TableQuery:
    """Narrow the query to a stored table's space, if there is no table of donors.

    A front needs no weights, so any stored table serves.
    """
    default = query.in_default_space()
    if default is None or default.candidates():
        return query
    entry = query.stored()
    return replace(query, spaces=(entry.header.space,)) if entry else query
