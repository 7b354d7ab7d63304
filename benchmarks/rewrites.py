"""Rewritten donors against whole ones, and a search by the device's table against two others.

The flowers are distilled with their unlabelled photos, and the hands fine-tuned on their labels.
The reference is the whole MobileNetV3-Small at 128 px.

Targets: at the first speed-up, the reference's accuracy within half a point; and at the second, a
lead for the device's own table.
"""

import math
from collections import defaultdict
from functools import partial
from itertools import product
from statistics import mean

from harness import DATA, RESULTS, in_parallel, lutnas, print_table, step

from lutnas.budgets.budgets import Budgets
from lutnas.images.layouts import read_catalogue
from lutnas.pipeline.search.request import SearchRequest, device_goals
from lutnas.pipeline.search.stage import Search
from lutnas.progress import ignore
from lutnas.spaces import Limit

STORE = "rewrites-tables"
DONOR = "mobilenetv3_small"
REFERENCE = 128
SETS = ("flowers", "hands")
SEEDS = (0, 1)
CONDITIONS = {
    "ONNX Runtime": {"runtime": "onnxruntime", "precision": "fp32"},
    "LiteRT int8": {"runtime": "litert", "precision": "int8"},
}
# The costs are compared at the second, since at the first all do alike.
SPEEDUPS = {"ONNX Runtime": (1.7, 3), "LiteRT int8": (1.25, 2.2)}


def profiled(conditions):
    """Time each set's classifier too, or the runs that train side by side would both try to."""
    words = [word for key, value in conditions.items() for word in (f"--{key}", value)]
    for photos in SETS:
        classes = read_catalogue(DATA / photos / "labelled.zip", "train").classes
        lutnas(STORE, "profile", "--device", "cpu", *words, "--classes", len(classes))


def trained(folder, seed):
    """Return a run for budgets that the donor fits whole from 96 to 128 px."""
    run = RESULTS / f"rewrites-{folder.name}-{seed}"
    device = ["--device", "cpu", "--runtime", "onnxruntime"]
    [whole] = lutnas(STORE, "predict", *device, f"donors/r112/{DONOR}")["output"]
    recipe = ["--recipe", "fine-tune"]
    if folder.name == "flowers":
        recipe = ["--unlabelled", folder / "unlabelled.zip", "--teacher", "facebook/dinov2-small"]
    words = ["--data", folder / "labelled.zip", *recipe, "--seed", seed, "--out", run]
    lutnas(STORE, "train", *words, *device, "--latency", 1.2 * whole["latency_ms"])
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
    near_ms, far_ms = (reference_ms / each for each in SPEEDUPS[name])
    return {
        "Whole, 128 px": chain(REFERENCE).whole,
        "Whole, 96 px": chain(96).whole,
        "Rewritten for 1.7, or 1.25 in int8": chosen(search, predictor.block_ms, near_ms),
        "Rewritten for 3, or 2.2 in int8": chosen(search, predictor.block_ms, far_ms),
        "For that budget, by MACs": chosen(search, lambda block: block.graph.macs, far_ms),
        "For that budget, by the other runtime's table": chosen(
            search, other.targets[0].predictor.block_ms, far_ms
        ),
    }


def exported(photos, seed):
    """Return each runtime's networks, each with its file and its accuracy."""
    run = trained(DATA / photos, seed)
    test = DATA / photos / "test.zip"
    searches = {name: opened(run, test, each) for name, each in CONDITIONS.items()}
    found = defaultdict(list)
    for name, search in searches.items():
        source = search.source
        for number, (label, arch) in enumerate(networks(name, searches).items()):
            if arch not in source._tuned:  # whole ones too, or tuning would pass for rewriting
                source._tuned[arch] = source._rewriter.tuned(arch, math.inf, ignore)
            [file] = search._exported(arch).files.values()
            path = run.with_name(f"{run.name}-{number}-{file.name}")
            path.write_bytes(file.content)
            row = {"network": label, "file": str(path), "accuracy": file.scorecard.accuracy}
            found[name].append(row)
    return found


def speedups(rows):
    """Time the files side by side. The first is the reference."""
    timings = lutnas(STORE, "measure", "--device", "cpu", *(row["file"] for row in rows))["output"]
    return [timings[0]["latency_ms"] / each["latency_ms"] for each in timings]


def main():
    for name, conditions in CONDITIONS.items():
        step(f"rewrites-{name}", partial(profiled, conditions))
    cases = list(product(SETS, SEEDS))
    runs = in_parallel({f"rewrites-{p}-{seed}": partial(exported, p, seed) for p, seed in cases})
    cells = defaultdict(lambda: defaultdict(list))
    for (photos, seed), run in zip(cases, runs, strict=True):
        for name, rows in run.items():
            times = step(f"rewrites-{photos}-{seed}-{name}", partial(speedups, rows))
            for row, speedup in zip(rows, times, strict=True):
                column = f"{photos.title()}, {name}"
                cells[row["network"]][column].append((row["accuracy"], speedup))

    def cell(pairs):
        accuracy, speedup = map(mean, zip(*pairs, strict=True))
        return f"{accuracy:.1f}; {speedup:.2f}"

    print_table(
        [
            {"Network": network} | {column: cell(pairs) for column, pairs in columns.items()}
            for network, columns in cells.items()
        ]
    )


if __name__ == "__main__":
    main()
