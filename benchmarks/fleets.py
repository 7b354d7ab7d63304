"""A fleet on photos, against each site alone and against one architecture for all.

The sites are runtimes on this computer. Each has 48 labels in two thirds of the classes, up to 150
other photos, and a look of its own. Each seed draws other photos.

Targets: 3 points over the sites alone, 1.5 over one architecture, and 80% of each budget used.
"""

import io
import json
import shutil
import zipfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from statistics import mean
from unittest.mock import patch

from harness import DATA, RESULTS, in_parallel, mean_and_spread, print_table, step
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import lutnas
from lutnas.pipeline.fleets import stage, winners

FOLDER = RESULTS / "fleets"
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
SETS = ("flowers", "hands")
SEEDS = (0, 1, 2)
METHODS = {
    "ccdnas": "CCDNAS",
    "single-device": "Each site alone, with the same steps",
    "one-architecture": "One architecture for all, from the same shared weights",
}


def by_class(*archives):
    found = defaultdict(list)
    for path in archives:
        with zipfile.ZipFile(path) as archive:
            for each in sorted(n for n in archive.namelist() if n.lower().endswith(".jpg")):
                found[Path(each).parent.name].append(archive.read(each))
    return dict(sorted(found.items()))


def write_images(photos, seed):
    source = DATA / photos
    pool = by_class(source / "labelled.zip", source / "unlabelled.zip")
    tests = by_class(source / "test.zip")
    for files in pool.values():
        Random(seed).shuffle(files)
    halves = {name: len(files) // 2 for name, files in pool.items()}  # two sites have each class
    for place, site in enumerate(SITES):
        classes = [name for number, name in enumerate(pool) if number % len(SITES) != place]
        labels = LABELS // len(classes)
        for name in classes:
            own = [
                pool[name].pop() for _ in range(min(labels + OTHERS // len(classes), halves[name]))
            ]
            parts = {f"data/{name}": own[:labels], "rest": own[labels:]}
            parts[f"test/{name}"] = tests[name]
            for part, files in parts.items():
                folder = FOLDER / f"{photos}-{seed}" / site / part
                folder.mkdir(parents=True, exist_ok=True)
                for index, data in enumerate(files):
                    image = LOOKS[site](Image.open(io.BytesIO(data)).convert("RGB"))
                    image.save(folder / f"{name}-{index}.jpg", quality=95)


def profile(site):
    conditions, side = SITES[site]
    lutnas.profile("cpu", name=site, space="donors", classes=8, store=STORE, **conditions)
    [whole] = lutnas.predict(site, f"donors/r{side}/mobilenetv3_small", store=STORE)
    return float(f"{ROOM * whole.high_ms:.2g}")


def budgets():
    return {site: step(f"fleets-budget-{site}", partial(profile, site)) for site in SITES}


def write_fleet(name, images, settings):
    lines = [f"{key} = {json.dumps(value)}" for key, value in ({"init": DONOR} | settings).items()]
    for site, budget in budgets().items():
        own = f"{images}/{site}"
        fields = {"device": site, "latency": budget, "data": f"{own}/data"}
        fields |= {"unlabelled": f"{own}/rest", "test": f"{own}/test"}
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


def train(photos, seed, method):
    """Run one fleet. It is unverified, since two run at once; its winners are timed afterwards."""
    images = f"{photos}-{seed}"
    name = f"{images}-{method}"
    settings = {"seed": seed}
    with ExitStack() as patches:
        if method == "one-architecture":
            shutil.copytree(FOLDER / f"{images}-ccdnas", FOLDER / name, dirs_exist_ok=True)
            patches.enter_context(patch.object(stage, "deliver_winners", with_one_architecture))
        elif method != "ccdnas":
            settings["ablation"] = method
        file = write_fleet(name, images, settings)
        results = lutnas.customize(file, out=FOLDER / name, verify=False, store=STORE)
    return {
        site: {"arch": r.arch, "accuracy": r.accuracy, "file": str(FOLDER / name / site / r.model)}
        for site, r in zip(SITES, results, strict=True)
    }


def train_all(method):
    """Return each set's runs, one for each seed."""
    budgets()
    works = {}
    for photos, seed in product(SETS, SEEDS):
        step(f"fleets-{photos}-{seed}", partial(write_images, photos, seed))
        works[f"fleets-{photos}-{seed}-{method}"] = partial(train, photos, seed, method)
    runs = iter(in_parallel(works))
    return {photos: [next(runs) for _ in SEEDS] for photos in SETS}


def budget_used(runs):
    """Return each winner's latency, in percent of its site's budget."""
    used = []
    for site, budget in budgets().items():
        timings = lutnas.measure(site, [run[site]["file"] for run in runs], store=STORE)
        used += [100 * each.held_ms / budget for each in timings]
    return used


def main():
    rows = []
    for method, label in METHODS.items():
        row = {"Method": label}
        by_set = train_all(method)
        for photos, runs in by_set.items():
            means = [mean(site["accuracy"] for site in run.values()) for run in runs]
            row[photos.title()] = mean_and_spread(means)
        every = [run for runs in by_set.values() for run in runs]
        used = step(f"fleets-{method}-used", partial(budget_used, every))
        row["Budget used"] = f"{mean(used):.0f}%, from {min(used):.0f} to {max(used):.0f}"
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main()
