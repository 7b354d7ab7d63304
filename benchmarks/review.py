"""`lutnas review`: how many planted errors it finds, and whether its choice of photos beats chance.

The new labels are judged by linear heads: on the teacher, and on a donor that it never used.

Targets: 80% of the planted errors, and a lead over random photos.
"""

import zipfile
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from harness import DATA, in_parallel, print_table

import lutnas
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.nas.frozen.labelling import class_chances
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.pretrained.stock import STOCK, TEACHER
from lutnas.pipeline.train.request import typical_side
from lutnas.progress import ignore

SETS = ("flowers", "hands")
SEEDS = (10, 11, 12, 13, 14)  # the method was chosen with others
PLANTED_SHARE = 0.06
NEW_LABELS = 50
RANDOM_DRAWS = 5
MOST_UNLABELLED = 1000
JUDGES = {"teacher": TEACHER, "donor": STOCK["mobilenetv3_small"].source}


def unpacked(archive, folder):
    zipfile.ZipFile(archive).extractall(folder)
    return sorted(path for path in folder.glob("*/*") if path.is_file())


def planted_found(folder, seed):
    """Return the percent of planted errors among twice as many suspects, and the list's length."""
    rng = np.random.default_rng(seed)
    with TemporaryDirectory() as name:
        root = Path(name, "photos")
        files = unpacked(folder / "labelled.zip", root)
        planted = set()
        for file in rng.permutation(files)[: round(PLANTED_SHARE * len(files))]:
            other = rng.choice([each for each in sorted(root.iterdir()) if each != file.parent])
            planted.add(str(file.rename(other / f"planted-{file.name}")))
        suspects = lutnas.review(root, out=Path(name, "review.html")).suspects
    found = planted & {each.file for each in suspects[: 2 * len(planted)]}
    return {
        "found %": 100 * len(found) / len(planted),
        "planted": len(planted),
        "listed": len(suspects),
    }


def gains(folder, seed):
    """Return test accuracies from half of the labels, with none, random and chosen ones added."""
    rng = np.random.default_rng(seed)
    with TemporaryDirectory() as name:
        photos, rest = Path(name, "photos"), Path(name, "rest")
        files = unpacked(folder / "labelled.zip", photos)
        for file in rng.permutation(files)[: len(files) // 2]:
            file.unlink()
        files = unpacked(folder / "unlabelled.zip", rest)
        for file in np.random.default_rng(0).permutation(files)[MOST_UNLABELLED:]:
            file.unlink()
        review = lutnas.review(photos, unlabelled=rest, count=NEW_LABELS, out=Path(name, "r.html"))
        catalogue = read_catalogue(photos, "train")
        reader = ImageReader(min(round(typical_side(catalogue)), 224), ignore)
        labelled, classes = reader.for_training(photos, catalogue)
        others = reader.for_testing(rest, classes)
    test = reader.for_testing(folder / "test.zip", classes)
    is_chosen = np.isin(reader.names(others, classes), [each.file for each in review.to_label])
    additions = {
        "none": [others[:0]],
        "random": [others[rng.permutation(len(others))[:NEW_LABELS]] for _ in range(RANDOM_DRAWS)],
        "chosen": [others[is_chosen]],
    }
    figures = {}
    for judge, source in JUDGES.items():
        backbone = Backbone(source, torch.device("cpu"))
        for kind, draws in additions.items():
            accuracies = [accuracy(backbone, labelled + each, test, len(classes)) for each in draws]
            figures[f"{judge}, {kind}"] = mean(accuracies)
    return figures


def accuracy(backbone, labelled, test, classes):
    known, unknown = (backbone.features(each, ignore) for each in (labelled, test))
    guesses = class_chances(known, torch.as_tensor(labelled.labels), classes, unknown).argmax(1)
    return 100 * float(np.mean(guesses.numpy() == test.labels))


def over_seeds(folder):
    rows = [planted_found(folder, seed) | gains(folder, seed) for seed in SEEDS]
    return {key: float(mean(row[key] for row in rows)) for key in rows[0]}


def row_of(photos, found):
    def by_judges(kind):
        return "; ".join(f"{found[f'{judge}, {kind}']:.1f}" for judge in JUDGES)

    return {
        "Photos": photos.title(),
        "Planted errors found": f"{found['found %']:.0f}% of {found['planted']:.0f}",
        "Suspects listed": round(found["listed"]),
        "Half of the labels": by_judges("none"),
        "With 50 at random": by_judges("random"),
        "With the 50 chosen": by_judges("chosen"),
    }


if __name__ == "__main__":
    by_set = in_parallel({f"review-{each}": partial(over_seeds, DATA / each) for each in SETS})
    print_table([row_of(*pair) for pair in zip(SETS, by_set, strict=True)])
