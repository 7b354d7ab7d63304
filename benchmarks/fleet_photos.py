"""A fleet on photos against each site alone and one architecture, and its matcher on new devices.

    python benchmarks/fleet_photos.py PHASE FOLDER [--split validation] [--seeds N...]

FOLDER holds labelled.zip, unlabelled.zip, whose folders are the true classes, and the split to test
on. The sites are runtimes on this computer. Each has 48 labels in two thirds of the classes, up to
150 other photos, and a look of its own. Each seed draws other photos.

  profile   makes the tables and the budgets, on an idle machine
  train     every run, unverified. Start it twice, to use two cores
  measure   times every winner, and prints the tables, on an idle machine
"""

import argparse
import io
import json
import shutil
import zipfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from random import Random
from statistics import mean, stdev
from unittest.mock import patch

import torch
from harness import RESULTS, print_table, step
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import lutnas
from lutnas._util.files import locked
from lutnas.pipeline.fleets import stage, winners

FOLDER = RESULTS / "fleet-photos"
STORE = FOLDER / "lut_data"
DONOR = "timm/mobilenetv3_small_100.lamb_in1k"
LOOKS = {
    "dim": lambda image: ImageEnhance.Brightness(image).enhance(0.3),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(min(image.size) / 100)),
    "tight": lambda image: ImageOps.crop(image, min(image.size) // 8).resize(image.size),
}
SITES = {  # conditions, and the resolution whose latency is the budget
    "dim": ({"runtime": "onnxruntime"}, 128),
    "blurred": ({"runtime": "litert"}, 96),
    "tight": ({"runtime": "litert", "precision": "int8"}, 112),
}
LABELS = 48
OTHERS = 150
ROOM = 1.1  # on that latency's upper end
METHODS = ["ccdnas", "one-architecture", "single-device"]


def by_class(*archives):
    found = defaultdict(list)
    for path in archives:
        with zipfile.ZipFile(path) as archive:
            for each in sorted(n for n in archive.namelist() if n.lower().endswith(".jpg")):
                found[Path(each).parent.name].append(archive.read(each))
    return dict(sorted(found.items()))


def write_images(source, split, seed):
    pool = by_class(source / "labelled.zip", source / "unlabelled.zip")
    tests = by_class(source / f"{split}.zip")
    for photos in pool.values():
        Random(seed).shuffle(photos)
    halves = {name: len(photos) // 2 for name, photos in pool.items()}  # two sites have each class
    for place, site in enumerate(SITES):
        classes = [name for number, name in enumerate(pool) if number % len(SITES) != place]
        labels = LABELS // len(classes)
        for name in classes:
            own = [
                pool[name].pop() for _ in range(min(labels + OTHERS // len(classes), halves[name]))
            ]
            parts = {f"data/{name}": own[:labels], "rest": own[labels:]}
            parts[f"{split}/{name}"] = tests[name]
            for part, files in parts.items():
                folder = FOLDER / f"{source.name}-{seed}" / site / part
                folder.mkdir(parents=True, exist_ok=True)
                for index, data in enumerate(files):
                    image = LOOKS[site](Image.open(io.BytesIO(data)).convert("RGB"))
                    image.save(folder / f"{name}-{index}.jpg", quality=95)


def profile(site):
    conditions, side = SITES[site]
    lutnas.profile("cpu", name=site, space="donors", classes=8, store=STORE, **conditions)
    [whole] = lutnas.predict(site, f"donors/r{side}/mobilenetv3_small", store=STORE)
    return float(f"{ROOM * whole.high_ms:.2g}")


def write_fleet(name, photos, settings, budgets, split):
    lines = [f"{key} = {json.dumps(value)}" for key, value in ({"init": DONOR} | settings).items()]
    for site, budget in budgets.items():
        own = f"{photos}/{site}"
        fields = {"device": site, "latency": budget, "data": f"{own}/data"}
        fields |= {"unlabelled": f"{own}/rest", "test": f"{own}/{split}"}
        lines += ["[[sites]]", *(f"{key} = {json.dumps(value)}" for key, value in fields.items())]
    file = FOLDER / f"{name}.toml"
    file.write_text("\n".join(lines))
    return file


def with_one_architecture(pairs, *arguments):
    """Give every site the strictest site's likeliest network that meets all the budgets."""
    limits = [limit for own, _ in pairs for limit in own.target.limits()]
    _, strictest = min(pairs, key=lambda pair: SITES[pair[0].plan.name][1])
    propose, score = strictest.proposals()
    arch = propose(limits)[0]
    with patch.object(winners, "_choose", lambda *_: (arch, score)):
        return winners.deliver_winners(pairs, *arguments)


def train(photos, method, settings, budgets, split):
    name = f"{photos}-{split}-{method}"
    with ExitStack() as patches:
        if method == "one-architecture":  # from the same shared weights
            shutil.copytree(FOLDER / f"{photos}-{split}-ccdnas", FOLDER / name, dirs_exist_ok=True)
            patches.enter_context(patch.object(stage, "deliver_winners", with_one_architecture))
        elif method != "ccdnas":
            settings = settings | {"ablation": method}
        file = write_fleet(name, photos, settings, budgets, split)
        results = lutnas.customize(file, out=FOLDER / name, verify=False, store=STORE)
    return {
        site: {"arch": r.arch, "accuracy": r.accuracy, "file": str(FOLDER / name / site / r.model)}
        for site, r in zip(SITES, results, strict=True)
    }


def shares_of_budget(site, files, budget):
    return [100 * each.held_ms / budget for each in lutnas.measure(site, files, store=STORE)]


def report(runs):
    def cell(values):
        return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")

    rows = []
    for method, own in runs.items():
        row = {"method": method, "seeds": len(own)}
        row |= {site: cell([run[site]["accuracy"] for run in own]) for site in SITES}
        means = [mean(each["accuracy"] for each in run.values()) for run in own]
        rows.append(row | {"mean": cell(means)})
    print_table(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phase", choices=["profile", "train", "measure"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", default=METHODS, help="or any other ablation")
    given = parser.parse_args()
    split = given.split
    budgets = {site: step(f"fleet-photos-budget-{site}", partial(profile, site)) for site in SITES}
    if given.phase == "profile":
        print_table([budgets])
        return
    torch.set_num_threads(1)
    runs = defaultdict(list)
    for seed in given.seeds:
        photos = f"{given.folder.name}-{seed}"
        name = f"fleet-photos-{photos}-{split}"
        with suppress(lutnas.RunError), locked(FOLDER / f".{name}.lock", "Taken"):
            step(name, partial(write_images, given.folder, split, seed))
            for method in given.methods:
                work = partial(train, photos, method, {"seed": seed}, budgets, split)
                runs[method].append(step(f"{name}-{method}", work))
    report(runs)
    for site in SITES if given.phase == "measure" else ():
        files = [run[site]["file"] for run in runs["ccdnas"]]
        work = partial(shares_of_budget, site, files, budgets[site])
        shares = step(f"fleet-photos-{given.folder.name}-{split}-times-{site}", work)
        print(f"{site}: its winners take {min(shares):.0f} to {max(shares):.0f}% of its budget")


if __name__ == "__main__":
    main()
