"""What int8 loses, for every donor, with and without unlabelled photos, in both runtimes.

    python benchmarks/int8.py PHASE FOLDER [DONOR...]

FOLDER holds labelled.zip, unlabelled.zip and test.zip. The phases, which resume:

  export   trains at 128 px, and writes each winner in fp32 and int8. No command that writes a
           file sees the test images
  time     times each int8 file beside its fp32 one, and prints the table. It needs an idle machine
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path

from harness import RESULTS, lutnas, print_table, step

from lutnas.nas.pretrained.stock import STOCK

PHASE, FOLDER, *DONORS = sys.argv[1:]
NAME = f"int8-{Path(FOLDER).name}"
IMAGES = {"labels": [], "unlabelled": ["--unlabelled", Path(FOLDER, "unlabelled.zip")]}
RUNTIMES = ("litert", "onnxruntime")


def once(name, *words):
    return step(name, partial(lutnas, NAME, *words))


def exported(donor, images, runtime, precision):
    """Return the file's path, its result, and its accuracy on the test images."""
    base = f"{NAME}-{donor}-{images}"
    run, best, out = (RESULTS / f"{base}-{end}" for end in ("run", "best", runtime + precision))
    options = ["--init", STOCK[donor].source, "--resolution", 128, "--steps", 300, *IMAGES[images]]
    once(run.name, "train", "--data", Path(FOLDER, "labelled.zip"), *options, "--out", run)
    options = ["--macs", "10G", "--supernet", run, "--no-finetune"]
    once(best.name, "search", *options, "--out", best)
    options = ["--runtime", runtime, "--precision", precision, "--out", out]
    converted = once(out.name, "convert", best, *options)
    [tested] = once(f"{out.name}-test", "evaluate", out, "--data", Path(FOLDER, "test.zip"))[
        "output"
    ]
    return out / converted["output"]["model"], converted, tested["accuracy"]


rows = []
for donor, images, runtime in product(DONORS or STOCK, IMAGES, RUNTIMES):
    exact, _, before = exported(donor, images, runtime, "fp32")
    rounded, converted, after = exported(donor, images, runtime, "int8")
    row = {"donor": donor, "images": images, "runtime": runtime, "fp32": before, "int8": after}
    row |= {"blocks in float": len(converted["output"]["float_blocks"]), "s": converted["seconds"]}
    if PHASE == "time":
        pair = once(f"{rounded.parent.name}-time", "measure", "--device", "cpu", rounded, exact)
        row["time over fp32's"] = pair["output"][0]["latency_ms"] / pair["output"][1]["latency_ms"]
    rows.append(row)
print_table(rows)
