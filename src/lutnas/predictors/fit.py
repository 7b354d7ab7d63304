"""What every kind of table comes down to: a cost for each block, and how far to trust their sum."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lutnas.lut_data.summary import Floats
from lutnas.lut_data.table import Table
from lutnas.spaces import Block

COVERAGE = 0.9
# A profile sees one minute of a device, and the next minute's pace is never quite the same.
LEAST_RETEST_ERROR = 0.015


@dataclass(frozen=True)
class Cost:
    latency_ms: float
    raw_ms: float | None
    source: Literal["measured", "imported", "estimated"]
    uncertainty_ms: float | None = None  # one standard deviation


@dataclass(frozen=True)
class Fit:
    """The interval is a sum, plus and minus `doubt_ms`, times and over 1 + `half_width`."""

    costs: dict[Block, Cost]
    half_width: float | None  # None where there is nothing to base an interval on
    doubt_ms: float = 0.0


def covering(errors: Floats) -> float:
    """The size that a further error stays within nine times in ten."""
    rank = min(math.ceil(COVERAGE * (len(errors) + 1)), len(errors))
    return float(np.sort(np.abs(errors))[rank - 1])


def half_width(table: Table, left_out_errors: Floats) -> float:
    """The networks' errors when left out of the fit, with the device's change of pace."""
    pace = 2 * max(table.retest_error, LEAST_RETEST_ERROR) if table.visits else 0.0
    return math.hypot(covering(left_out_errors), pace)
