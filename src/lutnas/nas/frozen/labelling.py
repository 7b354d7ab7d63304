"""Which labels are probably wrong, and which images are most worth labelling next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images.collection import Images, Indices
from lutnas.nas.training import heads

_FOLDS = 5
_CLEARLY_DOUBTED = 0.3  # the lead in probability of another class


class Doubt(NamedTuple):
    """An image's row, the likeliest class, and the probability of that."""

    row: int
    guess: int
    probability: float


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    """Join several networks' features, so that each network counts as much as another."""
    scaled = []
    for part in parts:
        spread = part.std(0)
        scale = (spread + spread.mean()).clamp(min=1e-6) * part.shape[1] ** 0.5
        scaled.append((part - part.mean(0)) / scale)
    return torch.cat(scaled, 1)


def doubted_labels(features: Tensor, images: Images, classes: int) -> list[Doubt]:
    """Return the images that a head which never saw them puts in another class, the worst first.

    A second pass learns without the labels that the first clearly doubted.
    """
    labels = torch.as_tensor(images.labels)
    folds = torch.as_tensor(_dealt(images))
    is_trusted = torch.ones(len(labels), dtype=torch.bool)
    chances = functional.one_hot(labels, classes).float()
    for _ in range(2):
        for fold in range(_FOLDS):
            taught = (folds != fold) & is_trusted
            # An image whose class is not taught keeps the probabilities that it had.
            judged = (folds == fold) & torch.isin(labels, labels[taught])
            if judged.any():
                known = features[taught]
                chances[judged] = class_chances(known, labels[taught], classes, features[judged])
        own = chances[torch.arange(len(labels)), labels]
        best, guesses = chances.max(1)
        is_trusted = best - own < _CLEARLY_DOUBTED
    rows = [row for row in own.argsort().tolist() if guesses[row] != labels[row]]
    return [Doubt(row, int(guesses[row]), float(best[row])) for row in rows]


def worth_labelling(unknown: Tensor, chances: Tensor, count: int) -> Indices:
    """Return rows of `unknown` that are uncertain and unlike each other, the most useful first.

    Each is the middle of a cluster, where an image weighs more the less sure its class is. That is
    CLUE (Prabhu et al., 2021), with the margin in place of the entropy.
    """
    from sklearn.cluster import KMeans

    first, second = chances.topk(2).values.T
    weights = (1 - (first - second)).numpy() + 1e-6
    if len(unknown) <= count:
        return np.argsort(-weights)
    clusters = KMeans(count, n_init=1, random_state=0).fit(unknown.numpy(), sample_weight=weights)
    distances = clusters.transform(unknown.numpy()).min(1)  # to the middle of its own cluster
    members = [np.flatnonzero(clusters.labels_ == each) for each in np.unique(clusters.labels_)]
    members.sort(key=lambda rows: -weights[rows].sum())
    return np.array([rows[distances[rows].argmin()] for rows in members])


def class_chances(known: Tensor, labels: Tensor, classes: int, unknown: Tensor) -> Tensor:
    """Fit a head to the `known` features, and return its probabilities for the `unknown` ones."""
    targets = functional.one_hot(labels, classes).float()
    return heads.fitted(known, targets, classes, heads.TEACHER_PENALTY)(unknown).softmax(1)


def _dealt(images: Images) -> Indices:
    """Return each image's fold. Whole groups are dealt out in turn, class by class."""
    _, firsts, groups = np.unique(images.groups, return_index=True, return_inverse=True)
    turns = np.argsort(np.lexsort([images.digests[firsts], images.labels[firsts]]))
    return np.asarray(turns[groups] % _FOLDS)
