"""`lutnas build` against a stock network that is fine-tuned on the same labels.

Each build starts with no table and no cached features, so its time is that of a first run.

Targets: beat the stock network on every set, in 15 minutes and 4 GB. On the flowers, 93% in 20 ms,
and 91.5% at the stock network's latency. On the hands, 95%.
"""

import os
import subprocess
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import DATA, HERE, RESULTS, lutnas, print_table, step

from lutnas.images.reader import ImageReader
from lutnas.nas.pretrained.own_model import OwnModel
from lutnas.progress import ignore
from lutnas.winner.folder import WinnerFolder
from lutnas.winner.own_file import own_logits

SMALL = ("mobilenetv3_small_100.lamb_in1k", 128)
LARGE = ("mobilenetv3_large_100.ra_in1k", 224)


class Row(NamedTuple):
    photos: str
    stock: tuple[str, int]
    latency: str | None  # None stands for the stock network's own, with no margin
    has_unlabelled: bool = False
    options: tuple[str, ...] = ()

    @property
    def name(self):
        return "-".join(["build", self.photos, self.latency or "stock", *self.options[1::2]])


ROWS = [
    Row("flowers", LARGE, "20ms"),
    Row("cells", LARGE, "20ms"),
    Row("groceries", LARGE, "20ms"),
    Row("hands", SMALL, "1ms", options=("--runtime", "litert")),
    Row("flowers", SMALL, None, has_unlabelled=True),
    Row("scenes", SMALL, None, has_unlabelled=True, options=("--time", "3min")),
]


def fine_tuned_stock(photos, model, side):
    file = RESULTS / f"stock-{photos}-{model}.onnx"
    if not file.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        words = [HERE / "stock.py", DATA / photos, model, side, 0, file]
        subprocess.run([sys.executable, *map(str, words)], check=True)
    return file


def stock_accuracy(file, test, winner):
    """Test it on the winner's own test images, which leave out near copies of the training ones."""
    folder = WinnerFolder.read(winner)
    model = OwnModel.read(file)
    images, _ = ImageReader(max(model.sides), ignore).unseen(test, folder.classes, folder.seen)
    return 100 * float(np.mean(own_logits(model, images, ignore).argmax(1) == images.labels))


def built(row, stock_file):
    folder, store = DATA / row.photos, f"{row.name}-tables"
    os.environ["LUTNAS_HOME"] = str(RESULTS / f"{row.name}-home")
    words = ["--test", folder / "test.zip", *row.options, "--out", RESULTS / row.name]
    if row.has_unlabelled:
        words += ["--unlabelled", folder / "unlabelled.zip"]
    [stock] = lutnas(store, "measure", "--device", "cpu", stock_file)["output"]
    budget = [row.latency] if row.latency else [stock["held_ms"], "--margin", 0]
    words += ["--device", "cpu", "--latency", *budget]
    found = lutnas(store, "build", folder / "labelled.zip", *words)
    return found | {"stock_ms": stock["held_ms"]}


def described(result):
    """Return the winner's donor and resolution, and what was done to it."""
    space, side, *rest = result["arch"].split("/")
    words = [f"`{rest[0] if space == 'donors' else space}` at {side[1:]} px"]
    if space == "donors" and rest[1:]:
        words.append("rewritten")
    if "int8" in result["devices"][0]["conditions"]:
        words.append("int8")
    return ", ".join(words)


def measured(row):
    stock_file = fine_tuned_stock(row.photos, *row.stock)
    found = step(row.name, partial(built, row, stock_file))
    result = found["output"]
    tested = partial(stock_accuracy, stock_file, DATA / row.photos / "test.zip", RESULTS / row.name)
    options = f", `{' '.join(row.options)}`" if row.options else ""
    return {
        "Photos": row.photos.title() + (", with unlabelled" if row.has_unlabelled else ""),
        "Budget": (row.latency or "The stock's") + options,
        "Stock": f"{step(f'{row.name}-stock', tested):.1f} in {found['stock_ms']:.2g} ms",
        "Ours": f"{result['accuracy']:.1f} in {result['devices'][0]['held_ms']:.2g} ms",
        "Winner": described(result),
        "Build": f"{found['seconds'] / 60:.1f} min, {found['gigabytes']:.1f} GB",
    }


if __name__ == "__main__":
    print_table([measured(row) for row in ROWS])
