"""From the user's paths to images, with a list of what was skipped."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lutnas.errors import InputError
from lutnas.images.catalogue import Catalogue, Purpose
from lutnas.images.collection import UNLABELLED, Images, Skipped, load
from lutnas.images.layouts import read_catalogue
from lutnas.progress import OnProgress, Progress

_SHOWN = 10
_CLASS_FOLDERS = "Put each class's images in a folder named for the class."


@dataclass
class ImageReader:
    resolution: int
    on_progress: OnProgress
    skipped: list[Skipped] = field(default_factory=list)

    def for_training(self, path: Path, catalogue: Catalogue) -> tuple[Images, list[str]]:
        """Its classes are those with a readable image."""
        images = self._load(path, catalogue, catalogue.classes)
        present = np.unique(images.labels[images.labels != UNLABELLED])
        if len(present) < 2:
            raise InputError(f"{path} holds images of fewer than two classes. {_CLASS_FOLDERS}")
        labels = np.where(images.labels < 0, UNLABELLED, np.searchsorted(present, images.labels))
        return replace(images, labels=labels), [catalogue.classes[index] for index in present]

    def unlabelled(self, path: Path) -> Images:
        return self._load(path, read_catalogue(path, "unlabelled"), classes=[])

    def for_testing(self, path: Path, classes: Sequence[str], purpose: Purpose = "test") -> Images:
        """Its labelled images, numbered as in `classes`."""
        catalogue = read_catalogue(path, purpose)
        if catalogue.is_for_training:
            raise InputError(
                f"{path} has only its training split, which would flatter the result. Add the "
                "test split, or give the folder of classes itself."
            )
        others = sorted(set(catalogue.classes) - set(classes))
        images = self._load(path, catalogue, [*classes, *others])
        if (last := images.labels.max()) >= len(classes):
            raise InputError(
                f"{path} has the class {others[last - len(classes)]!r}, which was not trained. "
                f"Rename or remove it. The classes begin: {', '.join(classes[:_SHOWN])}."
            )
        if last == UNLABELLED:
            raise InputError(f"{path} holds no labelled images. {_CLASS_FOLDERS}")
        return images[images.labels != UNLABELLED]

    def _load(self, path: Path, catalogue: Catalogue, classes: Sequence[str]) -> Images:
        if catalogue.remark:
            self.on_progress(Progress(f"{path}: {catalogue.remark}"))
        images, skipped = load(catalogue.items, classes, self.resolution, self.on_progress)
        if not len(images):
            example = f" ({skipped[0].file}: {skipped[0].reason})" if skipped else ""
            raise InputError(f"{path} holds no readable image{example}. Check the path.")
        skipped = [Skipped(str(path / file), reason) for file, reason in skipped]
        for file, reason in skipped[:_SHOWN]:
            self.on_progress(Progress(f"Skipped {file!r}: {reason}."))
        if len(skipped) > _SHOWN:
            self.on_progress(Progress(f"Skipped {len(skipped) - _SHOWN} more files in {path}."))
        self.skipped += skipped
        return images
