"""Twenty searches: do the winners meet their budgets later, and beat a random search?"""

from functools import partial
from random import Random
from statistics import mean
from typing import Any

import numpy as np
from harness import RESULTS, lutnas, print_table, step, wait_for_quiet

from lutnas import predict
from lutnas.nas.search.zen import additive_score, zen_score
from lutnas.spaces import Architecture, Domain, load_space

STORE = "winners"
RANDOM_SUBNETS = 1000
SHORTLIST = 4  # of those, by the stand-in, get the real score


def run(*command: object) -> dict[str, Any]:
    return lutnas(STORE, *command, "--device", "cpu")


def when_quiet(*command: object) -> dict[str, Any]:
    wait_for_quiet()
    return run(*command)


def best_random_scores(budgets: list[float]) -> list[float]:
    """The random subnets may use the whole budget, with no margin, which favours them."""
    domain, rng = Domain(load_space("mbv3-large"), 224, 1000), Random(0)
    pool: list[tuple[Architecture, float]] = []
    while sum(ms <= min(budgets) for _, ms in pool) < RANDOM_SUBNETS:
        archs = [Architecture.sample(domain.space, 224, rng) for _ in range(50_000)]
        predictions = predict("cpu", map(str, archs), store=RESULTS / STORE)
        pool += zip(archs, (each.latency_ms for each in predictions), strict=True)
    scores = []
    for budget in budgets:
        feasible = [arch for arch, ms in pool if ms <= budget][:RANDOM_SUBNETS]
        feasible.sort(key=lambda arch: domain.total(arch, additive_score))
        scores.append(max(map(zen_score, feasible[-SHORTLIST:])))
    return scores


def main() -> None:
    table = step("winners-profile", partial(when_quiet, "profile"))["output"]
    spread = np.geomspace(1.4 * table["fastest_ms"], 0.9 * table["slowest_ms"], 20)
    budgets = [round(float(budget), 2) for budget in spread]
    search = ["search", "--out", RESULTS / "best", "--latency"]
    searches = [step(f"winners-{budget}", partial(run, *search, budget)) for budget in budgets]
    archs = [each["output"]["arch"] for each in searches]
    later = step("winners-later", partial(when_quiet, "measure", *archs))["output"]
    rivals = step("winners-random", partial(best_random_scores, budgets))
    rows = [
        {
            "budget ms": budget,
            "verified ms": found["output"]["devices"][0]["measured_ms"],
            "later ms": again["latency_ms"],
            "used %": 100 * again["latency_ms"] / budget,
            "score": found["output"]["score"],
            "lead over random": found["output"]["score"] - rival,
            "seconds": found["seconds"],
        }
        for budget, found, again, rival in zip(budgets, searches, later, rivals, strict=True)
    ]
    print_table(rows)
    print(f"\n{sum(row['used %'] <= 100 for row in rows)} of 20 within budget,", end=" ")
    print(f"using {mean(row['used %'] for row in rows):.1f}% of it on average")


if __name__ == "__main__":
    main()
