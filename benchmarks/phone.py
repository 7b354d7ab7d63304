"""A profile through adb or ssh and the agent, against the same one made locally.

It runs inside the rig. Targets: 1.3 times as long at most, and blocks' times within 5%.
"""

from functools import partial
from pathlib import Path
from statistics import median

from harness import lutnas, print_table, step

from lutnas.lut_data.table import BlockTable

LINKS = {"None": "cpu", "adb": "s23", "ssh": "ssh://pi@127.0.0.1:2222"}


def profiled(link):
    options = ["--device", LINKS[link], "--space", "mbv3-large", "--runtime", "onnxruntime"]
    return step(f"phone-{link}", partial(lutnas, "phone", "profile", *options))


def row_of(link):
    runs = [profiled("None"), profiled(link)]
    local, linked = (BlockTable.read(Path(each["output"]["path"])) for each in runs)
    ratios = [linked.summary[key] / local.summary[key] for key in linked.done if "/" not in key]
    return {
        "Link": link,
        "Seconds": round(runs[1]["seconds"]),
        "The median block's time, over the local one": f"{median(ratios):.2f}",
        "Held-out error": runs[1]["output"]["mape"],
    }


if __name__ == "__main__":
    print_table([row_of(link) for link in LINKS])
