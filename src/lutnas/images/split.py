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

    @property
    def fingerprint(self) -> str:
        parts = (self.labelled, self.pool, self.validation)
        joined = np.concatenate([column for p in parts for column in (p.digests, p.labels)])
        return hashlib.sha256(joined.astype("<i8").tobytes()).hexdigest()[:16]


def split(
    images: Images, labels: int | None, validation: Images | None, rng: np.random.Generator
) -> Data:
    """With `labels`, only so many keep theirs, and the hidden ones supply the validation."""
    if validation is not None:
        images = images[~np.isin(images.digests, validation.digests)]
        if (images.labels == UNLABELLED).all():
            raise InputError("Every labelled image is also in the validation set. Give others.")
    known = np.flatnonzero(images.labels != UNLABELLED)
    known = known[rng.permutation(len(known))]
    places, sizes = _places_in_class(images.labels[known])
    if labels is not None and not (classes := (places == 0).sum()) <= labels <= len(known):
        raise InputError(
            f"--labels is {labels}, and there are {len(known)} labelled images in {classes} "
            f"classes. Give a number from {classes} to {len(known)}."
        )
    if labels is not None and labels < len(known):
        in_turns = np.argsort(places, kind="stable")
        kept, hidden = known[in_turns[:labels]], known[np.sort(in_turns[labels:])]
        spare = hidden[: min(MOST_VALIDATION, -(-len(hidden) // 5))]
    else:
        share = min(_VALIDATION_SHARE, MOST_VALIDATION / len(known))
        kept, spare = known, known[places < np.floor(share * sizes + 0.5)]
    if validation is None:
        validation, kept = images[spare], np.setdiff1d(kept, spare)
        images_left = np.setdiff1d(np.arange(len(images)), spare)
    else:
        images_left = np.arange(len(images))
    pool = images[rng.permutation(images_left)].without_labels()
    return Data(images[kept], pool, validation[rng.permutation(len(validation))])


def _places_in_class(labels: Indices) -> tuple[Indices, Indices]:
    """For each image, how many of its class come before it, and how many there are."""
    order = np.argsort(labels, kind="stable")
    places = np.empty_like(labels)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places, np.bincount(labels)[labels]
