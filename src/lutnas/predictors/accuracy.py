"""How good a set of predictions is, beside the line through MACs that it has to beat."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lutnas.lut_data.summary import Floats


@dataclass(frozen=True)
class MacsLine:
    slope: float
    intercept: float

    @classmethod
    def fit(cls, macs: Floats, latency_ms: Floats) -> "MacsLine":
        """By least relative error, as the table is, so that the comparison is fair."""
        terms = np.column_stack([macs / macs.mean(), np.ones(len(macs))]) / latency_ms[:, None]
        slope, intercept = np.linalg.lstsq(terms, np.ones(len(macs)), rcond=None)[0]
        return cls(float(slope / macs.mean()), float(intercept))

    def __call__(self, macs: Floats) -> Floats:
        return self.slope * macs + self.intercept


def percent(values: NDArray[Any]) -> float | None:
    """The mean, in percent; None where there is nothing to average."""
    return float(100 * np.mean(values)) if len(values) else None


def mape(predicted: Floats | None, measured: Floats) -> float | None:
    return None if predicted is None else percent(np.abs(predicted / measured - 1))


def share_within(predicted: Floats, measured: Floats, tolerance: float) -> float | None:
    return percent(np.abs(predicted / measured - 1) <= tolerance / 100)


def spearman(first: Floats, second: Floats) -> float | None:
    """None where there is no order to compare."""
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(_ranks(first), _ranks(second))[0, 1])


def _ranks(values: Floats) -> Floats:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2
