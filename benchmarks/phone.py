"""A profile through adb or ssh and the agent, against the same one made locally.

Run it as: make phone-rig CMD='python benchmarks/phone.py [--device ssh://pi@127.0.0.1:2222]'
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from harness import lutnas, print_table, step, wait_for_quiet

from lutnas.lut_data.table import BlockTable
from lutnas.profiler.bench import Subject
from lutnas.profiler.rounds import request_for

PHONE_NETWORK_MS = 20


def run(*command: object) -> dict[str, Any]:
    wait_for_quiet()
    return lutnas("phone", *command)


def work_at(table: BlockTable, slowdown: float) -> tuple[int, float]:
    """The calls and seconds of this table's visits, on a device that is so much slower."""
    calls, seconds = 0, 0.0
    for visit in table.visits:
        ms = table.summary[visit.model] * slowdown
        subject = Subject(visit.model, "network" if "/" in visit.model else "block", Path())
        _, warmup, timed = request_for(subject, ms, stretch=1)
        calls, seconds = calls + warmup + timed, seconds + (warmup + timed) * ms / 1000
    return calls, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", default="onnxruntime")
    parser.add_argument("--device", default="s23")
    given = parser.parse_args()
    runtime, link = given.runtime, given.device.partition(":")[0]
    options = ["--space", "mbv3-large", "--runtime", runtime]
    runs = {
        side: step(
            f"phone-{runtime}-{link}-{side}",
            partial(run, "profile", "--device", device, *options, "--force"),
        )
        for side, device in {"local": "cpu", "rig": given.device}.items()
    }
    local, rig = (BlockTable.read(Path(each["output"]["path"])) for each in runs.values())
    ratios = [rig.summary[key] / local.summary[key] for key in rig.done if "/" not in key]
    network_ms = median(rig.summary[str(arch)] for arch in rig.networks("test"))
    calls, computing_s = work_at(rig, PHONE_NETWORK_MS / network_ms)
    overhead_s = runs["rig"]["seconds"] - work_at(rig, 1)[1]
    row = {
        "local s": runs["local"]["seconds"],
        "rig s": runs["rig"]["seconds"],
        "median block ratio": median(ratios),
        "local held-out %": runs["local"]["output"]["mape"],
        "rig held-out %": runs["rig"]["output"]["mape"],
        "rig MACs %": runs["rig"]["output"]["macs_baseline_mape"],
        "rig retest %": runs["rig"]["output"]["retest_mape"],
        "inferences at 20 ms": calls,
        "their s": computing_s,
        "plus overhead s": overhead_s,
    }
    print_table([row])


if __name__ == "__main__":
    main()
