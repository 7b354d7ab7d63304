"""Make the further sets of photos that the benchmarks use, from their publishers' files.

    python benchmarks/photo_sets.py cells elpv_dataset-*.whl FOLDER
    python benchmarks/photo_sets.py scenes SOURCE FOLDER
    python benchmarks/photo_sets.py groceries SOURCE FOLDER

cells: electroluminescence images of solar cells, from `pip download --no-deps elpv-dataset`.
Buerhop-Lutz, Deitsch and others collected and labelled them at ZAE Bayern (CC BY-NC-SA 4.0).
A class is the cell's type, and whether they gave it a defect probability over a half.

scenes: Intel's six kinds of scene, which Analytics Vidhya published. SOURCE holds `seg_train`.

groceries: the 43 coarse classes of Klasson, Zhang and Kjellström's Grocery Store Dataset (MIT).
SOURCE holds `classes.csv`.
"""

import csv
import io
import sys
import zipfile
from collections import Counter
from pathlib import Path
from random import Random

from PIL import Image

MOST_UNLABELLED = 2400
MOST_TESTED = 1000


def shuffled(rows):
    rows = list(rows)
    Random(0).shuffle(rows)
    return rows


def first_of_each_class(rows, count):
    """Return so many rows of each label, and the rest."""
    seen = Counter()
    first, rest = [], []
    for label, file in rows:
        seen[label] += 1
        (first if seen[label] <= count else rest).append((label, file))
    return first, rest


def cells(wheel):
    data = zipfile.Path(wheel, "elpv_dataset/data/")
    rows = []
    for line in (data / "labels.csv").read_text().splitlines():
        file, defect, kind = line.split()
        rows.append((f"{kind}-{'defective' if float(defect) > 0.5 else 'sound'}", data / file))
    rows = shuffled(rows)
    return rows[:250], rows[250:550], rows[550:950], rows[950:]


def scenes(source):
    def listed(split):
        return shuffled((file.parent.name, file) for file in sorted(source.glob(f"{split}/*/*")))

    labelled, rest = first_of_each_class(listed("seg_train"), 40)
    return labelled, rest[:300], listed("seg_test"), rest[300:]


def groceries(source):
    _, *classes = csv.reader((source / "classes.csv").read_text().splitlines())
    names = {number: name for _, _, name, number, *_ in classes}

    def listed(split):
        rows = csv.reader((source / f"{split}.txt").read_text().splitlines(), skipinitialspace=True)
        return shuffled((names[number], source / file) for file, _, number in rows)

    labelled, rest = first_of_each_class(listed("train"), 10)
    return labelled, listed("val"), listed("test"), rest


def write(rows, path, as_small_png):
    with zipfile.ZipFile(path, "w") as archive:
        for label, file in rows:
            with archive.open(f"{label}/{file.name}", "w") as target:
                if as_small_png:
                    image = Image.open(io.BytesIO(file.read_bytes()))
                    image.resize((192, 192), Image.Resampling.LANCZOS).save(target, "PNG")
                else:
                    target.write(file.read_bytes())


if __name__ == "__main__":
    name, source, folder = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    read = {"cells": cells, "scenes": scenes, "groceries": groceries}[name]
    labelled, validation, test, unlabelled = read(source)
    splits = {
        "labelled": labelled,
        "validation": validation,
        "test": test[:MOST_TESTED],
        "unlabelled": unlabelled[:MOST_UNLABELLED],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        write(rows, folder / f"{split}.zip", as_small_png=name == "cells")
