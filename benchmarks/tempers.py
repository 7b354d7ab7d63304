"""Twenty winners on each of several simulated devices, timed again half an hour later.

The searches share one device and its history, or each is the first on a device of its own.

Targets: 19 of 20 hold, using 92% of their budgets, or 85% beside a neighbour.
"""

import sys
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

import numpy as np
import pytest
from harness import in_parallel, print_table

import lutnas
from lutnas._util.files import safe_name
from lutnas.lut_data import history
from lutnas.spaces import load_space

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated import NEIGHBOUR_S, SimulatedDevice

SPACE = {"space": "mbv3-small", "resolution": 96}
TIMINGS = 30
THROTTLES = {"is_phone": True, "when_hot": 1.4}
TEMPERS = {  # the device, and the seconds of the later loop
    "Steady": ({}, 5),
    "A phone that throttles 1.4 times": (THROTTLES, 120),
    "A neighbour slows it 1.3 times": ({"with_neighbour": 1.3}, 5),
    "A neighbour slows it 1.6 times": ({"with_neighbour": 1.6}, 5),
}


def time_of_day(device):
    """A history counts its looks by the clock, so it gets the simulated one."""
    return datetime.fromtimestamp(device.now_s, UTC).isoformat(timespec="seconds")


def used(temper, numbers):
    """For each budget, the shares of it that its winner takes when it is timed later.

    There is one device, with one profile. Beside a neighbour there are many timings.
    """
    traits, seconds = TEMPERS[temper]
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as store:
        device = SimulatedDevice(load_space(SPACE["space"]), rng=Random(numbers[0]), **traits)
        device.attach(patch)
        patch.setattr(history, "now", partial(time_of_day, device))
        table, shares = lutnas.profile("cpu", store=store, **SPACE), []
        for budget in np.geomspace(1.8 * table.fastest_ms, 0.9 * table.slowest_ms, 20)[numbers]:
            device.idle(600)
            winner = lutnas.search("cpu", budget, score="macs", store=store, **SPACE)
            shares.append([])
            for _ in range(TIMINGS if "with_neighbour" in traits else 1):
                device.idle(1800)
                calls_ms = device.stopwatch_ms(winner.arch, seconds)
                shares[-1].append(median(calls_ms[-len(calls_ms) // 4 :]) / budget)
        return shares


def verdict(shares):
    return f"{20 * np.mean(np.array(shares) <= 1):.3g} of 20, using {np.mean(shares):.0%}"


def most_usable(temper):
    """The mean share of the budget that a search with perfect knowledge uses, if 19 of 20 hold.

    A network either just fits beside the neighbour, or just fits alone and misses when it is busy.
    """
    slowdown = TEMPERS[temper][0].get("with_neighbour", 1)
    busy = NEIGHBOUR_S[True] / sum(NEIGHBOUR_S.values())
    bold = (1 / 20) / busy  # the share of winners that may be of the second kind
    mean_pace = busy * slowdown + 1 - busy
    return f"{min(mean_pace * (bold + (1 - bold) / slowdown), 1):.0%}"


def measured(temper):
    first = [used(temper, [number])[0] for number in range(20)]
    return {
        "Simulated device": temper,
        "Twenty searches of one device": verdict(used(temper, [*range(20)])),
        "Each the first search of its own": verdict(first),
        "The most that can be used": most_usable(temper),
    }


if __name__ == "__main__":
    works = {f"tempers-{safe_name(each)}": partial(measured, each) for each in TEMPERS}
    print_table(in_parallel(works))
