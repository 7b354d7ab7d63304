"""From one set of the user's files to a split, for a run or for a fleet's site."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lutnas.images.catalogue import FITS, Catalogue, Fit, Purpose, Reading
from lutnas.images.collection import Images, Indices, load
from lutnas.images.decode import image_size
from lutnas.images.fingerprints import connected
from lutnas.images.named_groups import pairs_by_column, pairs_by_pattern
from lutnas.images.reader import ImageReader
from lutnas.images.seen import Seen
from lutnas.images.split import Data, split
from lutnas.nas.frozen.features import SIDE, FrozenFeatures
from lutnas.nas.frozen.near_groups import near_pairs
from lutnas.nas.frozen.view_choice import best_fit, may_flip
from lutnas.nas.pretrained.own_model import OwnModel
from lutnas.nas.training.processes import ProcessGroup, together
from lutnas.pipeline.train.choices import Begun, Choices, copies_as_first_found
from lutnas.progress import OnProgress, Progress, ignore

T = TypeVar("T")

_FIT_IMAGES = 300
_NEARLY_SQUARE = 1.1
_FITTED = {"pad": "padded", "stretch": "stretched"}


class Intake:
    """Reads one data set into `images` when it is created, and splits it on request.

    `given` has the user's options. The features of `donor` help to compare images.
    """

    def __init__(
        self,
        path: Path,
        catalogue: Catalogue,
        resolution: int,
        given: Mapping[str, Any],
        donor: str | None,
        begun: Begun | None,
        processes: ProcessGroup,
        on_progress: OnProgress,
    ) -> None:
        self._sets: dict[Purpose, Path] = {"train": path}
        self._given = given
        self._donor = donor
        self._begun = begun
        self._processes = processes
        self._on_progress = on_progress
        fit = begun.choices.fit if begun else given.get("fit")
        fit = fit or self._by_leader(lambda: self._best_fit(catalogue, min(resolution, SIDE)))
        reading = Reading(given.get("layout"), given.get("label_column"), fit=fit)
        self.reader = ImageReader(resolution, on_progress, reading)
        self._original = OwnModel.read(given["original"]) if "original" in given else None
        if self._original:
            self.classes = list(self._original.notes.labels or ())
            self.images = self.reader.for_known_classes(path, catalogue, self.classes)
        else:
            self.images, self.classes = self.reader.for_training(path, catalogue)
        self._held_out: Images | None = None

    def add_unlabelled(self, path: Path) -> None:
        others = self.reader.unlabelled(path)
        self.images += others.without(self.images)

    def hold_out(self, path: Path, classes: list[str], purpose: Purpose) -> None:
        self._sets[purpose] = path
        self._held_out = self.reader.for_testing(path, classes, purpose)

    def split(
        self, labels: int | None, seed: int, earlier: Seen | None, held: Sequence[int] = ()
    ) -> tuple[Data, Choices]:
        """Split the images, so that they stay on the side where an earlier run had them.

        `held` has the digests of the unlabelled images that it held out.
        """
        every = self.images + self._held_out if self._held_out else self.images
        copies = self.reader.copies(every)
        if self._begun:
            return self._split_again(self._begun, labels, seed, every, copies)
        groups = self._by_leader(lambda: self._groups(every, copies, earlier))
        kept_out = self._by_leader(lambda: (*self._validated(earlier), *held))
        # A process that read other images will be told so by the split's fingerprint.
        groups_here = groups if len(groups) == len(every) else copies
        data = self._split(labels, seed, copies, groups_here, kept_out)
        flip = self._given.get("flip")
        if flip is None:
            flip = self._by_leader(lambda: self._may_flip(data))
        return data, Choices(self.reader.reading.fit, bool(flip), groups, held=kept_out)

    def grouped(self) -> Images:
        """Return the images, with copies and near shots in groups."""
        groups = self._groups(self.images, self.reader.copies(self.images), earlier=None)
        return replace(self.images, groups=groups)

    def examples(self, data: Data) -> Images:
        """Return the images to choose flips and crops by. The user's model may label some."""
        others = data.unlabelled[: max(_FIT_IMAGES - len(data.labelled), 0)]
        if not (self._original and len(others)):
            return data.labelled
        return data.labelled + replace(
            others, labels=self._original.logits(others.pixels()).argmax(1)
        )

    def seen(self, data: Data) -> Seen:
        return Seen(self.reader.fingerprints(data.pool), self.reader.fingerprints(data.validation))

    def _split(
        self, labels: int | None, seed: int, copies: Indices, groups: Indices, held: Sequence[int]
    ) -> Data:
        count = len(self.images)
        images = replace(self.images, groups=groups[:count])
        held_out = self._held_out and replace(self._held_out, groups=groups[count:])
        return split(images, labels, held_out, np.random.default_rng(seed), copies[:count], held)

    def _validated(self, seen: Seen | None) -> tuple[int, ...]:
        """Return the digests of the images that `seen` records as validated on."""
        if not seen:
            return ()
        _, was_validated = seen.find(self.reader.fingerprints(self.images))
        return tuple(self.images.digests[was_validated].tolist())

    def _split_again(
        self, begun: Begun, labels: int | None, seed: int, every: Images, copies: Indices
    ) -> tuple[Data, Choices]:
        """Repeat the split of a begun run.

        A run with no stored groups kept copies together, or did not look for them.
        """
        groups = begun.choices.groups
        if groups is None or len(groups) != len(every):
            groups = copies = copies_as_first_found(every)
        data = self._split(labels, seed, copies, groups, begun.choices.held)
        if data.fingerprint != begun.fingerprint:
            groups = np.arange(len(every))
            data = self._split(labels, seed, groups, groups, held=())
        return data, replace(begun.choices, groups=groups)

    def _groups(self, images: Images, copies: Indices, earlier: Seen | None) -> Indices:
        """Number each image's group. The number is negative if the group cannot validate."""
        files = self.reader.files(images)
        pairs = [np.empty((0, 2), np.int64)]
        if pattern := self._given.get("group_pattern"):
            pairs.append(pairs_by_pattern(files, pattern))
        if column := self._given.get("group_column"):
            pairs.append(pairs_by_column(files, column, self._sets))
        is_named = np.isin(np.arange(len(images)), np.concatenate(pairs))
        if not is_named.all():
            near = near_pairs(images, self._features, self._on_progress)
            pairs.append(near[~is_named[near].all(axis=1)])
        pairs.append(np.c_[np.arange(len(copies)), copies])
        groups = connected(np.concatenate(pairs), len(images))
        count = len(np.unique(groups))
        if count < 0.9 * len(np.unique(copies)):
            kind = "that you named" if pattern or column else "of near shots"
            self._say(f"The images form {count:,} groups {kind}. Only whole groups are held out.")
        if earlier is None:
            return groups
        was_trained, was_validated = earlier.find(self.reader.fingerprints(images))
        if not was_trained.any():
            return groups
        self._say(f"{was_trained.sum():,} images were trained on before, so they do not validate.")
        if not earlier.is_complete:  # any image that did not validate may have been trained on
            was_trained = ~was_validated
        return np.where(np.isin(groups, groups[was_trained]), -1 - groups, groups)

    def _best_fit(self, catalogue: Catalogue, side: int) -> Fit:
        labelled = [item for item in catalogue.items if item.label]
        rows = np.random.default_rng(0).permutation(len(labelled))[:_FIT_IMAGES]
        items = [labelled[row] for row in rows]
        if all(max(size) <= _NEARLY_SQUARE * min(size) for size in map(image_size, items) if size):
            return "crop"
        versions = {
            fit: load(items, catalogue.classes, side, Reading(fit=fit), ignore).images
            for fit in FITS
        }
        if not len(versions["crop"]):
            return "crop"
        fit = best_fit(versions, self._features)
        if fit != "crop":
            self._say(
                f"A central crop would lose what tells the classes, so images are {_FITTED[fit]}."
            )
        return fit

    def _may_flip(self, data: Data) -> bool:
        flip = may_flip(self.examples(data), self._features)
        if not flip:
            self._say("Left and right help to tell the classes, so no image is mirrored.")
        return flip

    @cached_property
    def _features(self) -> FrozenFeatures:
        return FrozenFeatures(self._donor, self._processes.device)

    def _by_leader(self, decide: Callable[[], T]) -> T:
        """Decide once, so that every process has the same answer."""
        with together(self._processes):
            answers = [decide()] if self._processes.leads else []
        return self._processes.from_leader(answers)[0]

    def _say(self, remark: str) -> None:
        self._on_progress(Progress(remark))
