"""The time and memory that 3,000 photos take to read, check for copies and split, and 30,000.

    python benchmarks/loading.py PHOTOS.zip

The sets are crops of those photos, with their labels in a sheet. Training makes no step.
"""

import io
import sys
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random

from harness import RESULTS, lutnas, print_table, step
from PIL import Image

from lutnas.images.trees import open_tree


def measure(count):
    (folder := RESULTS / f"loading-{count}" / "data").mkdir(parents=True, exist_ok=True)
    photos = [read for name, read in open_tree(Path(sys.argv[1])).items() if name.endswith(".jpg")]
    rng = Random(0)
    for number, read in enumerate(islice(cycle(photos), count)):
        left, top = rng.randrange(48), rng.randrange(48)
        Image.open(io.BytesIO(read())).crop((left, top, left + 144, top + 144)).save(
            folder / f"{number}.jpg"
        )
    (folder / "labels.csv").write_text(
        "id,label\n" + "".join(f"{n},c{n % 5}\n" for n in range(count))
    )
    options = ["--space", "mbv3-compact", "--resolution", 64, "--init", "none", "--teacher", "none"]
    options += ["--steps", 0, "--warmup-steps", 0, "--out", folder.with_name("run")]
    return lutnas("loading", "train", "--data", folder, *options) | {"output": None}


runs = {count: step(f"loading-{count}", partial(measure, count)) for count in (3000, 30_000)}
print_table([{"photos": n, "s": run["seconds"], "GB": run["gigabytes"]} for n, run in runs.items()])
