"""Correct the times of blocks run alone, so that they add up to the times of whole networks.

A lone block pays for a call and for converting its input and output, and it keeps its weights in
cache. Each such effect is a term with a Gaussian prior, and the timed networks give the posterior.
Every term is a sum over blocks, so each block ends with one cost.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
from numpy.typing import NDArray

from lutnas.graph import Graph
from lutnas.lut_data.summary import Floats
from lutnas.spaces import Block

# Prior standard deviations. The fit chooses among these by marginal likelihood.
_SHARED = (0.03, 0.1, 0.5)  # of a term, as a share of a typical network's time
_LOCAL = (0.02, 0.06, 0.2)  # of the error of one block, or of all the blocks in one place
_NOISE = (0.004, 0.008, 0.016, 0.04, 0.1)  # of a network's measurement
_FEW_BLOCKS = 1000
_MOST_PINS = 150
_LEAST_SHARE = 1 / 3  # A block costs at least this share of its time when run alone.
_TOLERANCE = 0.01


@dataclass(frozen=True)
class Bounds:
    """Lower bounds that block costs must keep, even if breaking them would fit better.

    Each cost is at least its floor. For each pair `i`, block `larger[i]` costs at least `ratios[i]`
    times as much as block `smaller[i]`.
    """

    floors: Floats
    smaller: NDArray[np.int64]
    larger: NDArray[np.int64]
    ratios: Floats

    @classmethod
    def of(cls, blocks: Sequence[Block], alone_ms: Floats) -> "Bounds":
        """Return the bounds for these blocks, given each one's time when run alone.

        A block with more work may stay cheaper if it was timed so, since some kernels are better
        tuned.
        """
        neighbours = defaultdict(list)
        for index, block in enumerate(blocks):
            neighbours[block.place, block.activation].append(index)
        pairs = [
            (smaller, larger)
            for indices in neighbours.values()
            for smaller, larger in permutations(indices, 2)
            if _has_more_work(blocks[larger], blocks[smaller])
        ]
        smaller, larger = np.array(pairs, int).reshape(-1, 2).T
        ratios = np.minimum(alone_ms[larger] / alone_ms[smaller], 1)
        return cls(_LEAST_SHARE * alone_ms, smaller, larger, ratios)

    def most_broken(self, costs: Floats) -> tuple[Floats, float] | None:
        """Return the most violated bound, or None if all hold within the tolerance.

        The bound is given as weights on the costs and the least that the weighted sum may be, both
        in tenths of the tolerance.
        """
        scales = self.floors / _LEAST_SHARE
        gaps = np.r_[
            (costs - self.floors) / scales,
            (costs[self.larger] - self.ratios * costs[self.smaller]) / scales[self.larger],
        ]
        worst = int(gaps.argmin())
        if gaps[worst] > -_TOLERANCE:
            return None
        weights = np.zeros(len(costs))
        if worst < len(costs):  # The gaps to the floors come first, and then those of the pairs.
            block = worst
            least = self.floors[worst]
        else:
            pair = worst - len(costs)
            block = self.larger[pair]
            least = 0.0
            weights[self.smaller[pair]] = -self.ratios[pair]
        weights[block] = 1
        unit = scales[block] * _TOLERANCE / 10
        return weights / unit, least / unit

    def enforced(self, costs: Floats) -> Floats:
        """Return the costs, raised until they meet every bound exactly."""
        costs = np.maximum(costs, self.floors)
        before = np.zeros(0)
        while not np.array_equal(costs, before):
            before = costs.copy()
            np.maximum.at(costs, self.larger, self.ratios * before[self.smaller])
        return costs


@dataclass(frozen=True)
class Calibration:
    costs_ms: Floats
    deviations_ms: Floats  # of the posterior
    left_out_errors: Floats  # each network's relative error when the fit is made without it


def calibrate(
    blocks: Sequence[Block], raw_ms: Floats, networks: Sequence[list[Block]], measured_ms: Floats
) -> Calibration:
    """Fit a cost for each block, so that the costs add up to the measured networks.

    Each network is given as its list of blocks. `blocks[0]` must be the stem.
    """
    column = {block: index for index, block in enumerate(blocks)}
    counts = np.array(
        [np.bincount([column[b] for b in network], minlength=len(blocks)) for network in networks]
    )
    shares = counts / measured_ms[:, None]  # so that errors are relative
    start = raw_ms / np.mean(shares @ raw_ms)
    residual = 1 - shares @ start

    shared = _shared_terms(blocks, start)
    shared /= np.mean(shares @ shared, axis=0)
    local = _places(blocks) * start[:, None]
    # With more blocks, hardly any appears in two networks, so none gets a term of its own.
    if len(blocks) <= _FEW_BLOCKS:
        local = np.hstack([np.diag(start), local])
    by_shared, by_local = shares @ shared, shares @ local
    kernels = (by_shared @ by_shared.T, by_local @ by_local.T, np.eye(len(residual)))

    def covariance(sds: tuple[float, ...]) -> Floats:
        return np.asarray(sum(sd**2 * kernel for sd, kernel in zip(sds, kernels, strict=True)))

    def surprise(sds: tuple[float, ...]) -> float:
        """Return twice the negative log marginal likelihood, up to a constant."""
        matrix = covariance(sds)
        return float(residual @ np.linalg.solve(matrix, residual) + np.linalg.slogdet(matrix)[1])

    sds = min(product(_SHARED, _LOCAL, _NOISE), key=surprise)
    shared_sd, local_sd, noise = sds
    precision = np.linalg.inv(covariance(sds))
    terms = np.hstack([shared_sd * shared, local_sd * local])
    observed = shares @ terms
    explained = (terms @ observed.T @ precision * (terms @ observed.T)).sum(axis=1)
    deviations = np.sqrt(np.maximum(np.square(terms).sum(axis=1) - explained, 0))
    costs = _plausible_posterior(start, terms, shares, noise, Bounds.of(blocks, start))
    # The fit cannot tell a tiny block from those that always come with it, so cap its deviation.
    deviations = np.minimum(deviations, costs)
    left_out_errors = precision @ residual / np.diag(precision)
    return Calibration(costs, deviations, left_out_errors)


def _plausible_posterior(
    start: Floats, terms: Floats, shares: Floats, noise: float, bounds: Bounds
) -> Floats:
    """Return the posterior mean of the costs, kept within the bounds.

    Each round pins the most violated bound, as one more observation, and fits the costs again.
    """
    observed = shares @ terms / noise
    wanted = (1 - shares @ start) / noise
    for _ in range(_MOST_PINS):
        gram = observed @ observed.T + np.eye(len(wanted))
        costs = start + terms @ (observed.T @ np.linalg.solve(gram, wanted))
        broken = bounds.most_broken(costs)
        if not broken:
            break
        weights, least = broken
        observed = np.vstack([observed, weights @ terms])
        wanted = np.append(wanted, least - weights @ start)
    return bounds.enforced(costs)


def _shared_terms(blocks: Sequence[Block], time: Floats) -> Floats:
    """Return a row for each block, and a column for each effect that all blocks share."""
    once_a_network = [block.in_channels == 3 or block == blocks[0] for block in blocks]
    sizes = np.array([_sizes(block.graph) for block in blocks], dtype=float)
    return np.column_stack([time, once_a_network, sizes])


def _sizes(graph: Graph) -> list[int]:
    return [
        1,  # the call
        len(graph.nodes),  # launching each operator
        graph.input.elements + graph.output.shape.elements,  # layout conversions
        graph.params,  # weights that only a lone block keeps in cache
        sum(node.params for node in graph.nodes if node.shape.size == 1),  # and reads just once
        sum(node.shape.elements for node in graph.nodes) ** 2,  # maps that overflow the cache
    ]


def _places(blocks: Sequence[Block]) -> Floats:
    """Return a one-hot matrix, with a column for each set of interchangeable blocks."""
    places = [block.place for block in blocks]
    columns = {place: column for column, place in enumerate(dict.fromkeys(places))}
    return np.eye(len(columns))[[columns[place] for place in places]]


def _has_more_work(block: Block, other: Block) -> bool:
    return (
        block.kernel >= other.kernel
        and block.mid_channels >= other.mid_channels
        and block.se_channels >= other.se_channels
        and block.residual >= other.residual
    )
