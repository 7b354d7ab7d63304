"""What a profile costs, and its error on fresh networks that are timed half an hour later.

With `begin`, it only profiles, so that other benchmarks can run during the wait.

Targets: a profile in 60 s, or 90 s in int8; an error of 3%; and 85% in the 90% interval.
"""

import sys
from functools import partial

from harness import lutnas, print_table, step, wait_since

NETWORKS = 30
CONDITIONS = {
    "ONNX Runtime": ("onnxruntime", "fp32"),
    "ONNX Runtime, int8": ("onnxruntime", "int8"),
    "LiteRT": ("litert", "fp32"),
    "LiteRT, int8": ("litert", "int8"),
}


def run(label, command, *words):
    runtime, precision = CONDITIONS[label]
    words += ("--device", "cpu", "--space", "mbv3-large")
    words += ("--runtime", runtime, "--precision", precision)
    return step(name_of(label, command), partial(lutnas, "tables", command, *words))


def name_of(label, command):
    return "-".join(["tables", *CONDITIONS[label], command])


def row_of(label):
    profile = run(label, "profile")
    wait_since(name_of(label, "profile"))
    fresh = run(label, "validate", "--networks", NETWORKS)["output"]
    return {
        "Runtime": label,
        "Profile": f"{profile['seconds']:.0f} s, {profile['gigabytes']:.1f} GB",
        "Held out": profile["output"]["mape"],
        "Fresh": fresh["mape"],
        "Fresh, at equal pace": fresh["steady_mape"],
        "The same, by MACs": fresh["steady_macs_baseline_mape"],
        "Retest": fresh["retest_mape"],
        "In the interval": f"{fresh['within_interval']:.0f}%",
    }


if __name__ == "__main__":
    for each in CONDITIONS:
        run(each, "profile")
    if sys.argv[1:] != ["begin"]:
        print_table([row_of(each) for each in CONDITIONS])
