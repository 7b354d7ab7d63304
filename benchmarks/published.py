"""The shipped regression on other people's measurements of real phones, GPUs and CPUs.

`latency/` holds help_fbnet/ and help_ofa/ (HELP, Lee et al., NeurIPS 2021) and qed_mobile/
(Li, Paolieri and Golubchik, EdgeSys 2024), as CSV. No device is read beyond the stated number.

Targets: a mean Spearman of .90 on NASFLAT's tasks, and errors of 8.5% on phones, 5% on GPUs, and
3.5% on phone GPUs, or 7% with the family unseen.
"""

import csv
import re
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness import DATA, print_table, step

from lutnas.predictors import features
from lutnas.predictors.accuracy import MacsLine, covering, mape, spearman
from lutnas.predictors.regression import Features, Regression, most_telling
from lutnas.predictors.transfer import CANDIDATES, Describer
from lutnas.spaces import Architecture, Block, Choice, load_space

SEEDS = range(5)
GPUS = [
    f"{g}_{b}" for g in ("1080ti", "2080ti", "titan_rtx", "titanx", "titanxp") for b in (1, 32, 64)
]
PHONES = ["pixel2", "essential_ph_1", "samsung_a50", "samsung_s7"]
NASFLAT = [  # sources, targets, and its published Spearman
    (
        "1080ti_1 1080ti_32 1080ti_64 silver_4114 silver_4210r samsung_a50 pixel3 "
        "essential_ph_1 samsung_s7",
        "fpga raspi4 eyeriss",
        0.961,
    ),
    (
        "2080ti_1 essential_ph_1 silver_4114 titan_rtx_1 titan_rtx_32",
        "eyeriss fpga raspi4 samsung_a50 samsung_s7",
        0.809,
    ),
    (
        "essential_ph_1 gold_6226 gold_6240 pixel3 raspi4",
        "1080ti_1 1080ti_32 2080ti_32 titan_rtx_1 titanxp_1",
        0.871,
    ),
    (
        "essential_ph_1 pixel2 pixel3 raspi4 samsung_s7",
        "1080ti_1 1080ti_32 2080ti_1 titan_rtx_1 titan_rtx_32",
        0.814,
    ),
    (
        "1080ti_64 2080ti_1 eyeriss gold_6226 gold_6240 raspi4 samsung_s7 silver_4210r "
        "titan_rtx_1 titan_rtx_32",
        "1080ti_1 pixel2 essential_ph_1",
        0.734,
    ),
    (" ".join(GPUS), "gold_6226 essential_ph_1 samsung_s7 pixel2", 0.577),
]
# Kernel, expansion and groups of FBNet's choices; the ninth is a skip.
FBNET_CHOICES = [(k, e, g) for k in (3, 5) for e, g in [(1, 1), (1, 2), (3, 1), (6, 1)]]
FBNET_STAGES = [
    (1, 16, 1),
    (4, 24, 1),
    (4, 32, 2),
    (4, 64, 2),
    (4, 112, 1),
    (4, 184, 2),
    (1, 352, 1),
]


def read(path: Path) -> dict[str, list[str]]:
    with path.open() as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def numbers(cells: list[str]) -> np.ndarray:
    return np.array([float(cell or "nan") for cell in cells])


class Study:
    """Networks that were measured on every device. Each seed shuffles them into train and test."""

    def __init__(
        self, described: Features, macs: np.ndarray, columns: dict[str, list[str]]
    ) -> None:
        self.described, self.macs, self.columns = described, macs, columns
        self.source = cache(self._source)

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        order = np.random.default_rng(seed).permutation(len(self.macs))
        return order[:4000], order[4000:]

    def _source(self, name: str, seed: int) -> np.ndarray:
        rows = self.split(seed)[0]
        return Regression(self.described[rows], numbers(self.columns[name])[rows]).predict(
            self.described
        )

    def trial(self, sources: list[str], target: str, seed: int) -> dict[str, float]:
        train, test = self.split(seed)
        known = [self.source(name, seed) for name in sources]
        totals = np.column_stack([*known, self.described.totals])
        described = Features(totals, len(sources), self.described.shares)
        chosen = train[most_telling(described[train[:CANDIDATES]], 20)]
        return scored(described, self.macs, numbers(self.columns[target]), chosen, test)


def scored(described, macs, ms, chosen, test) -> dict[str, float]:
    fitted = Regression(described[chosen], ms[chosen])
    predicted, by_macs = (
        fitted.predict(described[test]),
        MacsLine.fit(macs[chosen], ms[chosen])(macs[test]),
    )
    held = np.abs(np.log(predicted / ms[test])) <= np.log1p(covering(fitted.left_out_errors))
    return {
        "error %": mape(predicted, ms[test]),
        "MACs line %": mape(by_macs, ms[test]),
        "Spearman": spearman(predicted, ms[test]),
        "MACs Spearman": spearman(macs[test], ms[test]),
        "in interval %": 100 * held.mean(),
    }


def mean(trials) -> dict[str, float]:
    trials = list(trials)
    return {key: float(np.mean([trial[key] for trial in trials])) for key in trials[0]}


def fbnet(folder: Path) -> Study:
    columns = read(folder / "help_fbnet/measured.csv") | read(folder / "help_fbnet/lut_sums.csv")
    picks = np.array([list(map(int, ops.split("-"))) for ops in columns["ops"]])
    layers, size, channels = [], 32, 16
    for depth, width, first_stride in FBNET_STAGES:
        for stride in [first_stride] + [1] * (depth - 1):
            keeps = stride == 1 and width == channels
            shape = partial(
                Block,
                size=size,
                in_channels=channels,
                out_channels=width,
                stride=stride,
                activation="relu",
            )
            blocks = [
                shape("mbconv", mid_channels=e * channels, kernel=k, residual=keeps)
                for k, e, _ in FBNET_CHOICES
            ]
            counts = features.counts([*blocks, shape("conv")])
            grouped = np.array([g > 1 for *_, g in FBNET_CHOICES] + [False])
            counts[grouped, features.COUNTS.index("pointwise MACs")] /= 2
            counts[-1] *= not keeps
            layers.append(np.c_[counts, grouped])
            size, channels = size // stride, width
    totals = sum(layer[picks[:, number]] for number, layer in enumerate(layers))
    macs = totals[:, [index for index, name in enumerate(features.COUNTS) if "MACs" in name]].sum(1)
    shares = np.eye(9)[picks].reshape(len(picks), -1) / len(layers)
    return Study(Features(np.c_[totals, np.ones(len(picks))], shares=shares), macs, columns)


def ofa(folder: Path) -> Study:
    columns, space, archs = read(folder / "help_ofa/measured.csv"), load_space("ofa-mbv3"), []
    for side, *lists in zip(*(columns[key] for key in ("r", "d", "ks", "e")), strict=True):
        depths, kernels, expansions = (list(map(int, each.split("-"))) for each in lists)
        choices = list(map(Choice, kernels, expansions))
        stages = tuple(tuple(choices[4 * n : 4 * n + depth]) for n, depth in enumerate(depths))
        archs.append(Architecture(space, int(side), 1.2, stages))
    return Study(
        Describer(space, 1000, [])(archs), np.array([a.macs(1000) for a in archs], float), columns
    )


def nasflat(study: Study, number: int) -> dict[str, float]:
    sources, targets, _ = NASFLAT[number]
    return mean(study.trial(sources.split(), t, seed) for t in targets.split() for seed in SEEDS)


def phones(study: Study) -> dict[str, float]:
    measured = list(study.columns)[2:25]  # the other columns are sums of tables
    return mean(study.trial([n for n in measured if n != t], t, s) for t in PHONES for s in SEEDS)


def gpus(study: Study) -> dict[str, float]:
    """A GPU is held out with all of its batch sizes."""
    names = list(study.columns)[5:]
    others = {t: [n for n in names if n.rpartition("_")[0] != t.rpartition("_")[0]] for t in names}
    return mean(study.trial(others[t], t, seed) for t in names for seed in SEEDS)


def qed(folder: Path, runtime: str, family_unseen: bool) -> dict[str, float]:
    whole, operators = (
        read(folder / f"qed_mobile/{runtime}_real_{n}.csv") for n in ("e2e", "ops_gpu")
    )
    families = np.array([re.match(r"[a-z]+", name)[0] for name in whole["model"]])
    row_of = {name: row for row, name in enumerate(whole["model"])}
    rows, trials = np.array([row_of[name] for name in operators["model"]]), []
    for device in (name for name in operators if "|gpu|" in name):
        times, ms = numbers(operators[device]), numbers(whole[device])
        sums = np.bincount(rows, np.nan_to_num(times), len(ms))
        amounts = [np.ones(len(rows)), np.nan_to_num(numbers(operators["flops"]))]
        totals = np.column_stack(
            [sums, *(np.bincount(rows, each, len(ms)) for each in amounts), np.ones(len(ms))]
        )
        usable = np.flatnonzero((sums > 0) & (ms > 0))
        described, macs, by_seed = (
            Features(totals, sources=1),
            numbers(whole["flops"]) / 2,
            defaultdict(list),
        )
        for seed in SEEDS:
            order = np.random.default_rng(seed).permutation(usable)
            held_out = [order[: len(order) // 2]]
            if family_unseen:
                names = np.random.default_rng(seed).permutation(np.unique(families[usable]))
                held_out = [usable[np.isin(families[usable], names[n::5])] for n in range(5)]
            for test in held_out:
                others = np.setdiff1d(usable, test)
                by_seed[seed].append(
                    scored(described, macs, ms, others[most_telling(described[others], 10)], test)
                )
        trials.append(mean(each for group in by_seed.values() for each in group))
    return mean(trials)


def ranking_row(label: str, correlations: list[float]) -> dict[str, str]:
    cells = {str(task): f"{each:.3f}" for task, each in enumerate(correlations)}
    return {"Spearman on NASFLAT's task": label, **cells, "Mean": f"{np.mean(correlations):.3f}"}


def main() -> None:
    folder = DATA / "latency"
    study = fbnet(folder)
    tasks = [step(f"published-{n}", partial(nasflat, study, n)) for n in range(len(NASFLAT))]
    print_table(
        [
            ranking_row("Ours, from 20 samples", [each["Spearman"] for each in tasks]),
            ranking_row("NASFLAT, as published", [published for *_, published in NASFLAT]),
            ranking_row("MACs", [each["MACs Spearman"] for each in tasks]),
        ]
    )
    held_out = {
        "FBNet's four phones, from 20 samples": partial(phones, study),
        "OFA's GPUs, each with all its batch sizes, from 20 samples": lambda: gpus(ofa(folder)),
    }
    for runtime, name in {"tflite": "TFLite", "torch": "PyTorch Mobile"}.items():
        label = f"qed's phone GPUs in {name}"
        held_out[f"{label}, from operators and 10 networks"] = partial(qed, folder, runtime, False)
        held_out[f"{label}, with the family unseen"] = partial(qed, folder, runtime, True)
    rows = []
    for label, work in held_out.items():
        found = step(f"published-{label}", work)
        row = {"Held out in turn": label, "Error": found["error %"]}
        row["By MACs"] = found["MACs line %"]
        row["In the interval"] = f"{found['in interval %']:.0f}%"
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main()
