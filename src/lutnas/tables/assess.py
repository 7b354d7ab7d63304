"""What a table holds, its errors on networks that it was not fitted to, and whether it is stale."""

from dataclasses import dataclass, replace
from random import Random

import numpy as np
from numpy.typing import NDArray

from lutnas.lut_data.history import Occasion, add_to_history
from lutnas.lut_data.records import Failure
from lutnas.lut_data.summary import Floats, Summary, retest_errors
from lutnas.lut_data.table import BlockTable, OperatorTable, Table, TableKind
from lutnas.predictors.accuracy import mape, percent, share_within, spearman
from lutnas.predictors.operators.predictor import fit_of
from lutnas.predictors.table import TablePredictor
from lutnas.predictors.transfer import transfer_of
from lutnas.profiler.bench import Subject, open_bench
from lutnas.profiler.networks import fresh_networks
from lutnas.profiler.spot_check import time_now
from lutnas.progress import OnProgress
from lutnas.results import Validation
from lutnas.spaces import Architecture, ArchPrefix, Domain
from lutnas.tables.attach import check_tools, setup_for
from lutnas.tables.query import TableQuery

# Both limits are in percent.
NOISY_RETEST = 5
NOISY_DISTURBED = 67
TOLERANCE = (6, 12)  # the table's own interval, in percent, kept within these


@dataclass(frozen=True)
class Contents:
    """How many blocks or probes a table has times for, and its range of latencies.

    The range is that of a space's networks, or of the probes, which have no architecture.
    """

    known: int
    estimated: int
    fastest_ms: float
    slowest_ms: float
    fastest_arch: str | None
    slowest_arch: str | None
    notes: list[str]

    @classmethod
    def of(cls, table: Table) -> "Contents":
        if isinstance(table, BlockTable):
            predictor = TablePredictor(table)
            return cls.of_blocks(predictor, predictor.domain)
        assert isinstance(table, OperatorTable)
        notes = []
        if failures := table.all(Failure):
            notes.append(
                f"The runtime refused {len(failures)} probes, such as with: {failures[0].error}"
            )
        times_ms = [ms for _, ms in table.timed]
        return cls(len(table.tried), 0, min(times_ms), max(times_ms), None, None, notes)

    @classmethod
    def of_blocks(cls, predictor: TablePredictor, domain: Domain) -> "Contents":
        """Describe a table of blocks, with the range of only the networks in `domain`."""
        estimated = sum(cost.source == "estimated" for cost in predictor.costs.values())
        fastest = domain.least(predictor.block_ms)
        slowest = domain.most(predictor.block_ms)
        return cls(
            known=len(predictor.costs) - estimated,
            estimated=estimated,
            fastest_ms=predictor.latency_ms(fastest),
            slowest_ms=predictor.latency_ms(slowest),
            fastest_arch=str(fastest),
            slowest_arch=str(slowest),
            notes=predictor.notes,
        )


@dataclass(frozen=True)
class HeldOut:
    """The measured and the predicted times of networks that a table's fit never saw."""

    keys: list[str]
    measured_ms: Floats
    predicted_ms: Floats
    by_macs_ms: Floats | None  # None if the table has no network to fit that line to
    is_within_interval: NDArray[np.bool_] | None

    @classmethod
    def of(
        cls,
        predictor: TablePredictor,
        networks: list[Architecture],
        measured_ms: Floats,
        predicted_ms: Floats | None = None,
    ) -> "HeldOut":
        """Compare a predictor of blocks with measured networks."""
        if predicted_ms is None:
            predicted_ms = np.array([predictor.latency_ms(arch) for arch in networks])
        is_within = None
        if predictor.half_width is not None:
            intervals = [predictor.interval(ms) for ms in predicted_ms]
            low, high = np.array(intervals, float).reshape(-1, 2).T
            is_within = (low <= measured_ms) & (measured_ms <= high)
        keys = [str(arch) for arch in networks]
        return cls(keys, measured_ms, predicted_ms, predictor.by_macs(networks), is_within)


def held_out(table: Table) -> HeldOut:
    """Return the table's predictions of its test networks."""
    if isinstance(table, BlockTable):
        return held_out_of_blocks(TablePredictor(table, hold_out=True))
    assert isinstance(table, OperatorTable)
    fit = fit_of(table)
    keys = [probe.model for probe, _ in table.timed if probe.role == "test"]
    predicted_ms, measured_ms, macs = np.array(fit.held_out).T
    is_within = np.abs(np.log(predicted_ms / measured_ms)) <= fit.half_width
    return HeldOut(keys, measured_ms, predicted_ms, fit.macs_line(macs), is_within)


def held_out_of_blocks(predictor: TablePredictor) -> HeldOut:
    """Test a predictor that was made with `hold_out`.

    A table that holds only whole networks has no test networks, and leaves each out in turn.
    """
    table = predictor.table
    if not table.kind.is_networks_only:
        networks = table.networks("test")
        return HeldOut.of(predictor, networks, table.summary.latencies_ms(map(str, networks)))
    transfer = transfer_of(table)
    rows = transfer.regression.left_out_rows
    networks = [transfer.networks[row] for row in rows]
    measured_ms = transfer.measured_ms[rows]
    predicted_ms = measured_ms * (1 + transfer.regression.left_out_errors)
    return HeldOut.of(predictor, networks, measured_ms, predicted_ms)


def assess_table(table: Table, test: HeldOut | None = None) -> Validation:
    """Return the errors that a table's own timings show. `test` saves a second fit."""
    test = test or held_out(table)
    return assess(str(table.header), test, table.summary, table.retest_errors, drift=0.0)


def assess(table: str, test: HeldOut, summary: Summary, retest: Floats, drift: float) -> Validation:
    """Return the errors and the noise of a test, without judging whether the table is stale."""
    measured = test.measured_ms
    predicted = test.predicted_ms
    by_macs = test.by_macs_ms
    is_within = test.is_within_interval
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
        table=table,
        networks=len(measured),
        mape=mape(predicted, measured),
        within_5=share_within(predicted, measured, 5),
        within_10=share_within(predicted, measured, 10),
        spearman=spearman(predicted, measured),
        macs_baseline_mape=mape(by_macs, measured),
        retest_mape=retest_mape,
        within_interval=None if is_within is None else percent(is_within),
        drift=100 * drift,
        steady_mape=mape(predicted * (1 + drift), measured),
        steady_macs_baseline_mape=mape(by_macs, measured / (1 + drift)),
        disturbed=disturbed,
        noisy=noisy,
        stale=False,
        notes=notes,
    )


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
