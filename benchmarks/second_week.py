"""After a first build: telling strangers, honest probabilities, and carrying on with more photos.

    python benchmarks/second_week.py FOLDER... [--latency 1ms] [--runtime litert] [--unlabelled]

Each FOLDER holds labelled.zip, unlabelled.zip and test.zip, and perhaps strangers.zip. The first
build has all but an eleventh of the photos, and starts with no table and no cached features. The
other FOLDERs' test photos are its strangers from another set. Run it on an idle machine.
"""

import os
import zipfile
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
from harness import RESULTS, lutnas, print_table, step
from PIL import Image

BINS = 10


def unpack(archive, folder, every):
    """Unpack every photo, or all but each eleventh."""
    with zipfile.ZipFile(archive) as photos:
        names = sorted(name for name in photos.namelist() if not name.endswith("/"))
        photos.extractall(folder, [n for place, n in enumerate(names) if every or place % 11])


def blank_frames():
    """A covered lens, a wall, the sky: one colour, with a gradient and a sensor's noise."""
    folder = RESULTS / "blank-frames"
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    slope = np.linspace(-1, 1, 240)[:, None, None]
    for number, level in enumerate(np.linspace(0, 255, 100)):
        colour = level + number % 2 * rng.normal(0, 30, 3)
        pixels = colour + rng.uniform(0, 15) * slope + rng.normal(0, number % 5, (240, 320, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg")
    return folder


def built(name, folder, given, every):
    os.environ["LUTNAS_HOME"] = str(RESULTS / f"{name}-home")
    photos = RESULTS / f"{name}-photos"
    unpack(folder / "labelled.zip", photos / "labelled", every)
    words = [photos / "labelled", "--test", folder / "test.zip", "--out", RESULTS / name]
    if given.unlabelled:
        unpack(folder / "unlabelled.zip", photos / "unlabelled", every)
        words += ["--unlabelled", photos / "unlabelled"]
    words += ["--device", "cpu", "--latency", given.latency, "--runtime", given.runtime]
    return lutnas(f"{name}-tables", "build", *words)


def judged(name, folder, others):
    def classified(path):
        return lutnas(f"{name}-tables", "classify", RESULTS / name, path)["output"]

    def rejected(path):
        return 100 * np.mean([not row["is_known"] for row in classified(path)])

    rows = classified(folder / "test.zip")
    is_right = np.array([Path(row["file"]).parent.name == row["label"] for row in rows])
    sureness = np.array([row["probability"] for row in rows])
    bins = np.array_split(np.argsort(sureness), BINS)
    hard = folder / "strangers.zip"
    return {
        "known": 100 * np.mean([row["is_known"] for row in rows]),
        "blank": rejected(blank_frames()),
        "other sets": ", ".join(f"{rejected(each / 'test.zip'):.0f}" for each in others),
        "strangers.zip": rejected(hard) if hard.exists() else "",
        "calibration error": 100 * np.mean([abs((sureness - is_right)[b].mean()) for b in bins]),
    }


def measured(folder, given):
    name = f"week-{folder.name}-{given.latency}-{given.runtime}"
    others = [each for each in given.folders if each != folder]
    first = step(f"{name}-first", partial(built, name, folder, given, every=False))
    of_first = step(f"{name}-first-judged", partial(judged, name, folder, others))
    second = step(f"{name}-second", partial(built, name, folder, given, every=True))
    of_second = step(f"{name}-second-judged", partial(judged, name, folder, others))
    return [
        {
            "photos": folder.name,
            "build": build,
            "winner": "/".join(found["output"]["arch"].split("/")[1:3]),
            "seconds": found["seconds"],
            "accuracy": found["output"]["accuracy"],
            **figures,
        }
        for build, found, figures in [("first", first, of_first), ("second", second, of_second)]
    ]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", help="The names of the folders to build on.")
    parser.add_argument("--latency", default="1ms")
    parser.add_argument("--runtime", default="litert")
    parser.add_argument("--unlabelled", action="store_true")
    given = parser.parse_args()
    chosen = [each for each in given.folders if each.name in (given.only or [each.name])]
    print_table([row for folder in chosen for row in measured(folder, given)])
