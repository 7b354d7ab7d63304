"""Do winners meet their budgets half an hour later, by a stopwatch that is not ours?

With `begin`, it only searches, so that other benchmarks can run during the wait.

Targets: nine in ten hold, a plain loop's use 75% of their budgets, and a search takes 30 s.
"""

import subprocess
import sys
from functools import partial
from statistics import mean, median

import numpy as np
from harness import HERE, RESULTS, lutnas, print_table, step, wait_since
from tables import run

LOOPS = {"Plain": (10, None), "`--fps 30`": (5, 30)}  # how many searches, and the calls a second


def search(name, budget, fps):
    words = ["--device", "cpu", "--space", "mbv3-large", "--runtime", "onnxruntime"]
    words += ["--precision", "fp32", "--latency", budget, "--out", RESULTS / name]
    return lutnas("tables", "search", *words, *(["--fps", fps] if fps else []))


def searches(count, fps):
    """Yield each search's name, budget and seconds."""
    table = run("ONNX Runtime", "profile")["output"]
    lowest = (3 if fps else 2) * table["fastest_ms"]
    for budget in np.geomspace(lowest, table["slowest_ms"], count).round(2).tolist():
        name = f"winners-{fps or 'plain'}-{budget}"
        yield name, budget, step(name, partial(search, name, budget, fps))["seconds"]


def stopwatch(name, fps):
    wait_since(name)
    words = [sys.executable, HERE / "stopwatch.py", RESULTS / name / "model.onnx"]
    return float(subprocess.check_output([*words, str(fps)] if fps else words))


def row_of(label, found, fps):
    used = [step(f"{name}-later", partial(stopwatch, name, fps)) / ms for name, ms, _ in found]
    seconds = [each for _, _, each in found]
    return {
        "Loop": label,
        "Within budget": f"{sum(each <= 1 for each in used)} of {len(used)}",
        "Budget used": f"{mean(used):.0%}",
        "A search, median and longest": f"{median(seconds):.0f} and {max(seconds):.0f} s",
    }


if __name__ == "__main__":
    found = {label: list(searches(*loop)) for label, loop in LOOPS.items()}
    if sys.argv[1:] != ["begin"]:
        print_table([row_of(label, found[label], fps) for label, (_, fps) in LOOPS.items()])
