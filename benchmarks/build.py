"""`lutnas build` against a stock network that is fine-tuned on the same labels.

    python benchmarks/build.py FOLDER... [--rows NAME...] [--seeds N...] [--recipes NAME...]

Each FOLDER holds labelled.zip, unlabelled.zip and test.zip. A row's first seed starts with no table
and no cached features, so its time is that of a first run, apart from downloads. The stock network
has one seed. Run it on an idle machine.

With --recipes, each of those is run in place of the build's own choice, for its usual steps. They
reuse the row's tables and budget and time nothing, so the row must have been run before.
"""

import os
import subprocess
import sys
from argparse import ArgumentParser
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import RESULTS, lutnas, print_table, step

from lutnas.images.reader import ImageReader
from lutnas.nas.pretrained.own_model import OwnModel
from lutnas.nas.recipes import RECIPES
from lutnas.progress import ignore
from lutnas.winner.folder import WinnerFolder
from lutnas.winner.own_file import own_logits

SMALL = ("mobilenetv3_small_100.lamb_in1k", 128)
LARGE = ("mobilenetv3_large_100.ra_in1k", 224)


class Row(NamedTuple):
    stock: tuple[str, int]
    latency: str | None  # None stands for the stock network's own, with no margin
    has_unlabelled: bool = False
    options: tuple[str, ...] = ()


ROWS = {
    "20ms": Row(LARGE, "20ms"),
    "20ms-unlabelled": Row(LARGE, "20ms", has_unlabelled=True),
    "small-unlabelled": Row(SMALL, None, has_unlabelled=True),
    "1ms-litert": Row(SMALL, "1ms", options=("--runtime", "litert")),
    "20ms-3min": Row(LARGE, "20ms", options=("--time", "3min")),
    "small-unlabelled-3min": Row(SMALL, None, has_unlabelled=True, options=("--time", "3min")),
    "1ms-litert-3min": Row(SMALL, "1ms", options=("--runtime", "litert", "--time", "3min")),
}


def fine_tuned_stock(folder, model, side):
    file = RESULTS / f"build-{folder.name}-{model}.onnx"
    if not file.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        script = Path(__file__).with_name("stock.py")
        subprocess.run(
            [sys.executable, *map(str, [script, folder, model, side, 0, file])], check=True
        )
    return file


def stock_accuracy(file, test, winner):
    """Test it on the winner's own test images, which leave out near copies of the training ones."""
    folder = WinnerFolder.read(winner)
    model = OwnModel.read(file)
    images, _ = ImageReader(max(model.sides), ignore).unseen(test, folder.classes, folder.seen)
    return 100 * float(np.mean(own_logits(model, images, ignore).argmax(1) == images.labels))


def built(name, folder, row, seed, stock_file):
    os.environ["LUTNAS_HOME"] = str(RESULTS / f"{name}-home")
    words = ["--test", folder / "test.zip", "--seed", seed, *row.options]
    words += ["--out", RESULTS / f"{name}-{seed}"]
    if row.has_unlabelled:
        words += ["--unlabelled", folder / "unlabelled.zip"]
    [stock] = lutnas(f"{name}-tables", "measure", "--device", "cpu", stock_file)["output"]
    budget = [row.latency] if row.latency else [stock["held_ms"], "--margin", 0]
    words += ["--device", "cpu", "--latency", *budget]
    found = lutnas(f"{name}-tables", "build", folder / "labelled.zip", *words)
    return found | {"stock_ms": stock["held_ms"]}


def measured(folder, row_name, seed):
    row = ROWS[row_name]
    name = f"build-{folder.name}-{row_name}"
    stock_file = fine_tuned_stock(folder, *row.stock)
    found = step(f"{name}-{seed}", partial(built, name, folder, row, seed, stock_file))
    result = found["output"]
    tested = partial(stock_accuracy, stock_file, folder / "test.zip", RESULTS / f"{name}-{seed}")
    return {
        "photos": folder.name,
        "row": row_name,
        "seed": seed,
        "stock": step(f"{name}-{seed}-stock", tested),
        "stock in ONNX Runtime, ms": found["stock_ms"],
        "ours": result["accuracy"],
        "ms": result["devices"][0]["held_ms"],
        "winner": result["arch"],
        "conditions": result["devices"][0]["conditions"],
        "recipe": result["recipe"],
        "teacher": result["training"]["teacher"],
        "minutes": found["seconds"] / 60,
        "GB": found["gigabytes"],
    }


def by_fixed_recipe(folder, row_name, recipe):
    row = ROWS[row_name]
    name = f"build-{folder.name}-{row_name}"
    own = measured(folder, row_name, seed=0)
    os.environ["LUTNAS_HOME"] = str(RESULTS / f"{name}-home")
    words = [folder / "labelled.zip", "--test", folder / "test.zip", *row.options]
    if row.has_unlabelled:
        words += ["--unlabelled", folder / "unlabelled.zip"]
    words += ["--recipe", recipe, "--steps", RECIPES[recipe].defaults["steps"], "--no-verify"]
    words += ["--device", "cpu", "--latency", row.latency or own["stock in ONNX Runtime, ms"]]
    words += ["--margin", 0, "--out", RESULTS / f"{name}-{recipe}"]
    found = step(f"{name}-{recipe}", partial(lutnas, f"{name}-tables", "build", *words))["output"]
    return {
        "photos": folder.name,
        "row": row_name,
        "recipe": recipe,
        "its accuracy": found["accuracy"],
        "its winner": found["arch"],
        "the build's": own["ours"],
        "the build's recipe": own["recipe"],
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--recipes", nargs="+", choices=RECIPES)
    given = parser.parse_args()
    if given.recipes:
        cases = product(given.folders, given.rows, given.recipes)
        print_table([by_fixed_recipe(*case) for case in cases])
    else:
        print_table([measured(*case) for case in product(given.folders, given.rows, given.seeds)])
