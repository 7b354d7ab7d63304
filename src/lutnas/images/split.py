"""Which images are labelled, which validate, and which fill the unlabelled pool."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

    def without(self, digests: Sequence[int]) -> "Data":
        """Return the data without these images in its pool."""
        is_kept = ~np.isin(self.pool.digests, np.array(digests, np.int64))
        return Data(self.labelled, self.pool[is_kept], self.validation)

    @property
    def unlabelled(self) -> Images:
        return self.pool.without(self.labelled)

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
    copies: Indices | None = None,
    held: Sequence[int] = (),
) -> Data:
    """Split the images, holding out whole groups for validation.

    With `labels`, only that many images keep their label, and some of the others validate.

    A group with a negative number never validates. Of the images that share a number in `copies`,
    only one does. The images with the digests in `held` were held out before. They validate if they
    can, and otherwise come first in the pool, where a run takes those that it holds out.
    """
    copies = np.arange(len(images)) if copies is None else copies
    if validation is not None:
        validation = validation[validation.groups >= 0]
        is_apart = ~np.isin(images.groups, validation.groups)
        if lost := set(images.labels) - set(images.labels[is_apart]) - {UNLABELLED}:
            raise InputError(
                f"In {len(lost)} classes, every labelled image is also in the validation set, or "
                "is a near shot of one there. Give other validation images, or none."
            )
        images, copies = images[is_apart], copies[is_apart]
    groups = images.groups
    was_held = np.isin(images.digests, np.array(held, np.int64))
    known = np.flatnonzero(images.labels != UNLABELLED)
    known = known[rng.permutation(len(known))]
    places = _places_in_class(images.labels[known])
    classes = (places == 0).sum()
    if labels is not None and not classes <= labels <= len(known):
        raise InputError(
            f"--labels is {labels}, and there are {len(known)} labelled images in {classes} "
            f"classes. Give a number from {classes} to {len(known)}."
        )
    if labels is not None and labels < len(known):
        in_turns = np.argsort(places, kind="stable")
        kept = known[in_turns[:labels]]
        hidden = known[np.sort(in_turns[labels:])]
        can_validate = ~np.isin(groups[hidden], groups[kept]) & (groups[hidden] >= 0)
        hidden = _one_each(hidden[can_validate], copies)
        spare = hidden[: min(MOST_VALIDATION, math.ceil(len(hidden) / 5))]
    else:
        distinct = _one_each(known, copies)
        kept = known
        spare = distinct[_held_out(images.labels[distinct], groups[distinct], was_held[distinct])]
    if validation is None:
        images_left = np.flatnonzero(~np.isin(groups, groups[spare]))
        validation = images[spare]
        kept = np.intersect1d(kept, images_left)
    else:
        images_left = np.arange(len(images))
    shuffled = rng.permutation(images_left)
    if was_held.any():  # then come those that no earlier run has trained on
        shuffled = shuffled[np.lexsort((groups[shuffled] < 0, ~was_held[shuffled]))]
    pool = images[shuffled].without_labels()
    return Data(images[kept], pool, validation[rng.permutation(len(validation))])


def _held_out(labels: Indices, groups: Indices, was_held: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Choose the groups that were held out before, then the first that fit each class's share."""
    members: dict[int, Counter[int]] = defaultdict(Counter)
    for label, group in zip(labels.tolist(), groups.tolist(), strict=True):
        if group >= 0:
            members[group][label] += 1
    sizes = np.bincount(labels)
    share = min(_VALIDATION_SHARE, MOST_VALIDATION / max(len(labels), 1))
    wanted = np.floor(share * sizes + 0.5)
    taken = np.zeros_like(sizes)
    chosen = []

    def take_if_within(group: int, most: NDArray[Any]) -> None:
        if all(taken[label] + count <= most[label] for label, count in members[group].items()):
            for label, count in members.pop(group).items():
                taken[label] += count
            chosen.append(group)

    for group in members.keys() & set(groups[was_held].tolist()):
        take_if_within(group, sizes // 2)
    for group in [*members]:
        take_if_within(group, wanted)
    # A class whose groups are all larger than its share gives up its smallest, up to half of it.
    for group in sorted(members, key=lambda each: members[each].total()):
        if any(2 * taken[label] < wanted[label] for label in members[group]):
            take_if_within(group, sizes // 2)
    return np.isin(groups, chosen)


def _one_each(rows: Indices, copies: Indices) -> Indices:
    """Return the rows in their order, with only the first copy of each picture."""
    return rows[np.sort(np.unique(copies[rows], return_index=True)[1])]


def _places_in_class(labels: Indices) -> Indices:
    """Return, for each image, how many of its class come before it."""
    order = np.argsort(labels, kind="stable")
    places = np.empty_like(labels)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places
