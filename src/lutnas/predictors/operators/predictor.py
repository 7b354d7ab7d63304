"""Predict from an operator table's fit, corrected by the models that the user has measured."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from lutnas._util import home
from lutnas.errors import InputError
from lutnas.graph.operator import CUSTOM, Operator
from lutnas.lut_data import journal
from lutnas.lut_data.history import profile_occasion
from lutnas.lut_data.measured_models import MeasuredModel
from lutnas.lut_data.records import Cutout
from lutnas.lut_data.table import OperatorTable, TableKind
from lutnas.predictors.accuracy import MacsLine, PaceRange, covering
from lutnas.predictors.operators.costs import Costs
from lutnas.version import __version__

Source = Literal["predicted", "measured", "scaled", "uncovered"]

# Real models are less like the probes than the probes are like each other.
_UNLIKENESS = 0.06
# Prior standard deviations of the log corrections, before any model is measured.
_DEVICE_DOUBT = 0.04
_FAMILY_DOUBT = 0.1
_MODEL_DOUBT = 0.04
_LARGEST_CORRECTION = 0.7
_SCALED_DOUBT = 2.0  # the factor by which a scaled or an extrapolated time may be off
_YARDSTICKS = 12
_LEAST_YARDSTICK_MS = 0.04  # so that the call itself counts for little
# The shapes of these do not tell how much work they do.
_OPAQUE = ["WHILE", "IF", "LSTM", "GRU", "RNN", "Einsum", "Attention"]
_OPAQUE += ["NonMaxSuppression", "NON_MAX_SUPPRESSION", "CONV_3D", "COMPOSITE"]
_BRANCHING = "PReLU"  # Its kernels may branch on each sign, which no probe's values imitate.


@dataclass(frozen=True)
class OperatorFit:
    """An operator table's cost model and its error.

    `held_out` has the predicted time, the measured time and the MACs of each test network.
    `yardsticks` has the times of a few probes with no MACs, like most operators that a table lacks.
    `windows` has each family with each number of taps and stride that it was probed with.
    """

    costs: Costs
    held_out: list[tuple[float, float, float]]
    macs_line: MacsLine
    half_width: float
    pace: PaceRange
    yardsticks: dict[str, float]
    windows: set[tuple[str, int, int]]

    def lacks(self, op: Operator) -> bool:
        """Return whether an operator must be timed itself for its time to be known."""
        if not self.costs.covers(op) or _BRANCHING in op.family:
            return True
        is_global = op.rows == 1  # a window over the whole map has no kernel of its own
        return not (is_global or _window(op) in self.windows)


class Known(NamedTuple):
    """An operator's own time: from the device, or scaled from this computer."""

    ms: float
    is_scaled: bool


class Estimate(NamedTuple):
    """The time of each operator with its source, and an interval for the whole model.

    `high_ms` is None if a guessed operator's shapes do not tell how much work it does.
    """

    each_ms: list[float]
    sources: list[Source]
    low_ms: float
    high_ms: float | None


def is_opaque(op: Operator) -> bool:
    return CUSTOM in op.family or any(word in op.kind for word in _OPAQUE)


def _is_particular(op: Operator) -> bool:
    return is_opaque(op) or _BRANCHING in op.family


def identity(op: Operator) -> Operator:
    """Return what is equal among the operators of one model that take the same time."""
    return op if _is_particular(op) else op.unnamed


def cutout_key(op: Operator, file_digest: str) -> str:
    """Return what a table knows a cutout by: its sizes, and its file if those tell too little."""
    facts = [*identity(op), file_digest if _is_particular(op) else ""]
    return f"cutout-{hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16]}"


def fit_of(table: OperatorTable | Path) -> OperatorFit:
    """Return the fit of a table or of a table's file, from the cache if possible.

    Fitting takes seconds, so it is cached until the probes, this code or the release changes.
    A file is not even parsed if its fit is cached.
    """
    if isinstance(table, Path):
        content, _ = journal.split_cutouts(table, table.read_bytes())
    else:
        records = [each for each in table.records if not isinstance(each, Cutout)]
        content = journal.serialised(table.header, records)
    code = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    name = hashlib.sha256(b"".join([__version__.encode(), content, *code])).hexdigest()[:32]

    def make() -> bytes:
        parsed = OperatorTable.read(table) if isinstance(table, Path) else table
        return msgspec.json.encode(fitted(parsed))

    try:
        return msgspec.json.decode(home.cached("operator-fits", name, make), type=OperatorFit)
    except msgspec.DecodeError:
        return msgspec.json.decode(make(), type=OperatorFit)


def fitted(table: OperatorTable) -> OperatorFit:
    """Fit the costs on all probes but the test networks, which then give the error."""
    from lutnas.predictors.operators.fit import fit_costs  # slow to import

    tests = [(probe, ms) for probe, ms in table.timed if probe.role == "test"]
    others = [(probe, ms) for probe, ms in table.timed if probe.role != "test"]
    networks = [(_macs(probe.operators), ms) for probe, ms in others if probe.role != "single"]
    if table.kind is TableKind.UNFINISHED or not (tests and networks):
        advice = (
            "Export it again" if table.header.imported else f"Run: {table.header.profile_command()}"
        )
        raise InputError(f"The table {table.header} is unfinished. {advice}")
    costs = fit_costs(others)
    held_out = [(sum(costs.each_ms(p.operators)), ms, _macs(p.operators)) for p, ms in tests]
    errors = np.log([max(predicted, 1e-9) / ms for predicted, ms, _ in held_out])
    half_width = math.hypot(covering(errors), _UNLIKENESS)
    line = MacsLine.fit(*np.array(networks).T)
    pace = PaceRange.of([profile_occasion(table)] if table.visits else [])
    windows = {_window(op) for probe, _ in others for op in probe.operators}
    return OperatorFit(costs, held_out, line, half_width, pace, _yardsticks(table), windows)


def _window(op: Operator) -> tuple[str, int, int]:
    return op.family, op.taps, op.stride


def _yardsticks(table: OperatorTable) -> dict[str, float]:
    """Return the first probes with no MACs that are long enough, or else the longest."""
    plain = {probe.model: ms for probe, ms in table.timed if not _macs(probe.operators)}
    keys = sorted(plain, key=lambda key: -min(plain[key], _LEAST_YARDSTICK_MS))
    return {key: plain[key] for key in keys[:_YARDSTICKS]}


class OperatorPredictor:
    def __init__(self, fit: OperatorFit, measured: Sequence[MeasuredModel] = ()) -> None:
        self.fit = fit
        # An operator that the table lacks is timed itself, so its error would be corrected twice.
        usable = [
            each for each in measured if each.operators and not any(map(fit.lacks, each.operators))
        ]
        self.calibrated_on = len(usable)
        self._device = 0.0
        self._families: dict[str, float] = {}
        if usable:
            self._calibrate(usable)

    def estimate(self, operators: Sequence[Operator], known: Mapping[Operator, Known]) -> Estimate:
        """`known` has the operators that were timed themselves, by their identities."""
        costs = self.fit.costs
        each_ms = []
        sources: list[Source] = []
        least_ms = 0.0
        most_ms = 0.0
        for op, ms in zip(operators, costs.each_ms(operators), strict=True):
            timed = known.get(identity(op))
            if timed:
                ms = timed.ms
                doubt = _SCALED_DOUBT if timed.is_scaled else 1
                sources.append("scaled" if timed.is_scaled else "measured")
                low, high = ms / doubt, ms * doubt
            elif costs.covers(op):
                ms *= math.exp(self._device + self._families.get(op.family, 0))
                sources.append("predicted")
                doubt = _SCALED_DOUBT if self.fit.lacks(op) else 1
                low, high = ms / doubt, ms * doubt
            else:
                sources.append("uncovered")
                low, high = 0, math.inf if is_opaque(op) else costs.guess_ms(op, is_dear=True)
            each_ms.append(ms)
            least_ms += low
            most_ms += high
        lower, upper = self.fit.pace.widths(math.expm1(self.fit.half_width))
        high_ms = most_ms * (1 + upper) if math.isfinite(most_ms) else None
        return Estimate(each_ms, sources, least_ms / (1 + lower), high_ms)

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
