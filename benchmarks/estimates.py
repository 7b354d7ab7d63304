"""Estimates on this computer: a quarter of the blocks, --quick, and other resolutions.

Every table is tested on the same fresh timings. It needs: pip install xgboost-cpu
"""

import shutil
import time
from functools import partial
from random import Random
from unittest.mock import patch

import numpy as np
from harness import RESULTS, print_table, step, wait_for_quiet
from sklearn.ensemble import ExtraTreesRegressor
from xgboost import XGBRegressor

import lutnas
from lutnas.lut_data import store
from lutnas.lut_data.table import BlockTable
from lutnas.predictors import features
from lutnas.predictors.accuracy import mape
from lutnas.predictors.blocks import BlockModel, worth_measuring
from lutnas.predictors.table import TablePredictor
from lutnas.spaces import Architecture, load_space

SPACE = load_space("mbv3-large")
FOLDER = RESULTS / "estimates"
PROFILES = {"full": {}, "quarter": {"blocks": 47}, "quick": {"quick": True}}


def block_models() -> list[dict[str, object]]:
    """Each learns from a quarter of a bundled table's blocks, and predicts the rest."""
    blocks = SPACE.blocks(224, 1000)
    known = worth_measuring(blocks, len(blocks) // 4)
    rest = [block for block in blocks if block not in known]
    seen, unseen = (np.c_[np.log1p(features.counts(b)), features.shapes(b)] for b in (known, rest))
    rows = []
    for path in sorted(store.BUNDLED.glob("*.gz")):
        table = BlockTable.read(path)
        given, wanted = (np.array([table.summary[b.key] for b in each]) for each in (known, rest))
        row = {"ours %": mape(BlockModel(dict(zip(known, given, strict=True)))(rest), wanted)}
        rivals = {
            "XGBoost %": XGBRegressor(
                n_estimators=400, max_depth=3, learning_rate=0.05, subsample=0.8
            ),
            "extra trees %": ExtraTreesRegressor(300, random_state=0),
        }
        for name, model in rivals.items():
            row[name] = mape(np.exp(model.fit(seen, np.log(given)).predict(unseen)), wanted)
        rows.append({"table": path.name, **row})
    return rows


def profile(name: str) -> float:
    """In a folder of its own, with no table of ONNX Runtime among the priors."""
    others = FOLDER / "bundled"
    shutil.copytree(
        store.BUNDLED, others, ignore=shutil.ignore_patterns("*onnx*"), dirs_exist_ok=True
    )
    wait_for_quiet()
    with patch.object(store, "BUNDLED", others):
        began = time.perf_counter()
        lutnas.profile("cpu", space=SPACE.name, store=FOLDER / name, force=True, **PROFILES[name])
    return time.perf_counter() - began


def timed(archs: list[Architecture]) -> list[float]:
    wait_for_quiet()
    return [
        each.latency_ms for each in lutnas.measure("cpu", map(str, archs), store=FOLDER / "full")
    ]


def main() -> None:
    print_table(step("estimates-blocks", block_models))
    seconds = {name: step(f"estimates-{name}", partial(profile, name)) for name in PROFILES}
    rng = Random(1)
    fresh = {
        r: [Architecture.sample(SPACE, r, rng) for _ in range(n)]
        for r, n in [(224, 40), (160, 12), (288, 8)]
    }
    everything = [arch for archs in fresh.values() for arch in archs]
    measured = dict(
        zip(everything, step("estimates-fresh", partial(timed, everything)), strict=True)
    )
    rows = []
    for name, resolution in [*((name, 224) for name in PROFILES), ("full", 160), ("full", 288)]:
        table = BlockTable.read(next((FOLDER / name).glob("*.jsonl")))
        predictor = TablePredictor(table, resolution=resolution)
        predicted = np.array([predictor.latency_ms(arch) for arch in fresh[resolution]])
        ms = np.array([measured[arch] for arch in fresh[resolution]])
        low, high = np.array([predictor.interval(each) for each in predicted]).T
        at_224 = TablePredictor(table)
        pace = np.median([measured[arch] / at_224.latency_ms(arch) for arch in fresh[224]])
        by_macs = predictor.by_macs(fresh[resolution])
        macs_pace = np.median(
            [measured[arch] for arch in fresh[224]] / predictor.by_macs(fresh[224])
        )
        rows.append(
            {
                "table": f"{name}, at {resolution} px",
                "profile s": seconds[name],
                "error %": mape(predicted, ms),
                "MACs line %": mape(by_macs, ms),
                "at equal pace %": mape(predicted * pace, ms),
                "MACs at equal pace %": mape(by_macs * macs_pace, ms),
                "in interval %": 100 * np.mean((low <= ms) & (ms <= high)),
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
