"""A table's errors on networks that it was not fitted to."""

import numpy as np

from lutnas.api.results import Validation
from lutnas.lut_data.summary import Floats, Summary
from lutnas.predictors.accuracy import mape, percent, share_within, spearman
from lutnas.predictors.held_out import HeldOut

# All in percent.
NOISY_RETEST = 5
NOISY_DISTURBED = 67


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
