"""What a search maximises: a score, and an additive surrogate for the solver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import TYPE_CHECKING

import numpy as np

from lutnas.nas.search.zen import additive_score, zen_score
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Architecture, Block, Domain, PerBlock

if TYPE_CHECKING:
    from lutnas.images.collection import Images
    from lutnas.nas.supernet.network import Supernet

Judge = Callable[[Architecture], float]

NAMES = ["zen", "macs", "agreement", "accuracy"]
FITTING_SUBNETS = 80
_MACS_A_SCORE = 10e9  # bounds the images that a large subnet is shown
_FEWEST_IMAGES = 64


@dataclass(frozen=True)
class Score:
    """A network's score and its per-block surrogate. `known` caches every score computed."""

    judge: Judge
    surrogate: PerBlock
    known: dict[Architecture, float] = field(default_factory=dict)

    def of(self, arch: Architecture) -> float:
        if arch not in self.known:
            self.known[arch] = self.judge(arch)
        return self.known[arch]

    def ranked(self, archs: Sequence[Architecture], on_progress: OnProgress) -> list[Architecture]:
        """Return the architectures in order of score, best first."""
        scores = dict(zip(archs, _scored(self.of, archs, on_progress), strict=True))
        return sorted(archs, key=scores.__getitem__, reverse=True)

    def estimator(self, domain: Domain) -> Callable[[Architecture], float]:
        """Return a function that estimates a score from the surrogate.

        The surrogate differs from the score by a constant, which is estimated from the known
        scores.
        """
        gaps = [score - domain.total(arch, self.surrogate) for arch, score in self.known.items()]
        offset = float(np.mean(gaps))
        return lambda arch: domain.total(arch, self.surrogate) + offset


UNTRAINED_SCORES: dict[str, Callable[[Domain], Score]] = {
    "zen": lambda domain: Score(zen_score, additive_score),
    "macs": lambda domain: Score(
        lambda a: a.macs(domain.classes) / 1e6, lambda b: b.graph.macs / 1e6
    ),
}


def fitted_score(judge: Judge, domain: Domain, on_progress: OnProgress) -> Score:
    """Return a score whose surrogate is fitted to the judge on first use."""
    fitted = cache(lambda: _fit_surrogate(domain, score.of, on_progress))
    score: Score = Score(judge, lambda block: fitted()[block])
    return score


def agreement_judge(supernet: "Supernet", domain: Domain, images: "Images") -> Judge:
    """Return a judge: the percent overlap of a subnet's class probabilities with the largest's."""
    from lutnas.nas.supernet.subnets import probabilities

    largest = Architecture.largest(domain.space, domain.resolution)
    count = max(_FEWEST_IMAGES, int(_MACS_A_SCORE / largest.macs(domain.classes)))
    images = images[:count]
    wanted = probabilities(supernet, largest, images)

    def agreement(arch: Architecture) -> float:
        overlap = probabilities(supernet, arch, images).minimum(wanted)
        return 100 * float(overlap.sum(1).mean())

    return agreement


def accuracy_judge(supernet: "Supernet", images: "Images") -> Judge:
    """Return a judge: a subnet's accuracy on the labelled images, in percent."""
    from lutnas.nas.supernet.subnets import probabilities

    def accuracy(arch: Architecture) -> float:
        guesses = probabilities(supernet, arch, images).argmax(1).numpy()
        return 100 * float(np.mean(guesses == images.labels))

    return accuracy


def _fit_surrogate(domain: Domain, score: Judge, on_progress: OnProgress) -> dict[Block, float]:
    """Return a score for each block, fitted by ridge regression on random subnets.

    The penalty is the one with the least leave-one-out error.
    """
    rng = Random(0)
    space, resolution = domain.space, domain.resolution
    leans = np.linspace(-0.6, 0.6, FITTING_SUBNETS)
    archs = list(dict.fromkeys(Architecture.sample(space, resolution, rng, lean) for lean in leans))
    blocks = space.blocks(resolution, domain.classes)
    traits = _traits(blocks)
    row = {block: index for index, block in enumerate(blocks)}
    sums = np.array([sum(traits[row[b]] for b in a.blocks(domain.classes).values()) for a in archs])
    scores = np.array(_scored(score, archs, on_progress))
    sums = sums - sums.mean(axis=0)
    scores = scores - scores.mean()

    def left_out_error(inverse: np.ndarray) -> float:
        return float(np.square(inverse @ scores / np.diag(inverse)).sum())

    penalties = (1, 4, 16, 64, 256)
    inverses = [np.linalg.inv(sums @ sums.T + p * np.eye(len(archs))) for p in penalties]
    best = min(inverses, key=left_out_error)
    return dict(zip(blocks, map(float, traits @ sums.T @ best @ scores), strict=True))


def _traits(blocks: Sequence[Block]) -> np.ndarray:
    """Return each block's features: its presence, expansion and kernel, overall and by place."""
    own = np.array(
        [[1, np.log2(max(b.mid_channels, 1) / b.in_channels), b.kernel / 2] for b in blocks]
    )
    is_searched = np.array([block.kind == "mbconv" for block in blocks])
    own[:, 1:] = is_searched[:, None] * (own[:, 1:] - own[is_searched, 1:].mean(axis=0))
    places = [block.place for block in blocks]
    is_at = np.array([[place == each for each in dict.fromkeys(places)] for place in places])
    by_place = (is_at[:, :, None] * own[:, None, :]).reshape(len(blocks), -1)
    return np.hstack([own, 0.7 * by_place])


def _scored(score: Judge, archs: Sequence[Architecture], on_progress: OnProgress) -> list[float]:
    scores = []
    for number, arch in enumerate(archs):
        on_progress(Progress("Scoring networks", number / len(archs)))
        scores.append(score(arch))
    return scores
