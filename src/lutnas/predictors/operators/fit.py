"""Fit the costs of operators to probe models, of which only the total times are known."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from lutnas.graph.operator import CALL
from lutnas.lut_data.records import Traced
from lutnas.lut_data.summary import Floats
from lutnas.predictors.operators.costs import Costs, Term, weight_bytes, work

Timed = Sequence[tuple[Traced, float]]

_NETWORK_WEIGHT = 2.5  # Whole networks count more: they are what we predict, and they vary less.
_RIDGE = 0.2
_OUTLIER = 0.15


def fit_costs(timed: Timed) -> Costs:
    """Fit the linear model by relative error.

    A second pass gives less weight to the probes that the first pass fitted worst.
    """
    sums = [Counter[Term]() for _ in timed]
    for (probe, _), own in zip(timed, sums, strict=True):
        model_bytes = weight_bytes(probe.operators)
        for op in probe.operators:
            # Work that no probe does must get no column, or a rounding error would be its price.
            own.update({term: amount for term, amount in work(op, model_bytes).items() if amount})
    distinct = dict.fromkeys(term for own in sums for term in own)
    terms = {term: column for column, term in enumerate(distinct)}
    amounts = np.zeros((len(timed), len(terms)))
    for row, ((_, ms), own) in enumerate(zip(timed, sums, strict=True)):
        amounts[row, [terms[term] for term in own]] = np.array([*own.values()]) / ms
    scales = amounts.max(axis=0)
    amounts = amounts / scales
    weights = np.array([1.0 if probe.role == "single" else _NETWORK_WEIGHT for probe, _ in timed])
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
    return _with_guesses(Costs(dict(rates), 0, (0, 0)), timed)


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
