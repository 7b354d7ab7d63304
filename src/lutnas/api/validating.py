"""Is a table still right?"""

from dataclasses import replace
from random import Random
from typing import Unpack

import numpy as np

from lutnas.api.options import Options, StrPath
from lutnas.api.results import Validation
from lutnas.api.setups import select, setup_for
from lutnas.lut_data.summary import Floats, Summary, retest_errors
from lutnas.lut_data.table import profile_command
from lutnas.predictors.accuracy import mape, percent, share_within, spearman
from lutnas.predictors.held_out import HeldOut
from lutnas.profiler.bench import Subject, open_bench
from lutnas.profiler.plan import fresh_networks
from lutnas.profiler.spot import time_now
from lutnas.progress import OnProgress, ignore
from lutnas.spaces import Architecture
from lutnas.units import check_range

# All in percent.
NOISY_RETEST = 5
NOISY_DISTURBED = 67
TOLERANCE = (6, 12)  # the table's own interval, kept within these


def validate(
    device: StrPath,
    *,
    networks: int = 30,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> Validation:
    """Time fresh networks with the installed runtime, and compare the table's predictions."""
    check_range("networks", networks, 1, 10_000)
    selection = select(device, options)
    predictor = selection.predictor()
    table, header = predictor.table, predictor.table.header
    setup = setup_for(header, selection)
    conditions = setup.conditions

    seen = [Architecture.parse(network.arch, header.space) for network in table.planned]
    rng = Random()
    fresh = fresh_networks(header.space, predictor.resolution, networks, set(seen), rng)
    notes = []
    if not fresh:
        fresh = seen[:networks]
        notes.append(
            "The space has no network that the profile did not time, so these are retests."
        )
    with open_bench(setup, on_progress) as bench:
        spot = time_now(bench, [Subject.network(a, predictor.classes) for a in fresh], table)
    errors = retest_errors(spot.visits, map(str, fresh))
    result = assess(HeldOut.of(predictor, fresh, spot.summary), spot.summary, errors, spot.drift)

    reasons = _reasons(
        result, tolerance=float(np.clip(100 * (predictor.half_width or 0), *TOLERANCE))
    )
    if conditions != header.conditions:
        notes.append(
            f"The table was made with {conditions.runtime} {header.conditions.runtime_version}; "
            f"these times are with {conditions.runtime_version}."
        )
    if reasons:
        notes.append(f"To measure it again, run: {profile_command(header)} --force")
    return replace(result, stale=bool(reasons), notes=[*reasons, *result.notes, *notes])


def _reasons(result: Validation, tolerance: float) -> list[str]:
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


def assess(test: HeldOut, summary: Summary, retest: Floats, drift: float) -> Validation:
    """The figures, with no verdict yet."""
    (predictor, networks, measured, predicted), by_macs = test, test.by_macs
    low, high = np.array([predictor.interval(ms) for ms in predicted], float).reshape(-1, 2).T
    within_interval = percent((low <= measured) & (measured <= high))
    retest_mape = percent(np.abs(retest))
    disturbed = 100 * summary.disturbed_share
    noisy = (retest_mape or 0) > NOISY_RETEST or disturbed > NOISY_DISTURBED
    notes = []
    if noisy:
        notes.append(
            f"The machine was too noisy for these figures to be trusted: it was slowed for "
            f"{disturbed:.0f}% of the run, and the same networks differed by "
            f"{retest_mape or 0:.1f}% between its halves. Close other programs and let it cool."
        )
    return Validation(
        table=str(predictor.table.header),
        networks=len(networks),
        mape=mape(predicted, measured),
        within_5=share_within(predicted, measured, 5),
        within_10=share_within(predicted, measured, 10),
        spearman=spearman(predicted, measured),
        macs_baseline_mape=mape(by_macs, measured),
        retest_mape=retest_mape,
        within_interval=None if predictor.half_width is None else within_interval,
        drift=100 * drift,
        steady_mape=mape(predicted * (1 + drift), measured),
        steady_macs_baseline_mape=mape(by_macs, measured / (1 + drift)),
        disturbed=disturbed,
        noisy=noisy,
        stale=False,
        notes=notes,
    )
