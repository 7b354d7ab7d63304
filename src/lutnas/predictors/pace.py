"""The paces that a device is expected to run at, from those that it has run at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lutnas.lut_data.history import Occasion

_QUANTILES = (0.05, 0.95)
_WHOLE_SPREAD = 0.4  # a device that has varied this much has shown its slow state
_TEN_MINUTES = len("2026-01-01T00:0")  # occasions whose times begin alike are one look


@dataclass(frozen=True)
class PaceRange:
    """1 is the table's undisturbed pace. `slowest` is `slowest_seen` and an allowance."""

    fastest: float = 1.0
    slowest: float = 1.0
    slowest_seen: float = 1.0
    occasions: int = 0
    seconds: int = 0  # at least
    spread: float = 0.0  # from the fastest seen to the slowest

    @classmethod
    def of(cls, history: Sequence[Occasion]) -> "PaceRange":
        """A device that has varied may vary more, the more so the less that it has been seen."""
        if not history:
            return cls()
        paces = np.concatenate([each.paces for each in history])
        # The seconds of one occasion are alike, so a long one counts for less than its length.
        weights = np.concatenate([[len(each.paces) ** -0.5] * len(each.paces) for each in history])
        order = np.argsort(paces)
        shares = np.cumsum(weights[order]) / weights.sum()
        low, high = paces[order][np.searchsorted(shares, _QUANTILES)].tolist()
        looks = len({each.at[:_TEN_MINUTES] for each in history})
        spread = high / low - 1
        unseen = 1 + max(min(spread, _WHOLE_SPREAD - spread), 0) / looks**0.5
        ends = min(low / unseen, 1), max(high * unseen, 1)
        return cls(*ends, high, len(history), len(paces), spread)
