"""Checking a stored table against fresh networks, timed now."""

from dataclasses import replace
from random import Random

import numpy as np

from lutnas.lut_data.history import Occasion, add_to_history
from lutnas.lut_data.summary import retest_errors
from lutnas.lut_data.table import TableKind
from lutnas.profiler.bench import Subject, open_bench
from lutnas.profiler.networks import fresh_networks
from lutnas.profiler.spot_check import time_now
from lutnas.progress import OnProgress
from lutnas.results import Validation
from lutnas.spaces import Architecture, ArchPrefix
from lutnas.tables.assess import HeldOut, assess
from lutnas.tables.attach import check_tools, setup_for
from lutnas.tables.query import TableQuery

TOLERANCE = (6, 12)  # the table's own interval, in percent, kept within these


def validate_table(query: TableQuery, networks: int, on_progress: OnProgress) -> Validation:
    """Time networks that the profile did not, and judge whether the table is stale."""
    predictor = query.predictor()
    table = predictor.table
    header = table.header
    setup = setup_for(header, query)
    check_tools(query, setup)
    conditions = setup.conditions

    domain = query.domain_of(predictor)
    planned = [network.arch for network in table.planned]
    if query.resolution:
        planned = [arch for arch in planned if ArchPrefix.of(arch).resolution == query.resolution]
    seen = [Architecture.parse(arch, domain.space) for arch in planned]
    fresh = fresh_networks(domain.space, domain.resolution, networks, set(seen), Random())
    notes = []
    if not fresh:
        fresh = seen[:networks]
        notes.append(
            "The space has no network that the profile did not time, so these are retests."
        )
    with open_bench(setup, on_progress) as bench:
        spot = time_now(bench, [Subject.network(a, predictor.classes) for a in fresh], table)
    test = HeldOut.of(predictor, fresh, spot.summary.latencies_ms(map(str, fresh)))
    retest = retest_errors(spot.visits, test.keys)
    result = assess(str(header), test, spot.summary, retest, spot.drift)
    # The history grows only now, so that the interval was judged without these timings.
    if conditions == header.conditions:
        add_to_history(table, query.store, Occasion.of(table, spot.paces))

    tolerance = float(np.clip(100 * (predictor.half_width or 0), *TOLERANCE))
    reasons = _reasons(result, tolerance)
    if conditions != header.conditions:
        notes.append(
            f"The table was made with {conditions.runtime} {header.conditions.runtime_version}; "
            f"these times are with {conditions.runtime_version}."
        )
    if reasons:
        again = header.profile_command(quick=table.kind is TableKind.QUICK, force=True)
        notes.append(f"To measure it again, run: {again}")
    return replace(result, stale=bool(reasons), notes=[*reasons, *result.notes, *notes])


def _reasons(result: Validation, tolerance: float) -> list[str]:
    """Return the reasons why the table is stale, or none if its error is tolerated."""
    assert result.mape is not None
    assert result.steady_mape is not None
    if result.mape <= tolerance:
        return []
    reasons = [f"Predictions are off by {result.mape:.1f}%, and {tolerance:.0f}% is tolerated."]
    if result.drift > tolerance / 2:
        reasons.append(
            f"The device runs {result.drift:.0f}% slower than when it was profiled. "
            "If it is busy, hot or saving power, validate again when it is not."
        )
    elif result.drift < -tolerance / 2:
        reasons.append(f"The device runs {-result.drift:.0f}% faster than when it was profiled.")
    if result.steady_mape > tolerance / 2:
        reasons.append(
            f"An error of {result.steady_mape:.1f}% remains at equal pace, so the blocks' "
            "relative costs have changed too."
        )
    return reasons
