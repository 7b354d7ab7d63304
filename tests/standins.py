"""A stand-in device with known latencies, for tests that must not depend on real timings."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from random import Random

from lutnas.conditions import Conditions, Hardware
from lutnas.lut_data import journal
from lutnas.lut_data.records import BlockHeader, Done, Sitting, Visit
from lutnas.lut_data.store import Store
from lutnas.profiler.networks import plan_networks
from lutnas.spaces import Architecture, Space, load_space

DATA = Path(__file__).parent / "data"
LITE_PYTHON = os.environ.get("LUTNAS_TEST_RUNNER", "/usr/bin/python3")  # Debian's python3-torch
SOFTWARE_GPU = "/usr/lib/chromium/vk_swiftshader_icd.json"  # It stands in for a real one.
TINY = DATA / "tiny.toml"
FEW = DATA / "few.toml"
CHAIN = DATA / "chain.toml"
TINY_ARCH = "tiny/r48/w1/k3e2-k5e6/k5e2"
LARGE_ARCH = "mbv3-large/r224/w1/k3e3-k5e4/k7e6-k3e3-k3e4/k3e3-k3e3/k5e6-k5e6/k3e4-k3e4"
HARDWARE = Hardware("cpu", "stand-in", "nowhere")
CONDITIONS = Conditions(HARDWARE, "onnxruntime", "1.0", "cpu", 1, "any", "fp32", 1)


def block_ms(block):
    """Inside a network. Depthwise convolutions are dear, so MACs alone mislead."""
    depthwise = sum(n.macs for n in block.graph.nodes if getattr(n.op, "depthwise", False))
    return (block.graph.macs + 12 * depthwise) / 1e8 + block.graph.params / 1e7


def lone_block_ms(block):
    """Timed alone, a block pays for its call and keeps its weights in cache."""
    return block_ms(block) + 0.02 - block.graph.params / 2e7


def network_ms(arch, classes=1000):
    return sum(map(block_ms, arch.blocks(classes).values()))


def visits_of(truth, sitting=0, pace=lambda moment: 1, rounds=12, noise=0.005):
    """Shuffled rounds. `pace` takes the share of the sitting that has passed."""
    rng = Random(sitting)
    order = [key for _ in range(rounds) for key in rng.sample(list(truth), len(truth))]
    return [
        Visit(key, sitting, i, [truth[key] * pace(i / len(order)) * rng.lognormvariate(0, noise)])
        for i, key in enumerate(order)
    ]


def write_table(
    folder,
    name="standin",
    space="mbv3-large",
    resolution=224,
    conditions=CONDITIONS,
    lone=lone_block_ms,
    whole=None,
    classes=1000,
    **sampling,
):
    space = space if isinstance(space, Space) else load_space(space)
    whole = whole or partial(network_ms, classes=classes)
    header = BlockHeader(
        name, conditions, space, resolution, classes, created="2026-01-01T00:00:00+00:00"
    )
    plan = plan_networks(space, resolution)
    truth = {block.key: lone(block) for block in space.blocks(resolution, classes)}
    truth |= {network.arch: whole(Architecture.parse(network.arch, space)) for network in plan}
    path = Store(folder).path_for(header)
    journal.create(path, header)
    journal.append(path, [*plan, Sitting(0, header.created, "stand-in")])
    journal.append(path, [*visits_of(truth, **sampling), *map(Done, truth)])
    return path


def rewrite(path, change):
    """Edit a table's lines as dictionaries; `change` may return False to drop one."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines if change(line) is not False))


def scale_times(path, factor):
    def scale(line):
        if "ms" in line:
            line["ms"] = [call * factor for call in line["ms"]]

    rewrite(path, scale)


def start(*words, **options):
    """The command in a process of its own."""
    command = [sys.executable, "-m", "lutnas", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes | options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
