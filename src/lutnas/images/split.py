"""Which images are labelled, which validate, and which fill the unlabelled pool."""

import hashlib
from dataclasses import dataclass

import numpy as np

from lutnas.errors import InputError
from lutnas.images.collection import UNLABELLED, Images, Indices

MOST_VALIDATION = 1000
_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Data:
    """The pool includes the labelled images, as in the paper, and never the validation ones.

    Those two are in random order, so the first few of either are a fair sample.
    """

    labelled: Images
    pool: Images
    validation: Images

    def __str__(self) -> str:
        return (
            f"Split into {len(self.labelled):,} labelled images, "
            f"{len(self.pool) - len(self.labelled):,} unlabelled and "
            f"{len(self.validation):,} for validation."
        )

    @property
    def fingerprint(self) -> str:
        parts = (self.labelled, self.pool, self.validation)
        joined = np.concatenate([column for p in parts for column in (p.digests, p.labels)])
        return hashlib.sha256(joined.astype("<i8").tobytes()).hexdigest()[:16]


def split(
    images: Images,
    labels: int | None,
    validation: Images | None,
    rng: np.random.Generator,
    pictures: Indices | None = None,
) -> Data:
    """With `labels`, only so many keep theirs, and the hidden ones supply the validation.

    Copies share a number in `pictures`, which covers the images and then any validation ones. No
    copy of a validation image is trained on.
    """
    if pictures is None:
        pictures = np.r_[np.arange(len(images)), -np.ones(len(validation or ()), np.int64)]
    pictures, validating = np.split(pictures, [len(images)])
    if validation is not None:
        is_apart = ~np.isin(images.digests, validation.digests) & ~np.isin(pictures, validating)
        images, pictures = images[is_apart], pictures[is_apart]
        if (images.labels == UNLABELLED).all():
            raise InputError("Every labelled image is also in the validation set. Give others.")
    known = np.flatnonzero(images.labels != UNLABELLED)
    known = known[rng.permutation(len(known))]
    places, _ = _places_in_class(images.labels[known])
    if labels is not None and not (classes := (places == 0).sum()) <= labels <= len(known):
        raise InputError(
            f"--labels is {labels}, and there are {len(known)} labelled images in {classes} "
            f"classes. Give a number from {classes} to {len(known)}."
        )
    if labels is not None and labels < len(known):
        in_turns = np.argsort(places, kind="stable")
        kept, hidden = known[in_turns[:labels]], known[np.sort(in_turns[labels:])]
        hidden = _one_each(hidden[~np.isin(pictures[hidden], pictures[kept])], pictures)
        spare = hidden[: min(MOST_VALIDATION, -(-len(hidden) // 5))]
    else:
        distinct = _one_each(known, pictures)
        places, sizes = _places_in_class(images.labels[distinct])
        share = min(_VALIDATION_SHARE, MOST_VALIDATION / len(distinct))
        kept, spare = known, distinct[places < np.floor(share * sizes + 0.5)]
    if validation is None:
        images_left = np.flatnonzero(~np.isin(pictures, pictures[spare]))
        validation, kept = images[spare], np.intersect1d(kept, images_left)
    else:
        images_left = np.arange(len(images))
    pool = images[rng.permutation(images_left)].without_labels()
    return Data(images[kept], pool, validation[rng.permutation(len(validation))])


def _one_each(rows: Indices, pictures: Indices) -> Indices:
    return rows[np.sort(np.unique(pictures[rows], return_index=True)[1])]


def _places_in_class(labels: Indices) -> tuple[Indices, Indices]:
    """For each image, how many of its class come before it, and how many there are."""
    order = np.argsort(labels, kind="stable")
    places = np.empty_like(labels)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places, np.bincount(labels)[labels]
