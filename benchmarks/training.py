"""MatchNAS and its baselines, on one thread each. On photos, the supernet starts pretrained.

    python benchmarks/training.py fashion /usr/share/datasets/fashion-mnist
    python benchmarks/training.py cifar FOLDER       (it holds train.zip and test.zip)
    python benchmarks/training.py photos FOLDER      (labelled.zip, unlabelled.zip and test.zip)

Start it twice to use two cores: each takes the runs that the other has not begun.
"""

import argparse
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import torch
from harness import RESULTS, print_table, step

import lutnas
from lutnas._util.files import locked
from lutnas.pipeline.train.own_supernet import DEFAULT_TEACHER

FASHION = [("matchnas", s) for s in range(3)] + [("spos", s) for s in range(3)]
FASHION += [("spos-fixmatch", 0), ("control", 0), ("fixmatch", 0)]
PRETRAINED = {
    "space": "mbv3-small",
    "resolution": 64,
    "init": "timm/mobilenetv3_small_100.lamb_in1k",
}
PRETRAINED |= {"teacher": "none", "steps": 400}


def runs(name: str, folder: Path, seeds: int) -> dict[str, tuple[Path, Path, dict[str, Any]]]:
    """Each has its training images, its test images and its options."""
    if name == "photos":
        options = PRETRAINED | {"unlabelled": folder / "unlabelled.zip"}
        return {
            f"{folder.name}-{method}-{seed}": (
                folder / "labelled.zip",
                folder / "test.zip",
                options | {"method": method, "seed": seed},
            )
            for seed in range(seeds)
            for method in ("matchnas", "spos-fixmatch", "spos")
        }
    if name == "cifar":
        options = {"labels": 4000, "teacher": DEFAULT_TEACHER, "warmup_steps": 3600, "steps": 400}
        return {"cifar-matchnas-0": (folder / "train.zip", folder / "test.zip", options)}
    return {
        f"fashion-{method}-{seed}": (
            folder,
            folder,
            {"labels": 250, "method": method, "seed": seed},
        )
        for method, seed in FASHION
    }


def trial(name: str, data: Path, test: Path, options: dict[str, Any]) -> dict[str, float]:
    began = time.process_time()  # of a resumed run, this counts only the rest
    lutnas.train(data, out=RESULTS / name, preset="laptop", **options)
    minutes = (time.process_time() - began) / 60
    tested = lutnas.evaluate(RESULTS / name, test)
    return {**{each.name: each.accuracy for each in tested}, "CPU minutes": minutes}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("set", choices=["fashion", "cifar", "photos"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="on photos")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    by_method = defaultdict(list)
    for name, run in runs(arguments.set, arguments.folder, arguments.seeds).items():
        with suppress(lutnas.RunError), locked(RESULTS / f".{name}.lock", "Taken"):
            by_method[name.rpartition("-")[0]].append(step(name, partial(trial, name, *run)))

    def cell(values: list[float]) -> str:
        return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")

    print_table(
        [
            {"method": method, "seeds": len(seeds)}
            | {key: cell([s[key] for s in seeds]) for key in seeds[0]}
            for method, seeds in by_method.items()
        ]
    )


if __name__ == "__main__":
    main()
