"""Cross-validation on the user's labels, and telling a real lead from luck."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lutnas._util.units import accuracy_interval
from lutnas.images.collection import Images, Indices
from lutnas.nas.training import heads
from lutnas.results import Attempt

T = TypeVar("T")
Marks = NDArray[np.bool_]  # whether each held-out image was classified rightly

FOLDS = 3
_MOST_LABELLED = 600
_MOST_VALIDATION = 150


class Fold(NamedTuple):
    """Rows of `Folds.images`: those to learn from, and those to be tested on."""

    training: Indices
    held: Indices


@dataclass(frozen=True)
class Folds:
    """Labelled images in folds of whole groups. Every contender gets the same ones."""

    images: Images
    folds: list[Fold]
    classes: int

    @classmethod
    def of(cls, labelled: Images, validation: Images, classes: int) -> "Folds | None":
        """Return the folds, or None if the labels are too few to hold any out.

        Validation images are shared out among the folds, to be tested on and never learned from.
        """
        from sklearn.model_selection import StratifiedGroupKFold

        labelled = labelled[np.argsort(labelled.digests)[:_MOST_LABELLED]]  # a fair, fixed sample
        validation = validation[:_MOST_VALIDATION]
        if min(np.bincount(labelled.labels).max(), len(set(labelled.groups))) < FOLDS:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a rare class may be missing from a fold
            splitter = StratifiedGroupKFold(FOLDS)
            splits = list(splitter.split(labelled.rows, labelled.labels, labelled.groups))
        extras = np.array_split(len(labelled) + np.arange(len(validation)), FOLDS)
        pairs = zip(splits, extras, strict=True)
        folds = [Fold(training, np.r_[held, extra]) for (training, held), extra in pairs]
        if any(
            len(set(labelled.labels[fold.training])) < 2 or not len(fold.held) for fold in folds
        ):
            return None
        return cls(labelled + validation, folds, classes)

    @property
    def held(self) -> Images:
        """Every image, in the order in which the folds hold them out."""
        return self.images[np.concatenate([fold.held for fold in self.folds])]

    def head_logits(self, features: Tensor, penalty: float) -> Tensor:
        """Return logits for `held`, from linear heads on features with a row for each image."""
        labels = functional.one_hot(torch.as_tensor(self.images.labels), self.classes).float()
        logits = []
        for training, held in self.folds:
            head = heads.fitted(features[training], labels[training], self.classes, penalty)
            logits.append(head(features[held]))
        return torch.cat(logits)

    def marks(self, logits: Tensor) -> Marks:
        """Mark the logits of the first images of `held`."""
        return np.asarray(logits.argmax(1).numpy() == self.held.labels[: len(logits)])

    def attempt(self, marks: Marks, recipe: str, arch: str, teacher: str | None = None) -> Attempt:
        accuracy = 100 * float(marks.mean())
        low, high = accuracy_interval(accuracy, self.held[: len(marks)].group_count)
        return Attempt(
            recipe=recipe,
            arch=arch,
            teacher=teacher,
            accuracy=accuracy,
            low=low,
            high=high,
            images=len(marks),
        )


def lead(one: Marks, other: Marks) -> float:
    """Return how far one contender is ahead on the same images, in standard errors."""
    wins = int((one & ~other).sum())
    losses = int((other & ~one).sum())
    return (wins - losses) / math.sqrt(max(wins + losses, 1))


def chosen(marks: Mapping[T, Marks], usual: T) -> T:
    """Return the most accurate contender, or the usual one if that is within a standard error."""
    best = max(marks, key=lambda each: marks[each].sum())
    return usual if usual in marks and lead(marks[best], marks[usual]) <= 1 else best
