"""What a table for the right runtime is worth. Run accuracy.py for both runtimes first.

Each guide is given its best chance: a line from its costs to the target runtime's latency, fitted
on the target's own timed networks. The exact search then aims at the budget, with no margin.
"""

from functools import partial
from statistics import mean

import numpy as np
from harness import RESULTS, lutnas, print_table, step, wait_for_quiet

from lutnas.lut_data.table import BlockTable
from lutnas.nas.search.solver import best_within
from lutnas.nas.search.zen import additive_score
from lutnas.predictors.accuracy import MacsLine
from lutnas.predictors.table import TablePredictor
from lutnas.spaces import Domain, Limit, PerBlock

STORES = {runtime: f"224-{runtime}-fp32-0" for runtime in ("onnxruntime", "litert")}


def winners(target: TablePredictor, cost: PerBlock, budgets: list[float]) -> list[str]:
    domain = Domain(target.space, target.resolution, target.classes)
    timed = target.table.networks("calibration")
    totals = np.array([domain.total(arch, cost) for arch in timed], float)
    line = MacsLine.fit(totals, np.array([target.table.summary[str(arch)] for arch in timed]))
    limits = [Limit(cost, (budget - line.intercept) / line.slope) for budget in budgets]
    return [str(best_within(domain, additive_score, [x]) or domain.least(cost)) for x in limits]


def measure(store: str, archs: list[str]) -> list[float]:
    wait_for_quiet()
    return [m["latency_ms"] for m in lutnas(store, "measure", "--device", "cpu", *archs)["output"]]


def main() -> None:
    tables = {
        runtime: TablePredictor(BlockTable.read(next((RESULTS / store).glob("*.jsonl"))))
        for runtime, store in STORES.items()
    }
    guides = {f"{runtime} table": table.block_ms for runtime, table in tables.items()}
    guides["MACs"] = lambda block: block.graph.macs
    rows = []
    for runtime, target in tables.items():
        typical = [target.table.summary[str(arch)] for arch in target.table.networks("test")]
        budgets = list(np.quantile(typical, [0.1, 0.3, 0.5, 0.7, 0.9]))
        archs = [arch for cost in guides.values() for arch in winners(target, cost, budgets)]
        measured = step(f"wrong-table-{runtime}", partial(measure, STORES[runtime], archs))
        for guide, ms in zip(guides, np.reshape(measured, (len(guides), -1)), strict=True):
            miss = 100 * (ms / budgets - 1)
            figures = {"mean miss %": mean(abs(miss)), "least %": min(miss), "most %": max(miss)}
            rows.append({"runs on": runtime, "searched with": guide, **figures})
    print_table(rows)


if __name__ == "__main__":
    main()
