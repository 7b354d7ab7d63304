"""How far to trust a prediction: its errors, the MACs baseline, and the device's range of paces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lutnas.lut_data.history import Occasion
from lutnas.lut_data.summary import Floats

COVERAGE = 0.9  # of an interval
_QUANTILES = (0.05, 0.5, 0.95)
_WHOLE_SPREAD = 0.4  # a device that has varied this much has shown its slow state
_TEN_MINUTES = len("2026-01-01T00:0")  # Occasions that share this time prefix count as one look.


@dataclass(frozen=True)
class MacsLine:
    """The baseline predictor: latency as a straight line in MACs."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, macs: Floats, latency_ms: Floats) -> "MacsLine":
        """Fit the line by least relative error, like a table, so that the comparison is fair."""
        terms = np.column_stack([macs / macs.mean(), np.ones(len(macs))]) / latency_ms[:, None]
        slope, intercept = np.linalg.lstsq(terms, np.ones(len(macs)), rcond=None)[0]
        return cls(float(slope / macs.mean()), float(intercept))

    def __call__(self, macs: Floats) -> Floats:
        return self.slope * macs + self.intercept


@dataclass(frozen=True)
class PaceRange:
    """Latency factors to expect, where 1 is the table's undisturbed pace.

    `slowest` is `slowest_seen` plus an allowance for slowdowns not yet seen.
    """

    fastest: float = 1.0
    slowest: float = 1.0
    slowest_seen: float = 1.0
    occasions: int = 0
    seconds: int = 0  # at least
    spread: float = 0.0  # from the fastest seen to the slowest
    usual: float = 1.0  # the median seen, which is what a user's own loop is likely to show

    @classmethod
    def of(cls, history: Sequence[Occasion]) -> "PaceRange":
        """Return the range of the paces in the history, widened by an allowance.

        A device that has varied may vary more. The fewer the looks at it, the larger the allowance.
        """
        if not history:
            return cls()
        paces = np.concatenate([each.paces for each in history])
        # The seconds of one occasion are alike, so a long one counts for less than its length.
        weights = np.concatenate([[len(each.paces) ** -0.5] * len(each.paces) for each in history])
        order = np.argsort(paces)
        shares = np.cumsum(weights[order]) / weights.sum()
        low, usual, high = paces[order][np.searchsorted(shares, _QUANTILES)].tolist()
        looks = len({each.at[:_TEN_MINUTES] for each in history})
        spread = high / low - 1
        allowance = max(min(spread, _WHOLE_SPREAD - spread), 0)
        widening = 1 + allowance / looks**0.5
        fastest = min(low / widening, 1)
        slowest = max(high * widening, 1)
        return cls(fastest, slowest, high, len(history), len(paces), spread, usual)

    def widths(self, half_width: float) -> tuple[float, float]:
        """Return an interval's relative widths below and above, given the table's own error."""
        lower = math.hypot(half_width, 1 / self.fastest - 1)
        upper = math.hypot(half_width, self.slowest - 1)
        return lower, upper


def covering(errors: Floats) -> float:
    """Return the bound that a new error stays within nine times in ten."""
    rank = min(math.ceil(COVERAGE * (len(errors) + 1)), len(errors))
    return float(np.sort(np.abs(errors))[rank - 1])


def percent(values: NDArray[Any]) -> float | None:
    """Return the mean in percent, or None if there are no values."""
    return float(100 * np.mean(values)) if len(values) else None


def mape(predicted: Floats | None, measured: Floats) -> float | None:
    """Return the mean absolute percentage error, or None if there are no predictions."""
    return None if predicted is None else percent(np.abs(predicted / measured - 1))


def share_within(predicted: Floats, measured: Floats, tolerance: float) -> float | None:
    """Return the percentage of predictions that are off by at most `tolerance` percent."""
    return percent(np.abs(predicted / measured - 1) <= tolerance / 100)


def spearman(first: Floats, second: Floats) -> float | None:
    """Return Spearman's rank correlation, or None if either side has no order to compare."""
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(_ranks(first), _ranks(second))[0, 1])


def _ranks(values: Floats) -> Floats:
    """Return each value's rank. Tied values share their mean rank."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2
