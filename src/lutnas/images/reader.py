"""From the user's paths to images, with an account of what was read and what was skipped."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from lutnas.errors import InputError
from lutnas.images.catalogue import Catalogue, Purpose, Reading
from lutnas.images.collection import UNLABELLED, Images, Indices, Skipped, load
from lutnas.images.faults import stop_on_machine_fault
from lutnas.images.fingerprints import FINGERPRINT, Fingerprints, find_copies
from lutnas.images.layouts import read_catalogue
from lutnas.images.seen import Seen
from lutnas.progress import OnProgress, Progress

_MANY_ALTERED = 0.2
_SHOWN = 10
_CLASSES_SHOWN = 30
_CLASS_FOLDERS = (
    "Put each class's images in a folder named for the class, "
    "or add a CSV of file names and labels."
)


class TestSet(NamedTuple):
    """Validation images helped to choose the network. Unchecked ones may have been trained on."""

    images: Images
    kind: Literal["test", "validation", "unchecked"]


class _File(NamedTuple):
    data_set: Path
    name: str
    label: str | None


@dataclass
class ImageReader:
    """Reads data sets, and remembers each image's file and fingerprint.

    The first images of over 8 bits that it reads settle `reading.white_level` for all later ones.
    """

    resolution: int
    on_progress: OnProgress
    reading: Reading = field(default_factory=Reading)
    skips_new_classes: bool = False  # in a test set, in place of refusing them
    skipped: list[Skipped] = field(default_factory=list)
    # Both of these are keyed by the image's digest.
    _files: dict[int, list[_File]] = field(default_factory=dict)
    _fingerprints: dict[int, bytes] = field(default_factory=dict)

    def for_training(self, path: Path, catalogue: Catalogue) -> tuple[Images, list[str]]:
        """Return the images, and the classes that have any. The labels index those classes."""
        images = self._load(path, catalogue, catalogue.classes)
        present, counts = np.unique(images.labels[images.labels != UNLABELLED], return_counts=True)
        if len(present) < 2:
            raise InputError(f"{path} holds images of fewer than two classes. {_CLASS_FOLDERS}")
        classes = [catalogue.classes[index] for index in present]
        sizes = [f"{name} {count:,}" for name, count in zip(classes, counts, strict=True)]
        unlabelled = len(images) - counts.sum()
        summary = f"{len(classes):,} classes: {_few(sizes, _CLASSES_SHOWN)}"
        if unlabelled:
            summary += f"; and {unlabelled:,} images with no label"
        self._say(f"{path}: {catalogue.layout}. {summary}.")
        spellings: dict[str, str] = {}
        for name in classes:
            letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name
            first = spellings.setdefault(letters, name)
            if first != name and len(letters) > 2:
                self._say(f"{first!r} and {name!r} are two classes. If they are one, respell it.")
        labels = np.where(images.labels < 0, UNLABELLED, np.searchsorted(present, images.labels))
        return replace(images, labels=labels), classes

    def for_known_classes(self, path: Path, catalogue: Catalogue, classes: Sequence[str]) -> Images:
        """Return images for a model that has its classes. They are unlabelled if none is here."""
        strays = [name for name in catalogue.classes if name not in classes]
        if strays and strays == list(catalogue.classes):
            self._say(f"{path} names none of the model's classes, so its images have no labels.")
            items = [item._replace(label=None) for item in catalogue.items]
            catalogue = replace(catalogue, items=items)
        elif strays:
            raise InputError(
                f"{path} has the class {strays[0]!r}, which the model lacks. Rename or remove it. "
                f"The model's classes begin: {', '.join(classes[:_SHOWN])}."
            )
        return self._load(path, catalogue, classes)

    def unlabelled(self, path: Path) -> Images:
        catalogue = read_catalogue(path, "unlabelled")
        items = [item._replace(label=None) for item in catalogue.items]
        return self._load(path, replace(catalogue, items=items), classes=[])

    def for_testing(self, path: Path, classes: Sequence[str], purpose: Purpose = "test") -> Images:
        """Return the labelled images at `path`, with labels that index `classes`."""
        catalogue = read_catalogue(path, purpose, self.reading, classes)
        if catalogue.is_for_training:
            raise InputError(
                f"{path} has labels in only its training split, which would flatter the result. "
                "Add a labelled test split, or give the folder of classes itself."
            )
        others = sorted(set(catalogue.classes) - set(classes))
        images = self._load(path, catalogue, [*classes, *others])
        is_new = images.labels >= len(classes)
        # Where a class is missing, another name may be a misspelling of it.
        if self.skips_new_classes and is_new.any() and set(classes) <= set(catalogue.classes):
            names = _few(map(repr, others), _SHOWN)
            self._say(f"{path}: {is_new.sum():,} images are of new classes, and left out: {names}.")
            images = images[~is_new]
        last = images.labels.max()
        if last >= len(classes):
            raise InputError(
                f"{path} has the class {others[last - len(classes)]!r}, which was not trained. "
                f"Rename or remove it. The classes begin: {', '.join(classes[:_SHOWN])}."
            )
        if last == UNLABELLED:
            raise InputError(f"{path} holds no labelled images. {_CLASS_FOLDERS}")
        has_label = images.labels != UNLABELLED
        if not has_label.all():
            self._say(f"{path}: {(~has_label).sum():,} images have no label, and are left out.")
        return images[has_label]

    def fingerprints(self, images: Images) -> Fingerprints:
        joined = b"".join(self._fingerprints[digest] for digest in images.digests.tolist())
        return np.frombuffer(joined, FINGERPRINT)

    def files(self, images: Images) -> list[tuple[Path, str]]:
        """Return each image's data set, and its name there."""
        return [self._files[digest][0][:2] for digest in images.digests.tolist()]

    def names(self, images: Images, classes: Sequence[str]) -> list[str]:
        """Return each image's path. Exact copies are told apart by label and order."""
        taken = Counter[tuple[int, int]]()
        names = []
        for digest, label in zip(images.digests.tolist(), images.labels.tolist(), strict=True):
            wanted = None if label == UNLABELLED else classes[label]
            files = [each for each in self._files[digest] if each.label == wanted]
            file = files[taken[digest, label] % len(files)]
            taken[digest, label] += 1
            names.append(str(file.data_set / file.name.lstrip("/")))
        return names

    def copies(self, images: Images) -> Indices:
        """For each image, return the row of the first copy of its picture. Report the copies."""
        digests = images.digests.tolist()
        firsts = find_copies(self.fingerprints(images))
        later = np.flatnonzero(firsts != np.arange(len(firsts)))
        if len(later):
            pairs = (
                f"{self._name(digests[row], -1)!r} of {self._name(digests[firsts[row]], 0)!r}"
                for row in later
            )
            self._say(
                f"{len(later):,} of the images are copies of others: {_few(pairs, 3)}. "
                "No picture is both trained and validated on."
            )
            own, first = images.labels[later], images.labels[firsts[later]]
            are_labelled = (own >= 0) & (first >= 0)
            if clashes := int(np.sum(are_labelled & (own != first))):
                self._say(f"{clashes:,} of those copies are in another class. Check their labels.")
        return firsts

    def unseen(self, path: Path, classes: Sequence[str], seen: Seen | None) -> TestSet:
        """Read test images, without those that a network has seen.

        If only its validation images remain, return those.
        """
        images = self.for_testing(path, classes)
        prints = self.fingerprints(images)
        images = replace(images, groups=find_copies(prints))
        if seen is None:
            return TestSet(images, "unchecked")
        was_trained, was_validated = seen.find(prints)
        is_new = ~was_trained & ~was_validated
        overlap = f"{was_trained.sum():,} of the {len(images):,} images in {path} were trained on"
        if was_trained.all():
            raise InputError(
                f"All {len(images):,} images in {path} were trained on. Give some that were not."
            )
        # Where many are altered copies, the rest may be copies that were altered a little more.
        is_altered = ~is_new & ~seen.has_exactly(prints)
        may_hide_more = is_altered.mean() > _MANY_ALTERED or (
            was_trained.any() and not seen.is_complete
        )
        if may_hide_more and not was_validated.any():
            raise InputError(f"At least {overlap}, and the rest may have been. Give only new ones.")
        if may_hide_more or not is_new.any():
            self._say(f"{overlap}. Only the validation images among them count.")
            return TestSet(images[was_validated], "validation")
        if not is_new.all():
            validated = f" and {was_validated.sum():,} validated on" if was_validated.any() else ""
            self._say(f"{overlap}{validated}, and are left out.")
        return TestSet(images[is_new], "test")

    def _name(self, digest: int, place: int) -> str:
        return str(Path(*self._files[digest][place][:2]))

    def _load(self, path: Path, catalogue: Catalogue, classes: Sequence[str]) -> Images:
        for remark in catalogue.remarks:
            self._say(f"{path}: {remark}")
        items = catalogue.items
        white = self.reading.white_level
        with stop_on_machine_fault(path):
            loaded = load(items, classes, self.resolution, self.reading, self.on_progress)
        images = loaded.images
        skipped = loaded.skipped
        if not len(images):
            example = f" ({skipped[0].file}: {skipped[0].reason})" if skipped else ""
            raise InputError(f"{path} holds no readable image{example}. Check the path.")
        read = [items[row] for row in images.rows]
        lost = {item.label for item in items} - {item.label for item in read} - {None}
        if lost:
            name = next(item.name for item in items if item.label in lost)
            classes_lost = _few(sorted(map(repr, lost)), 5)
            raise InputError(
                f"In {path}, the class {classes_lost} has no readable image "
                f"({name}: {dict(skipped)[name]}). Restore or convert its images, or remove it."
            )
        if loaded.white_level != white:
            self.reading = replace(self.reading, white_level=loaded.white_level)
            self._say(
                f"{path} has images of over 8 bits. In all of them, {loaded.white_level} is white."
            )
        elif white and loaded.peak > white:
            self._say(
                f"{path} has values up to {loaded.peak:g}. Those over {white} are read as white."
            )
        for item, digest, fingerprint in zip(
            read, images.digests.tolist(), loaded.fingerprints, strict=True
        ):
            self._files.setdefault(digest, []).append(_File(path, item.name, item.label))
            self._fingerprints.setdefault(digest, fingerprint)
        self._account_for(path, [Skipped(str(path / file), reason) for file, reason in skipped])
        return images

    def _account_for(self, path: Path, skipped: list[Skipped]) -> None:
        for file, reason in skipped[:_SHOWN]:
            self._say(f"Skipped {file!r}: {reason}.")
        if len(skipped) > _SHOWN:
            reasons = Counter(each.reason for each in skipped).most_common()
            counted = _few((f"{count:,} as {reason}" for reason, count in reasons), _SHOWN)
            self._say(f"Skipped {len(skipped):,} files of {path} in all: {counted}.")
        self.skipped += skipped

    def _say(self, remark: str) -> None:
        self.on_progress(Progress(remark))


def _few(words: Iterable[str], most: int) -> str:
    """Join the first `most` words with commas, and say how many more there are."""
    words = list(words)
    text = ", ".join(words[:most])
    if len(words) > most:
        text += f" and {len(words) - most:,} more"
    return text
