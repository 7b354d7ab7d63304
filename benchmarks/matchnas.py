"""MatchNAS and its baselines, as the paper measures them: on subnets of a pretrained supernet.

Target: a lead of 3 points on the smallest subnet.
"""

from functools import partial

from harness import DATA, RESULTS, in_parallel, mean_and_spread, print_table

import lutnas

FLOWERS = DATA / "flowers"
METHODS = {"matchnas": "MatchNAS", "spos-fixmatch": "SPOS with FixMatch", "spos": "SPOS"}
SEEDS = (0, 1, 2)
OPTIONS = {
    "unlabelled": FLOWERS / "unlabelled.zip",
    "space": "mbv3-small",
    "resolution": 64,
    "init": "timm/mobilenetv3_small_100.lamb_in1k",
    "teacher": "none",
    "preset": "laptop",
    "steps": 400,
}


def tested(method, seed):
    run = RESULTS / f"matchnas-{method}-{seed}"
    lutnas.train(FLOWERS / "labelled.zip", out=run, method=method, seed=seed, **OPTIONS)
    return {each.name: each.accuracy for each in lutnas.evaluate(run, FLOWERS / "test.zip")}


def main():
    works = {f"matchnas-{m}-{seed}": partial(tested, m, seed) for m in METHODS for seed in SEEDS}
    runs = iter(in_parallel(works))
    rows = []
    for label in METHODS.values():
        own = [next(runs) for _ in SEEDS]
        cells = {name.title(): mean_and_spread([run[name] for run in own]) for name in own[0]}
        rows.append({"Method": label} | cells)
    print_table(rows)


if __name__ == "__main__":
    main()
