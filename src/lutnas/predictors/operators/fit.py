"""Fit the costs of operators to probe models, of which only the total times are known."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray
from scipy.optimize import nnls

from lutnas.graph.operator import CALL
from lutnas.lut_data.records import Traced
from lutnas.lut_data.summary import Floats
from lutnas.predictors.operators.costs import Costs, Term, Tree, traits, weight_bytes, work

Timed = Sequence[tuple[Traced, float]]

_NETWORK_WEIGHT = 2.5  # Whole networks count more: they are what we predict, and they vary less.
_RIDGE = 0.2
_OUTLIER = 0.15
_FEWEST_TO_BOOST = 12  # probes' worth of a family's time
_LEAST_GAIN = 0.05
_FOLDS = 3
_ROUNDS = 40
_BOOSTING = {
    "max_depth": 3,
    "eta": 0.15,
    "lambda": 5,
    "min_child_weight": 5,
    "max_bin": 32,
    "nthread": 1,
}


def fit_costs(timed: Timed, is_boosted: bool = True) -> Costs:
    linear = _linear(timed)
    return replace(linear, trees=_boosted(timed, linear)) if is_boosted else linear


def _weights(timed: Timed) -> Floats:
    return np.array([1 if probe.role == "single" else _NETWORK_WEIGHT for probe, _ in timed], float)


def _linear(timed: Timed) -> Costs:
    """Fit the linear model by relative error.

    A second pass gives less weight to the probes that the first pass fitted worst.
    """
    sums = [Counter[Term]() for _ in timed]
    for (probe, _), own in zip(timed, sums, strict=True):
        model_bytes = weight_bytes(probe.operators)
        for op in probe.operators:
            own.update(work(op, model_bytes))
    distinct = dict.fromkeys(term for own in sums for term in own)
    terms = {term: column for column, term in enumerate(distinct)}
    amounts = np.zeros((len(timed), len(terms)))
    for row, ((_, ms), own) in enumerate(zip(timed, sums, strict=True)):
        amounts[row, [terms[term] for term in own]] = np.array([*own.values()]) / ms
    scales = np.maximum(amounts.max(axis=0), 1e-12)
    amounts = amounts / scales
    weights = _weights(timed)
    found = _solved(amounts, weights)
    ratios = amounts @ found  # each probe's predicted time over its measured time
    outlier_factors = np.maximum(np.abs(np.log(ratios.clip(1e-3))) / _OUTLIER, 1)
    # Dividing by the measured time favours low estimates, so these weights undo half of that.
    weights /= np.sqrt(ratios.clip(0.3, 3) * outlier_factors)
    rates: dict[str, dict[str, float]] = defaultdict(dict)
    found[found > 0] = _solved(amounts[:, found > 0], weights)
    for (family, name), rate in zip(terms, found / scales, strict=True):
        family_rates = rates[family]  # This also adds a family whose rates are all zero.
        if rate:
            family_rates[name] = float(rate)
    return _with_guesses(Costs(dict(rates), {}, 0, (0, 0)), timed)


def _solved(amounts: Floats, weights: Floats) -> Floats:
    """Return the non-negative ridge solution that brings each row's weighted sum nearest to 1."""
    weighted = amounts * weights[:, None]
    root = np.linalg.cholesky(weighted.T @ weighted + _RIDGE**2 * np.eye(amounts.shape[1]))
    target = np.linalg.solve(root, weighted.T @ weights)
    return np.asarray(nnls(root.T, target, maxiter=30 * len(target))[0])


def _with_guesses(costs: Costs, timed: Timed) -> Costs:
    """Return the costs with the start time and rates to assume for uncovered operators."""
    by_family = defaultdict(list)
    for probe, _ in timed:
        for op, ms in zip(probe.operators, costs.each_ms(probe.operators), strict=True):
            if not op.macs and op.written > 1000 and op.family != CALL:
                by_family[op.family].append(ms / max(op.read, op.written))
    medians = [float(np.median(each)) for each in by_family.values()]
    usual, dear = np.percentile(medians or [1e-6], [60, 97])
    starts = [
        each["start"] for family, each in costs.rates.items() if "start" in each and family != CALL
    ]
    return replace(
        costs, start_ms=float(np.median(starts or [1e-3])), guesses=(float(usual), float(dear))
    )


def _boosted(timed: Timed, linear: Costs) -> dict[str, list[Tree]]:
    """Fit boosted trees for each family, starting with the one that takes the most time.

    A family keeps its trees only if cross-validation shows a gain.
    """
    measured = np.array([ms for _, ms in timed])
    weights = _weights(timed) ** 2
    rows: dict[str, list[tuple[int, float, list[float]]]] = defaultdict(list)
    predicted = np.full(len(timed), 1e-9)
    for number, (probe, _) in enumerate(timed):
        for op, ms in zip(probe.operators, linear.each_ms(probe.operators), strict=True):
            rows[op.family].append((number, ms, traits(op)))
            predicted[number] += ms
    worth = {family: sum(ms / predicted[n] for n, ms, _ in own) for family, own in rows.items()}
    trees = {}
    for family in sorted(worth.keys() - {CALL}, key=lambda family: -worth[family]):
        if worth[family] < _FEWEST_TO_BOOST:
            break
        probes, costs, features = map(np.array, zip(*rows[family], strict=True))
        booster = _Booster(probes, costs, features, predicted, measured, weights)
        _, probe_numbers = np.unique(probes, return_inverse=True)
        folds = probe_numbers % _FOLDS
        unseen = np.zeros(len(probes))  # each operator's log factor, from a fit without its probe
        for fold in range(_FOLDS):
            _, factors = booster.trained(folds != fold)
            unseen[folds == fold] = factors[folds == fold]
        if booster.error(unseen) < (1 - _LEAST_GAIN) * booster.error(0 * unseen):
            trees[family], factors = booster.trained(folds >= 0)
            predicted = booster.totals(factors)
    return trees


class _Booster:
    """Learns the log of a factor for each operator, from the errors of the probes' sums."""

    def __init__(
        self,
        probes: NDArray[np.int64],
        costs: Floats,
        features: Floats,
        predicted: Floats,
        measured: Floats,
        weights: Floats,
    ) -> None:
        self._probes = probes
        self._costs = costs
        self._data = xgboost.DMatrix(features, nthread=1)
        self._predicted = predicted
        self._measured = measured
        self._shares = costs / predicted[probes]
        self._own = np.bincount(probes, self._shares, len(predicted))
        self._weights = weights

    def totals(self, factors: Floats) -> Floats:
        """Return each probe's predicted time, with these log factors applied to its operators."""
        more = np.bincount(self._probes, self._costs * np.expm1(factors), len(self._predicted))
        return np.asarray(self._predicted + more)

    def error(self, factors: Floats) -> float:
        """Return the probes' mean absolute log error, weighted by this family's share of each."""
        errors = np.abs(np.log(self.totals(factors) / self._measured))
        return float(np.average(errors, weights=self._own * self._weights))

    def trained(self, is_used: NDArray[np.bool_]) -> tuple[list[Tree], Floats]:
        """Train on the marked operators, and return the trees and every operator's log factor."""
        weights = self._shares * self._weights[self._probes] * is_used

        def gradients(factors: Floats, _: Any) -> tuple[Floats, Floats]:
            errors = np.log(self.totals(factors) / self._measured).clip(-2 * _OUTLIER, 2 * _OUTLIER)
            return weights * errors[self._probes], weights * self._own[self._probes]

        model = xgboost.train(_BOOSTING | {"base_score": 0}, self._data, _ROUNDS, obj=gradients)
        saved = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        parts = ("left_children", "right_children", "split_indices", "split_conditions")
        trees = [[*zip(*(tree[part] for part in parts), strict=True)] for tree in saved]
        return trees, model.predict(self._data, output_margin=True).astype(float)
