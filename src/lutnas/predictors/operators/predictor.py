"""Predict from an operator table's fit, corrected by the models that the user has measured."""

import hashlib
import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from lutnas._util import home
from lutnas.errors import InputError
from lutnas.graph.operator import Operator
from lutnas.lut_data import journal
from lutnas.lut_data.history import profile_occasion
from lutnas.lut_data.measured_models import MeasuredModel
from lutnas.lut_data.table import OperatorTable, TableKind
from lutnas.predictors.accuracy import MacsLine, PaceRange, covering
from lutnas.predictors.operators.costs import Costs
from lutnas.version import __version__

# Real models are less like the probes than the probes are like each other.
_UNLIKENESS = 0.06
# Prior standard deviations of the log corrections, before any model is measured.
_DEVICE_DOUBT = 0.04
_FAMILY_DOUBT = 0.1
_MODEL_DOUBT = 0.04
_LARGEST_CORRECTION = 0.7
_OPAQUE = ("WHILE", "IF", "LSTM", "GRU", "RNN", "Einsum", "Attention", "NonMaxSuppression")


@dataclass(frozen=True)
class OperatorFit:
    """An operator table's cost model and its error.

    `held_out` has the predicted time, the measured time and the MACs of each test network.
    """

    costs: Costs
    held_out: list[tuple[float, float, float]]
    macs_line: MacsLine
    half_width: float
    pace: PaceRange


class Estimate(NamedTuple):
    """The predicted time of each operator, and an interval for the whole model.

    `high_ms` is None if an uncovered operator's shapes do not tell how much work it does.
    """

    each_ms: list[float]
    low_ms: float
    high_ms: float | None
    uncovered: list[str]


def fit_of(table: OperatorTable | Path) -> OperatorFit:
    """Return the fit of a table or of a table's file, from the cache if possible.

    Fitting takes seconds, so it is cached until the table, this code or the release changes.
    A file is not even parsed if its fit is cached.
    """
    if isinstance(table, Path):
        content = table.read_bytes()
    else:
        content = journal.serialised(table.header, table.records)
    code = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    name = hashlib.sha256(b"".join([__version__.encode(), content, *code])).hexdigest()[:32]

    def make() -> bytes:
        parsed = OperatorTable.read(table) if isinstance(table, Path) else table
        return msgspec.json.encode(fitted(parsed))

    try:
        return msgspec.json.decode(home.cached("operator-fits", name, make), type=OperatorFit)
    except msgspec.DecodeError:
        return msgspec.json.decode(make(), type=OperatorFit)


def require_xgboost() -> None:
    try:
        import_module("xgboost")
    except (ImportError, ValueError) as error:  # its own error is a ValueError
        fix = "brew install libomp" if sys.platform == "darwin" else "pip install xgboost-cpu"
        raise InputError(
            f"A table of operators needs XGBoost, which does not load. Run: {fix}"
        ) from error


def fitted(table: OperatorTable, is_boosted: bool = True) -> OperatorFit:
    """Fit the costs on all probes but the test networks, which then give the error."""
    require_xgboost()
    from lutnas.predictors.operators.fit import fit_costs

    tests = [(probe, ms) for probe, ms in table.timed if probe.role == "test"]
    others = [(probe, ms) for probe, ms in table.timed if probe.role != "test"]
    networks = [(_macs(probe.operators), ms) for probe, ms in others if probe.role != "single"]
    if table.kind is TableKind.UNFINISHED or not (tests and networks):
        advice = (
            "Export it again" if table.header.imported else f"Run: {table.header.profile_command()}"
        )
        raise InputError(f"The table {table.header} is unfinished. {advice}")
    costs = fit_costs(others, is_boosted)
    held_out = [(sum(costs.each_ms(p.operators)), ms, _macs(p.operators)) for p, ms in tests]
    errors = np.log([max(predicted, 1e-9) / ms for predicted, ms, _ in held_out])
    half_width = math.hypot(covering(errors), _UNLIKENESS)
    line = MacsLine.fit(*np.array(networks).T)
    pace = PaceRange.of([profile_occasion(table)] if table.visits else [])
    return OperatorFit(costs, held_out, line, half_width, pace)


class OperatorPredictor:
    def __init__(self, fit: OperatorFit, measured: Sequence[MeasuredModel] = ()) -> None:
        self.fit = fit
        costs = fit.costs
        usable = [
            each for each in measured if each.operators and all(map(costs.covers, each.operators))
        ]
        self.calibrated_on = len(usable)
        self._device = 0.0
        self._families: dict[str, float] = {}
        if usable:
            self._calibrate(usable)

    def estimate(self, operators: Sequence[Operator]) -> Estimate:
        costs = self.fit.costs
        lower, upper = self.fit.pace.widths(math.expm1(self.fit.half_width))
        each_ms = [
            ms * math.exp(self._device + self._families.get(op.family, 0))
            for op, ms in zip(operators, costs.each_ms(operators), strict=True)
        ]
        known_ms = sum(ms for op, ms in zip(operators, each_ms, strict=True) if costs.covers(op))
        uncovered = [op for op in operators if not costs.covers(op)]
        most_ms = known_ms + sum(costs.guess_ms(op, is_dear=True) for op in uncovered)
        is_open = any(word in op.kind for op in uncovered for word in _OPAQUE)
        return Estimate(
            each_ms,
            known_ms / (1 + lower),
            None if is_open else max(most_ms, sum(each_ms)) * (1 + upper),
            [*dict.fromkeys(op.kind for op in uncovered)],
        )

    def _calibrate(self, models: Sequence[MeasuredModel]) -> None:
        """Fit a log factor for the device and one for each family to the measured models.

        This is Bayesian regression on each family's share of a model's predicted time.
        """
        parts = [Counter[str]() for _ in models]
        for model, own in zip(models, parts, strict=True):
            each_ms = self.fit.costs.each_ms(model.operators)
            for op, ms in zip(model.operators, each_ms, strict=True):
                own.update({op.family: ms})
        families = sorted({family for own in parts for family in own})
        times = np.array([[own[family] for family in families] for own in parts], float) + 1e-12
        shares = times / times.sum(axis=1, keepdims=True)
        errors = np.log([model.latency_ms for model in models] / times.sum(axis=1))
        covariance = _DEVICE_DOUBT**2 + _FAMILY_DOUBT**2 * shares @ shares.T
        covariance += _MODEL_DOUBT**2 * np.eye(len(models))
        pulls = np.linalg.solve(covariance, errors.clip(-_LARGEST_CORRECTION, _LARGEST_CORRECTION))
        self._device = float(_DEVICE_DOUBT**2 * pulls.sum())
        log_factors = _FAMILY_DOUBT**2 * pulls @ shares
        self._families = dict(zip(families, log_factors.tolist(), strict=True))


def _macs(operators: Sequence[Operator]) -> float:
    return float(sum(each.macs for each in operators))
