"""Our winners against stock networks that are fine-tuned on the same photos, at the same latency.

    python benchmarks/photos.py PHASE FOLDER [SEED...]

FOLDER holds labelled.zip, unlabelled.zip and test.zip. The phases, which resume:

  stock    fine-tunes the stock networks, whose latencies are the budgets
  ours     trains for the three budgets together, searches, and times each pair side by side.
           It searches with no margin, for the same latency, and with the default one
  loose    trains and searches for 20 ms
  parts    what the teacher, our search and MatchNAS each buy, at the smallest budget
  table    prints what has been measured

Run ours and loose on an idle machine. Parts times nothing once ours has run.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import mean, stdev

from harness import RESULTS, lutnas, print_table, step

SMALL, LARGE = "mobilenetv3_small_100.lamb_in1k", "mobilenetv3_large_100.ra_in1k"
STOCK = {"small-128": (SMALL, 128), "large-128": (LARGE, 128), "large-224": (LARGE, 224)}
SMALLEST = "small-128"
PHASE, FOLDER, *SEEDS = sys.argv[1:]
NAME = f"photos-{Path(FOLDER).name}"
DATA = ["--data", Path(FOLDER, "labelled.zip"), "--unlabelled", Path(FOLDER, "unlabelled.zip")]


def place(*words):
    return RESULTS / "-".join(map(str, [NAME, *words]))


def once(work, *words):
    return step(place(*words).name, work)


def stock(seed, kind="stock", names=STOCK):
    for name in names:
        model, side = STOCK[name]
        words = [FOLDER, model, side, seed, f"{place(kind, name, seed)}.onnx"]
        words += {"taught": [place("alone", seed)], "untrained": [kind]}.get(kind, [])
        command = [sys.executable, Path(__file__).with_name("stock.py"), *map(str, words)]
        RESULTS.mkdir(parents=True, exist_ok=True)
        once(lambda c=command: float(subprocess.check_output(c).split()[-1]), kind, name, seed)


def timed(*files, field="latency_ms"):
    return [row[field] for row in lutnas(NAME, "measure", "--device", "cpu", *files)["output"]]


def budgets():
    stock(0, "untrained")
    files = [f"{place('untrained', name, 0)}.onnx" for name in STOCK]
    return once(lambda: dict(zip(STOCK, timed(*files), strict=True)), "budgets")


def train(run, seed, latencies, *options):
    pairs = [word for ms in latencies for word in ("--device", "cpu", "--latency", ms)]
    out = ["--seed", seed, "--out", place(run, seed)]
    options = options or ("--teacher", "facebook/dinov2-small")
    once(lambda: lutnas(NAME, "train", *DATA, *pairs, *options, *out), run, seed)


def search(kind, name, seed, run, *options):
    words = ["--supernet", place(run, seed), "--data", Path(FOLDER, "test.zip"), *options]
    once(lambda: lutnas(NAME, "search", *words, "--out", place(kind, name, seed)), kind, name, seed)


def ours(seed):
    once(
        lambda: lutnas(NAME, "profile", "--device", "cpu", "--space", "donors", "--classes", 5),
        "table",
    )
    train("run", seed, budgets().values())
    for name in STOCK:
        untrained = f"{place('untrained', name, 0)}.onnx"
        for kind, margin in [("ours", ["--margin", 0]), ("with-margin", [])]:
            # Just before each search, since the host drifts.
            [ms] = once(partial(timed, untrained, field="held_ms"), "budget", kind, name, seed)
            search(kind, name, seed, "run", "--device", "cpu", "--latency", ms, *margin)
            winner = place(kind, name, seed) / "model.onnx"
            once(partial(timed, winner, untrained), f"pair-{kind}", name, seed)


def loose(seed):
    train("loose", seed, [20])
    search("ours", "20ms", seed, "loose", "--device", "cpu", "--latency", 20)


def parts(seed):
    """Every search has the MACs of the first winner, so that seeds can run side by side."""
    ms, macs = budgets()[SMALLEST], first_macs(SMALLEST, 0) + 1
    train("alone", seed, [ms])
    search("alone", SMALLEST, seed, "alone", "--macs", macs)
    for kind in ("stock", "taught"):
        stock(seed, kind, [SMALLEST])
    for method in ("matchnas", "spos"):
        train(method, seed, [ms], "--teacher", "none", "--method", method)
        search(method, SMALLEST, seed, method, "--macs", macs, "--no-finetune")


def read(*words):
    path = Path(f"{place(*words)}.json")
    return json.loads(path.read_text()) if path.exists() else None


def first_macs(name, seed):
    if not (found := read("ours", name, seed)):
        raise SystemExit(f"Run the phase `ours` for seed {seed} first.")
    return found["output"]["macs"]


def table():
    def cell(kind, name, value):
        values = [value(found) for seed in SEEDS if (found := read(kind, name, seed))]
        spread = f" ± {stdev(values):.2g}" if len(values) > 1 else ""
        return f"{mean(values):.3g}{spread} ({len(values)})" if values else ""

    rows = []
    for name in [*STOCK, "20ms"]:
        row = {"budget": name} | {kind: cell(kind, name, float) for kind in ("stock", "taught")}
        for kind in ("ours", "with-margin", "alone", "matchnas", "spos"):
            row[kind] = cell(kind, name, lambda found: found["output"]["accuracy"])
        for kind in ("ours", "with-margin"):
            row[f"{kind}, time over stock's"] = cell(f"pair-{kind}", name, lambda ms: ms[0] / ms[1])
        rows.append(row | {"search, s": cell("ours", name, lambda found: found["seconds"])})
    print_table(rows)
    for words in [["table"], *([run, seed] for run in ("run", "loose") for seed in SEEDS)]:
        if found := read(*words):
            print(*words, f"took {found['seconds']:.0f} s and {found['gigabytes']:.1f} GB")


PHASES = {"stock": stock, "ours": ours, "loose": loose, "parts": parts}
SEEDS = SEEDS or ["0", "1", "2"]
if PHASE == "table":
    table()
else:
    for seed in SEEDS:
        PHASES[PHASE](seed)
