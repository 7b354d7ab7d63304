"""The images that a winner's files are calibrated, compared and tested on."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lutnas._util import home
from lutnas.errors import InputError, LutnasError
from lutnas.images.collection import Images
from lutnas.images.fingerprints import connected, first_rows
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader, TestSet
from lutnas.images.seen import Seen
from lutnas.lut_data.searches import read_searches
from lutnas.lut_data.store import Store
from lutnas.nas.runs.run import Run
from lutnas.progress import ignore
from lutnas.winner.folder import WinnerFolder
from lutnas.winner.network import WEIGHTS_FILE

if TYPE_CHECKING:
    from lutnas.nas.runs.trained import Trained

NO_IMAGES = Images.of(np.empty((0, 1, 1, 3), np.uint8))
_NO_TEST = TestSet(NO_IMAGES, "test")
_MOST_SPARED = 96


@dataclass(frozen=True)
class Evidence:
    """The images to calibrate, compare and test on.

    `held` images were not trained on, and need no labels. The winner's folder stores `seen`.
    """

    calibration: Images = NO_IMAGES
    held: Sequence[Images] = ()
    test: TestSet = _NO_TEST
    seen: Seen | None = None
    strangers: Images = NO_IMAGES  # the user's examples of none of the classes

    @classmethod
    def of_run(cls, trained: "Trained") -> "Evidence":
        """Return the images that a run keeps."""
        held_out = trained.cached.held_out
        held = [held_out] if len(held_out) else []
        validation = TestSet(trained.validation, "validation")
        return cls(trained.calibration, held, validation, trained.seen)

    def with_data(
        self, path: Path, reader: ImageReader, classes: Sequence[str], is_reduced: bool
    ) -> "Evidence":
        """Test on the images at `path`. Reduced precision may need some to calibrate on."""
        needs_images = is_reduced and not len(self.calibration)
        if needs_images and not _has_classes(path, reader, classes):
            return self._with_unlabelled(reader.unlabelled(path), reader)
        test = read_test_set(path, reader, classes, self.seen)
        held = [*self.held, self.test.images]
        if not needs_images:
            return replace(self, held=held, test=test)
        spared, others = _spare(test.images)
        return Evidence(spared, held, TestSet(others, test.kind), self._also_seen(spared, reader))

    def with_strangers(self, path: Path, reader: ImageReader) -> "Evidence":
        strangers = reader.unlabelled(path).shuffled()
        return replace(self, strangers=strangers, seen=self._also_seen(strangers, reader))

    def _with_unlabelled(self, images: Images, reader: ImageReader) -> "Evidence":
        was_trained, _ = (self.seen or Seen.of_nothing()).find(reader.fingerprints(images))
        spared, others = _spare(images[~was_trained])
        calibration = spared + images[was_trained]
        return Evidence(calibration, [others], self.test, self._also_seen(spared, reader))

    def _also_seen(self, images: Images, reader: ImageReader) -> Seen | None:
        trained = replace(Seen.of_nothing(), trained=reader.fingerprints(images))
        return self.seen + trained if self.seen else None


def remember_run(run: Run) -> None:
    """Note where a run is, so that its winners can find its images later."""
    with suppress(LutnasError):
        home.remember(f"run {run.digest}", str(run.folder.resolve()))


def run_evidence(winner: WinnerFolder, store: Store, given: Path | None = None) -> Evidence | None:
    """Return the images of a winner's run, if its folder is given or can be found."""
    from lutnas.nas.runs.trained import Trained

    run = Run.read(given) if given else _find_run(winner, store)
    if not run:
        return None
    if run.digest != winner.network.source:
        raise InputError(f"The winner is not from {given}. Give its own run, or images as --data.")
    return Evidence.of_run(Trained.read(run))


def seen_by(winner: WinnerFolder, store: Store, given: Path | None = None) -> Seen | None:
    """Return a winner's record of images, or else that of its run."""
    if winner.seen:
        return winner.seen
    evidence = run_evidence(winner, store, given)
    return evidence.seen if evidence else None


def _find_run(winner: WinnerFolder, store: Store) -> Run | None:
    """Return the run that a winner was searched from on this computer, if it is still there."""
    if not (winner.path / WEIGHTS_FILE).is_file():
        return None
    source = winner.network.source
    remembered = home.recall(f"run {source}")
    folders = [Path(remembered)] if remembered else []
    folders += [store.folder / each.run for each in read_searches(store)[0] if each.run]
    for folder in dict.fromkeys(folders):
        with suppress(LutnasError):
            run = Run.read(folder)
            if run.digest == source:
                return run
    return None


def read_test_set(
    path: Path, reader: ImageReader, classes: Sequence[str], seen: Seen | None
) -> TestSet:
    """Read the images that a network has not seen, with their near shots in groups."""
    from lutnas.nas.frozen.features import FrozenFeatures
    from lutnas.nas.frozen.near_groups import near_pairs

    images, kind = reader.unseen(path, classes, seen)
    copies = np.c_[np.arange(len(images)), first_rows(images.groups)]
    near = near_pairs(images, FrozenFeatures(None), ignore)
    return TestSet(replace(images, groups=connected(np.r_[copies, near], len(images))), kind)


def _has_classes(path: Path, reader: ImageReader, classes: Sequence[str]) -> bool:
    """Return whether most of the classes at `path` are among the network's."""
    found = read_catalogue(path, "test", reader.reading, classes).classes
    return 2 * len(set(found) & set(classes)) > len(found)


def _spare(images: Images) -> tuple[Images, Images]:
    """Return a random third, or fewer of many, and the rest in their order."""
    count = min(math.ceil(len(images) / 3), _MOST_SPARED)
    is_spared = np.random.default_rng(0).permutation(len(images)) < count
    return images[is_spared], images[~np.isin(images.groups, images.groups[is_spared])]
