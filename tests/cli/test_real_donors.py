"""The default routes, with the real donors and teacher. They download 120 MB once."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.cbook import get_sample_data
from scenes import write_shapes

# As they are before the other tests' fixture turns the hub off.
HUB = {name: os.environ.get(name) for name in ("HF_HOME", "HF_HUB_OFFLINE")}
pytestmark = pytest.mark.skipif(HUB["HF_HUB_OFFLINE"] == "1", reason="needs the Hugging Face hub")


def lutnas(line):
    environment = {name: value for name, value in (os.environ | HUB).items() if value is not None}
    command = [sys.executable, "-m", "lutnas", *line.split(), "--json"]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_photos_become_an_accurate_int8_file():
    write_shapes(Path("labelled"), ["ring", "box"], 12)
    write_shapes(Path("test"), ["ring", "box"], 20, seed=1)
    run = lutnas("train --data labelled --steps 5 --out run")
    assert (run["space"], run["teacher"]) == ("donors", "facebook/dinov2-small")
    int8 = "--runtime litert --precision int8"
    winner = lutnas(f"search --macs 8M --supernet run --data test --out best {int8}")
    assert "/mobilenetv3_small" in winner["arch"]
    assert winner["accuracy"] >= 90


def test_with_no_photos_the_winner_knows_imagenet():
    Path("hopper.jpg").write_bytes(get_sample_data("grace_hopper.jpg").read())
    lutnas("search --macs 250M --out best")
    [found] = lutnas("classify best hopper.jpg")
    assert "military uniform" in [guess["label"] for guess in found["top"]]
