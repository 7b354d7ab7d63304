"""Rewritten donors against whole ones, and a search by the device's table against two others.

    python benchmarks/rewrites.py FOLDER... [--seeds N...] [--on validation] [--plot FILE]

Each FOLDER holds labelled.zip, unlabelled.zip, validation.zip and test.zip. Flowers are distilled
with their unlabelled photos, and any other set is fine-tuned on its labels. The reference is the
whole MobileNetV3-Small at 128 px. Every file of a run is timed side by side: use an idle machine.
"""

import math
from argparse import ArgumentParser
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import mean

from harness import RESULTS, lutnas, print_table, step

from lutnas.budgets.budgets import Budgets
from lutnas.pipeline.search.request import SearchRequest, device_goals
from lutnas.pipeline.search.stage import Search
from lutnas.progress import ignore
from lutnas.spaces import Limit

STORE = "rewrites-tables"
DONOR = "mobilenetv3_small"
REFERENCE = 128
WHOLE = (96, 112, REFERENCE)
CONTROL = "the reference, tuned as long"
CONDITIONS = {
    "ONNX Runtime": {"runtime": "onnxruntime", "precision": "fp32"},
    "LiteRT int8": {"runtime": "litert", "precision": "int8"},
}
# The first is the target. The costs are compared at the last, since at the first all do alike.
SPEEDUPS = {"ONNX Runtime": (1.7, 3), "LiteRT int8": (1.25, 2.2)}


def trained(folder, seed):
    """Return a run for budgets that the donor fits whole from 96 to 128 px."""
    run = RESULTS / f"rewrites-{folder.name}-{seed}"
    lutnas(STORE, "profile", "--device", "cpu", "--runtime", "onnxruntime")
    [whole] = lutnas(
        STORE, "predict", "--device", "cpu", "--runtime", "onnxruntime", f"donors/r112/{DONOR}"
    )["output"]
    words = ["--data", folder / "labelled.zip", "--recipe", "fine-tune"]
    if folder.name == "flowers":
        words[2:] = [
            "--unlabelled",
            folder / "unlabelled.zip",
            "--teacher",
            "facebook/dinov2-small",
        ]
    words += ["--device", "cpu", "--runtime", "onnxruntime", "--latency", 1.2 * whole["latency_ms"]]
    step(f"{run.name}-run", lambda: lutnas(STORE, "train", *words, "--seed", seed, "--out", run))
    return run


def opened(run, data, conditions):
    options = {"supernet": run, "store": RESULTS / STORE, **conditions}
    goals = device_goals("cpu", "1s", Budgets(), options, ignore)
    return Search(SearchRequest(goals=goals, run=run, data=data), ignore)


def chosen(search, cost, budget_ms):
    """Return the best network by this cost, at the loosest limit that the device still meets."""
    predictor = search.targets[0].predictor
    whole = search.domain.space.chain(DONOR, REFERENCE).whole
    most = search.domain.total(whole, cost)
    if cost == predictor.block_ms:
        most = budget_ms
    while True:
        arch = search.likely_winner([Limit(cost, most)])
        if predictor.latency_ms(arch) <= budget_ms:
            return arch
        most *= min(max(budget_ms / predictor.latency_ms(arch), 0.9), 0.985)


def networks(name, searches):
    """Return the networks to compare on one device, by their labels."""
    search = searches[name]
    [other] = (each for key, each in searches.items() if key != name)
    chain = partial(search.domain.space.chain, DONOR)
    predictor = search.targets[0].predictor
    reference_ms = predictor.latency_ms(chain(REFERENCE).whole)
    found = {f"whole, {side} px": chain(side).whole for side in WHOLE}
    for speedup in SPEEDUPS[name]:
        found[f"rewritten for {speedup}"] = chosen(
            search, predictor.block_ms, reference_ms / speedup
        )
    budget_ms = reference_ms / SPEEDUPS[name][-1]
    found["by MACs"] = chosen(search, lambda block: block.graph.macs, budget_ms)
    found["by the other table"] = chosen(search, other.targets[0].predictor.block_ms, budget_ms)
    if name == "ONNX Runtime":
        found[CONTROL] = chain(REFERENCE).whole
    return found


def measured(folder, seed, on):
    run = trained(folder, seed)
    searches = {name: opened(run, folder / f"{on}.zip", each) for name, each in CONDITIONS.items()}
    rows = []
    for name, search in searches.items():
        own = []
        for number, (label, arch) in enumerate(networks(name, searches).items()):
            source = search.source
            if not label.startswith("whole") and arch not in source._tuned:
                source._tuned[arch] = source._rewriter.tuned(arch, math.inf, ignore)
            [file] = search._exported(arch).files.values()
            path = RESULTS / f"{run.name}-{number}-{file.name}"
            path.write_bytes(file.content)
            own.append({"runtime": name, "network": label, "arch": str(arch), "file": str(path)})
            own[-1] |= {"accuracy": file.scorecard.accuracy, "expected": search.score.of(arch)}
            own[-1] |= {"float_blocks": len(file.float_blocks)}
        files = [each["file"] for each in own]
        timings = lutnas(STORE, "measure", "--device", "cpu", *files)["output"]
        reference_ms = timings[len(WHOLE) - 1]["latency_ms"]
        for row, timing in zip(own, timings, strict=True):
            ms = timing["latency_ms"]
            rows.append(row | {"ms": ms, "speedup": reference_ms / ms})
    return rows


def averaged(folder, seeds, on):
    groups = defaultdict(list)
    for seed in seeds:
        for row in step(f"rewrites-{folder.name}-{on}-{seed}", partial(measured, folder, seed, on)):
            groups[row["runtime"], row["network"]].append(row)
    return [
        {"photos": folder.name, "runtime": runtime, "network": network}
        | {key: mean(row[key] for row in rows) for key in ("accuracy", "ms", "speedup")}
        | {"by seed": ", ".join(f"{row['accuracy']:.1f}" for row in rows)}
        for (runtime, network), rows in groups.items()
    ]


def plot(rows, path):
    from matplotlib.figure import Figure

    sets = list(dict.fromkeys(row["photos"] for row in rows))
    figure = Figure((8, 3 * len(sets)), layout="constrained")
    for photos, pair in zip(sets, figure.subplots(len(sets), 2, squeeze=False), strict=True):
        for runtime, axes in zip(CONDITIONS, pair, strict=True):
            own = [row for row in rows if (row["photos"], row["runtime"]) == (photos, runtime)]
            for kind in ("whole", "rewritten"):
                front = [row for row in own if row["network"].startswith(kind)]
                axes.plot(
                    *([row[key] for row in front] for key in ("ms", "accuracy")), "o-", label=kind
                )
            axes.set(title=f"{photos}, {runtime}", xlabel="Latency, ms", ylabel="Accuracy, %")
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--on", choices=["validation", "test"], default="test")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    table = [row for each in given.folders for row in averaged(each, given.seeds, given.on)]
    print_table(table)
    if given.plot:
        plot(table, given.plot)
