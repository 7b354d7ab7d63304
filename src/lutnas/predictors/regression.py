"""Latency from amounts of work: a non-negative mix of them, corrected by a Gaussian process.

The mix extrapolates as hardware does. The process learns, on the logarithm, what the mix misses.
This is the array-level entry: a row may be a block, a network of ours, or anybody's network.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from lutnas.lut_data.summary import Floats

_SOURCES_SHARE = 0.7  # of the latency, before any is measured
_CONCENTRATION = 1.0
_TAILS = 4  # degrees of freedom of the noise, since one timing in twenty may be wild
_NEWTON_STEPS = 40
_PLANNED_NOISE = 0.1
_FOLDS = 20
_CENTRES = 200
_MANY = 300  # rows, beyond which one fold says enough
# Of each kernel, as multiples of the noise. The fit averages over them by marginal likelihood.
_SCALES = (0.0, 1.0, 6.0)


@dataclass(frozen=True)
class Features:
    """One row for each item.

    `totals` are amounts that cost time, never negative; the first `sources` columns are latencies
    on other devices. `shares` tell what an item is made of. Items near each other in `place`, by
    default the logarithms of the totals, depart from the mix alike.
    """

    totals: Floats
    sources: int = 0
    shares: Floats | None = None
    place: Floats | None = None

    def __len__(self) -> int:
        return len(self.totals)

    def __getitem__(self, rows: NDArray[np.int64] | list[int]) -> "Features":
        shares, place = (each if each is None else each[rows] for each in (self.shares, self.place))
        return Features(self.totals[rows], self.sources, shares, place)


class Regression:
    def __init__(self, features: Features, measured_ms: Floats) -> None:
        self._features, self._measured_ms = features, measured_ms
        self._weights, trust = _positive_mix(features, measured_ms)
        self._basis = _Basis(features)
        residual = np.log(measured_ms / self.mix(features.totals))
        self._offset, root = np.average(residual, weights=trust), np.sqrt(trust)
        groups = [root[:, None] * group for group in self._basis(features)]
        self._coefficients = _posterior_mean(groups, root * (residual - self._offset))

    def mix(self, totals: Floats) -> Floats:
        """The additive part alone."""
        return np.asarray(totals @ self._weights)

    def predict(self, features: Features) -> Floats:
        correction = np.hstack(self._basis(features)) @ self._coefficients
        return np.asarray(self.mix(features.totals) * np.exp(self._offset + correction))

    @property
    def left_out_rows(self) -> list[int]:
        """Every row, or a fifth of many."""
        count = len(self._measured_ms)
        return list(range(0, count, 1 if count <= _MANY else 5))

    @cached_property
    def left_out_errors(self) -> Floats:
        """Of those rows, relative, from fits without them."""
        rows = np.arange(len(self._measured_ms))
        count = len(rows) if len(rows) <= _FOLDS else 5
        errors = np.full(len(rows), np.nan)
        for fold in range(count if len(rows) <= _MANY else 1):
            held, kept = rows[rows % count == fold], rows[rows % count != fold]
            without = Regression(self._features[kept], self._measured_ms[kept])
            errors[held] = without.predict(self._features[held]) / self._measured_ms[held] - 1
        return np.asarray(errors[self.left_out_rows])


def most_telling(features: Features, count: int) -> list[int]:
    """One by one, the row whose timing would most lower the variance over all of them."""
    points = np.c_[np.ones(len(features)), _Basis(features)(features)[0]]
    spread = points.T @ points / len(points)
    covariance, chosen = np.eye(points.shape[1]), list[int]()
    for _ in range(min(count, len(points))):
        pulls = points @ covariance
        variances = (pulls * points).sum(axis=1) + _PLANNED_NOISE
        gains = (pulls @ spread * pulls).sum(axis=1) / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covariance -= np.outer(pulls[best], pulls[best]) / variances[best]
    return chosen


def _positive_mix(features: Features, measured_ms: Floats) -> tuple[Floats, Floats]:
    """The mode, in logarithms, under gamma priors that expect like devices to explain most.

    Plain non-negative least squares would stake everything on a few columns of twenty rows.
    Also returns how far each row is trusted, which is little for an outlier.
    """
    terms = features.totals / measured_ms[:, None]
    means = terms.mean(axis=0)
    used = means > 0
    terms, is_source = terms[:, used] / means[used], (np.arange(len(used)) < features.sources)[used]
    prior = np.where(
        is_source,
        _SOURCES_SHARE / max(is_source.sum(), 1),
        (1 - _SOURCES_SHARE) / max((~is_source).sum(), 1),
    )
    prior /= prior.sum()
    rows, trust = len(terms), np.ones(len(terms))
    shares, variance = prior.copy(), 0.05**2
    for _ in range(_NEWTON_STEPS):
        gram, wanted = terms.T * trust @ terms, trust @ terms
        gradient = (gram @ shares - wanted) / variance + _CONCENTRATION * (1 - prior / shares)
        barrier = _CONCENTRATION * prior / shares**2
        inverse = np.linalg.inv(gram / variance + np.diag(barrier))
        step = -inverse @ gradient
        shares += step * min(1, 0.8 / max((-step / shares).max(), 1e-9))
        freedom = len(shares) - np.diag(inverse) @ barrier
        squares = np.square(terms @ shares - 1)
        variance = (trust @ squares + 0.01**2) / max(rows - freedom, 1)
        trust = (_TAILS + 1) / (_TAILS + squares / variance)
    weights = np.zeros(len(used))
    weights[used] = shares / means[used]
    return weights, trust


class _Basis:
    """Finite features for three kernels: linear in the logarithms, linear in shares, and radial."""

    def __init__(self, features: Features) -> None:
        self._floor = 0.1 * features.totals.mean(axis=0) + 1e-12
        self._scalings = [_scaling(self._logs(features)), _scaling(self._place(features))]
        shares = features.shares
        self._shares = (
            None
            if shares is None
            else (shares.mean(axis=0), np.sqrt(shares.var(axis=0).sum()) + 1e-12)
        )
        self._centres = self._scaled(1, self._place(features))[:: -(-len(features) // _CENTRES)]
        values, vectors = np.linalg.eigh(_radial(self._centres, self._centres))
        self._whitening = vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6])

    def __call__(self, features: Features) -> list[Floats]:
        radial = _radial(self._scaled(1, self._place(features)), self._centres) @ self._whitening
        groups = [self._scaled(0, self._logs(features)), radial]
        if self._shares and features.shares is not None:
            groups.append((features.shares - self._shares[0]) / self._shares[1])
        return groups

    def _logs(self, features: Features) -> Floats:
        return np.asarray(np.log(features.totals + self._floor))

    def _place(self, features: Features) -> Floats:
        return self._logs(features) if features.place is None else features.place

    def _scaled(self, which: int, values: Floats) -> Floats:
        centre, scale = self._scalings[which]
        return (values - centre) * scale


def _scaling(values: Floats) -> tuple[Floats, Floats]:
    """To a total variance of 1. A column that does not vary says nothing."""
    deviations = values.std(axis=0)
    varies = deviations > 1e-6
    return values.mean(axis=0), varies / np.where(varies, deviations, 1) / np.sqrt(
        max(varies.sum(), 1)
    )


def _radial(points: Floats, centres: Floats) -> Floats:
    squares = np.square(points).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    return np.asarray(np.exp(-(squares - 2 * points @ centres.T) / 2))


def _posterior_mean(groups: list[Floats], residual: Floats) -> Floats:
    rows, basis = len(residual), np.hstack(groups)
    unexplained = 1e-12
    if rows > basis.shape[1]:  # the same problem in as many rows as there are features
        reduced = np.asarray(np.linalg.qr(np.c_[basis, residual], mode="r"))
        basis, residual, unexplained = (
            reduced[:-1, :-1],
            reduced[:-1, -1],
            1e-12 + reduced[-1, -1] ** 2,
        )
    parts = np.split(basis, np.cumsum([group.shape[1] for group in groups])[:-1], axis=1)
    kernels = [part @ part.T for part in parts]
    means, evidences = [], []
    for scales in product(_SCALES, repeat=len(groups)):
        covariance = np.eye(len(basis)) + sum(
            s**2 * k for s, k in zip(scales, kernels, strict=True)
        )
        dual = np.linalg.solve(covariance, residual)
        means.append(
            np.concatenate([s**2 * (p.T @ dual) for s, p in zip(scales, parts, strict=True)])
        )
        misfit = (rows - 1) * np.log(residual @ dual + unexplained)
        evidences.append(-(misfit + np.linalg.slogdet(covariance)[1]) / 2)
    return np.asarray(
        np.average(means, axis=0, weights=np.exp(np.array(evidences) - max(evidences)))
    )
