"""`lutnas build --from`, on stock networks that were fine-tuned at 224 px as a user would.

    python benchmarks/own_models.py FOLDER... [--seeds N...] [--time 15min]

Each FOLDER holds labelled.zip, unlabelled.zip and test.zip. The budget is the model's own latency
over the target, with no margin. Run it on an idle machine.
"""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from build import fine_tuned_stock
from harness import RESULTS, lutnas, print_table, step

STORE = "own-tables"
TARGETS = {"mobilenetv4_conv_small.e2400_r224_in1k": 2, "resnet18.a1_in1k": 5}  # times as fast


def built(name, folder, file, speedup, seed, time):
    [own] = lutnas(STORE, "measure", "--device", "cpu", file)["output"]
    words = [folder / "labelled.zip", "--from", file, "--unlabelled", folder / "unlabelled.zip"]
    words += ["--device", "cpu", "--latency", own["held_ms"] / speedup, "--margin", 0]
    words += ["--test", folder / "test.zip", "--seed", seed, "--time", time]
    return lutnas(STORE, "build", *words, "--out", RESULTS / name)


def measured(folder, model, seed, time):
    file = fine_tuned_stock(folder, model, 224)
    name = f"own-{folder.name}-{model}-{time}-{seed}"
    found = step(name, partial(built, name, folder, file, TARGETS[model], seed, time))
    result = found["output"]
    original = result["original"]
    return {
        "photos": folder.name,
        "model": model,
        "seed": seed,
        "its accuracy": original["accuracy"],
        "ours": result["accuracy"],
        "agreement": original["agreement"],
        "times as fast": original["speedup"],
        "winner": result["arch"],
        "minutes": found["seconds"] / 60,
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--time", default="15min")
    given = parser.parse_args()
    cases = [(f, m, seed) for f in given.folders for m in given.models for seed in given.seeds]
    print_table([measured(*case, given.time) for case in cases])
