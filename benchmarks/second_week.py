"""After a first build: telling strangers, honest probabilities, and carrying on with more photos.

The first build has all but an eleventh of the labelled photos, no table and no cached features.

Targets: keep 95% of the test photos; reject 95% of blank frames and of other sets' photos, and 60%
of unknown hand signs; and a second build in a third of the first one's time.
"""

import os
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import DATA, RESULTS, lutnas, print_table, step
from PIL import Image

BINS = 10
SETS = ("hands", "flowers", "scenes", "groceries")  # it builds on the first two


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


def built(name, folder, every):
    os.environ["LUTNAS_HOME"] = str(RESULTS / f"{name}-home")
    photos = RESULTS / f"{name}-photos"
    unpack(folder / "labelled.zip", photos / "labelled", every)
    words = [photos / "labelled", "--test", folder / "test.zip", "--out", RESULTS / name]
    words += ["--device", "cpu", "--latency", "1ms", "--runtime", "litert"]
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
    errors = [abs((sureness - is_right)[each].mean()) for each in bins]
    return {
        "Kept": 100 * np.mean([row["is_known"] for row in rows]),
        "Blank frames": f"{rejected(blank_frames()):.0f}",
        "Three other sets": ", ".join(f"{rejected(each / 'test.zip'):.0f}" for each in others),
        "Unknown signs": f"{rejected(hard):.0f}" if hard.exists() else "",
        "Calibration error": 100 * np.mean(errors),
    }


def measured(photos, build):
    name, folder = f"week-{photos}", DATA / photos
    others = [DATA / each for each in SETS if each != photos]
    found = step(f"{name}-{build}", partial(built, name, folder, every=build == "Second"))
    return {
        "Photos": photos.title(),
        "Build": build,
        "Seconds": round(found["seconds"]),
        "Accuracy": found["output"]["accuracy"],
        **step(f"{name}-{build}-judged", partial(judged, name, folder, others)),
    }


if __name__ == "__main__":
    print_table([measured(photos, build) for photos in SETS[:2] for build in ("First", "Second")])
