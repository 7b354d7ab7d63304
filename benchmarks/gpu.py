"""LiteRT on this computer's GPU: a profile, and ten winners timed by a loop that is not ours.

    python benchmarks/gpu.py

With no GPU, set VK_ICD_FILENAMES to Chromium's vk_swiftshader_icd.json. Use an idle machine.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
from harness import RESULTS, lutnas, print_table, step

WINNERS = 10
ENDS = ["donors/r80/mobilenetv3_small", "donors/r160/mobilenetv3_large"]  # of the budgets


def run(*command):
    return lutnas("gpu-tables", *command, "--device", "cpu", "--accelerator", "gpu")


def stopwatch(name):
    command = [
        sys.executable,
        Path(__file__).with_name("stopwatch.py"),
        RESULTS / name / "model.tflite",
    ]
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def main():
    profile = step("gpu-profile", partial(run, "profile"))
    errors = {key: profile["output"][key] for key in ("mape", "macs_baseline_mape", "retest_mape")}
    print_table([{"profile s": profile["seconds"], "GB": profile["gigabytes"], **errors}])
    ends_ms = [each["latency_ms"] for each in run("predict", *ENDS)["output"]]
    searches = {}
    for budget in np.geomspace(*ends_ms, WINNERS).round().tolist():
        name = f"gpu-{budget:g}"
        search = partial(run, "search", "--latency", budget, "--out", RESULTS / name)
        searches[name] = budget, step(name, search)
    rows = []
    for name, (budget, found) in searches.items():
        later_ms = step(f"{name}-later", partial(stopwatch, name))
        row = {"budget ms": budget, "winner": found["output"]["arch"], "later ms": later_ms}
        rows.append(row | {"used %": 100 * later_ms / budget, "search s": found["seconds"]})
    print_table(rows)
    used = [row["used %"] for row in rows]
    print(f"{sum(each <= 100 for each in used)} of {len(used)} held, using {mean(used):.0f}%.")


if __name__ == "__main__":
    main()
