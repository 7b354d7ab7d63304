"""The accuracy of each score's winners, at five latency budgets on one table.

Give a finished run, its test images, and a table of its space. The budgets are held by prediction,
so nothing is timed. The default score is chosen by the validation column.
"""

import argparse
from functools import partial
from pathlib import Path
from random import Random
from statistics import mean

import numpy as np
import torch
from harness import print_table, step

from lutnas.budgets.verify import find_winner
from lutnas.images.reader import ImageReader
from lutnas.lut_data.table import BlockTable
from lutnas.nas.runs.run import Run
from lutnas.nas.runs.trained import Trained
from lutnas.nas.search import scores
from lutnas.nas.search.strategies import STRATEGIES
from lutnas.nas.supernet.subnets import accuracy
from lutnas.pipeline.search.from_run import subnet_judge
from lutnas.predictors.table import TablePredictor
from lutnas.progress import ignore
from lutnas.spaces import Limit

SEARCHES = [("zen", "random"), *((name, "exact") for name in scores.NAMES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "test", "table"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    trained = Trained.read(run := Run.read(arguments.run))
    domain = run.domain
    test = ImageReader(domain.resolution, ignore).for_testing(arguments.test, run.classes)
    table = TablePredictor(BlockTable.read(arguments.table), domain.classes)
    ends = [table.latency_ms(end(table.block_ms)) for end in (domain.least, domain.most)]
    budgets = np.geomspace(*ends, 7)[1:-1]

    def trial(name: str, strategy: str) -> dict[str, float]:
        rng = Random(0)
        if name in scores.UNTRAINED_SCORES:
            score = scores.UNTRAINED_SCORES[name](domain)
        else:
            score = scores.fitted_score(subnet_judge(name, trained), domain, ignore)

        def propose(budget: float, none: list[Limit]) -> list:
            return STRATEGIES[strategy](
                domain, [Limit(table.block_ms, budget)], score.surrogate, rng
            )

        winners = [find_winner([], partial(propose, budget), score, ignore) for budget in budgets]
        tested = partial(accuracy, trained.supernet, calibration=trained.calibration)
        return {
            "validation %": mean(tested(arch, test=trained.validation) for arch in winners),
            "test %": mean(tested(arch, test=test) for arch in winners),
            "budget used %": 100
            * mean(table.latency_ms(a) / b for a, b in zip(winners, budgets, strict=True)),
        }

    print_table(
        [
            {"score": name, "strategy": strategy}
            | step(f"scores-{arguments.run.name}-{name}-{strategy}", partial(trial, name, strategy))
            for name, strategy in SEARCHES
        ]
    )


if __name__ == "__main__":
    main()
