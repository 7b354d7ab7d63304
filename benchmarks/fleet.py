"""CCDNAS on three sites, against the paper's ablations and the largest network that fits.

The sites are three runtimes on this computer, each with 3,000 Fashion-MNIST images in six classes.
Run `profile`, then `train` (twice, to use two cores), then `measure` with nothing else running.
`example` is a fleet with the default settings and the first two sites, through the command line.
Give each choice of `--steps` and `--supernet` a $LUTNAS_RESULTS of its own.
"""

import argparse
import json
import shutil
import time
from collections import defaultdict
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from unittest.mock import patch

import torch
from harness import RESULTS, print_table, step, wait_for_quiet
from harness import lutnas as command
from PIL import Image

import lutnas
from lutnas._util.files import locked
from lutnas.images.layouts import read_catalogue
from lutnas.nas.ccdnas.settings import ABLATIONS
from lutnas.nas.search.scores import UNTRAINED_SCORES
from lutnas.nas.search.solver import best_within
from lutnas.pipeline.fleets import winners

FOLDER = RESULTS / "fleet"
STORE = FOLDER / "lut_data"
SITES = {  # conditions, and classes
    "ort": ({"runtime": "onnxruntime"}, "012346"),
    "litert": ({"runtime": "litert"}, "245679"),
    "litert-int8": ({"runtime": "litert", "precision": "int8"}, "013689"),
}
RUNS = [("none", 0), *((name, 0) for name in [*ABLATIONS[1:], "largest"]), ("none", 1), ("none", 2)]
BUDGET = 0.3  # of the way from a site's fastest network to its slowest


def write_images(source: Path) -> None:
    for purpose, each in [("train", 500), ("test", 200)]:
        items = read_catalogue(source, purpose).items
        for number, (site, (_, classes)) in enumerate(SITES.items()):
            for label in classes:
                (folder := FOLDER / site / purpose / label).mkdir(parents=True, exist_ok=True)
                own = [item for item in items if item.label == label][number * each :][:each]
                for index, item in enumerate(own):
                    Image.fromarray(item.source).save(folder / f"{index}.png")


def profile(site: str) -> dict[str, float]:
    wait_for_quiet()
    began = time.perf_counter()
    table = lutnas.profile(
        "cpu",
        name=site,
        space="fbnetv2-cifar",
        resolution=32,
        classes=10,
        store=STORE,
        **SITES[site][0],
    )
    budget = table.fastest_ms + BUDGET * (table.slowest_ms - table.fastest_ms)
    errors = {
        "held-out %": table.mape,
        "MACs line %": table.macs_baseline_mape,
        "retest %": table.retest_mape,
    }
    return {"profile s": time.perf_counter() - began, **errors, "budget ms": float(f"{budget:.2g}")}


def largest(own, site, on_progress):
    score = UNTRAINED_SCORES["macs"](own.target.domain)
    return best_within(own.target.domain, score.surrogate, own.target.limits()), score


def write_fleet(name: str, lines: list[str], budgets: dict[str, float]) -> Path:
    for site, budget in budgets.items():
        fields = {"device": site, "latency": budget, "data": site, "test": site}
        lines += ["[[sites]]", *(f"{key} = {json.dumps(value)}" for key, value in fields.items())]
    (file := FOLDER / f"{name}.toml").write_text("\n".join(lines))
    return file


def example() -> list[dict]:
    file = write_fleet("example", ['space = "fbnetv2-cifar"'], dict.fromkeys(list(SITES)[:2], 2))
    ran = command("fleet/lut_data", "customize", file, "--out", file.with_suffix(""))
    return [
        {key: each["devices"][0][key] for key in ("device", "accuracy", "measured_ms")}
        | {"run s": ran["seconds"]}
        for each in ran["output"]
    ]


def train(
    ablation: str, seed: int, budgets: dict[str, float], steps: int, supernet: str
) -> list[dict]:
    lines = [f"steps = {steps}", f"finetune_steps = {steps}", f"seed = {seed}"]
    lines += [f'supernet = "{supernet}"']
    lines += [f'ablation = "{ablation}"'] * (ablation != "largest")
    file = write_fleet(f"{ablation}-{seed}", lines, budgets)
    out = file.with_suffix("")
    if ablation == "largest" and (FOLDER / "none-0").exists():  # the same search, chosen otherwise
        shutil.copytree(FOLDER / "none-0", out, dirs_exist_ok=True)
    with patch.object(winners, "_choose", largest) if ablation == "largest" else nullcontext():
        results = lutnas.customize(file, out=out, verify=False, store=STORE)
    return [
        {"arch": r.arch, "accuracy": r.accuracy, "file": str(out / s / r.model)}
        for s, r in zip(SITES, results, strict=True)
    ]


def measure(site: str, files: list[str]) -> list[float]:
    wait_for_quiet()
    return [each.latency_ms for each in lutnas.measure(site, files, store=STORE)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phase", choices=["profile", "train", "measure", "example"])
    parser.add_argument("folder", type=Path, help="Fashion-MNIST")
    parser.add_argument("--steps", type=int, default=400, help="of search, and of fine-tuning")
    parser.add_argument("--supernet", choices=["sampled", "mixed"], default="sampled")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    tables = {site: step(f"fleet-table-{site}", partial(profile, site)) for site in SITES}
    if arguments.phase == "profile":
        return print_table([{"site": site, **figures} for site, figures in tables.items()])
    budgets, runs = {site: table["budget ms"] for site, table in tables.items()}, {}
    step("fleet-images", partial(write_images, arguments.folder))
    if arguments.phase == "example":
        return print_table(step("fleet-example", example))
    for ablation, seed in RUNS:
        with suppress(lutnas.RunError), locked(FOLDER / f".{ablation}-{seed}.lock", "Taken"):
            work = partial(train, ablation, seed, budgets, arguments.steps, arguments.supernet)
            runs[ablation, seed] = step(f"fleet-{ablation}-{seed}", work)
    if arguments.phase == "train":
        return None
    cells = defaultdict(lambda: defaultdict(list))
    for number, site in enumerate(SITES):
        own = [run[number] for run in runs.values()]
        times = step(f"fleet-times-{site}", partial(measure, site, [each["file"] for each in own]))
        for (ablation, _), each, ms in zip(runs, own, times, strict=True):
            cells[ablation][f"{site} %"].append(each["accuracy"])
            cells[ablation][f"{site} ms of {budgets[site]}"].append(ms)

    def cell(values: list[float]) -> str:
        return f"{mean(values):.3g}" + (f" ± {stdev(values):.2g}" if len(values) > 1 else "")

    return print_table(
        [{"ablation": name} | {k: cell(v) for k, v in row.items()} for name, row in cells.items()]
    )


if __name__ == "__main__":
    main()
