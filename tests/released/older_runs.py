"""Rewriting an unfinished run in the formats of earlier releases, whose real files are large."""

import json
from pathlib import Path

from lutnas.nas.training import checkpoints


def as_version_2(folder):
    """Give a run version 2 of run.json, and the first layout of its tensors."""
    described = json.loads(Path(folder, "run.json").read_text())
    del described["recipe"]
    Path(folder, "run.json").write_text(json.dumps(described | {"version": 2}))
    images, checkpoint = (Path(folder, f"{name}.safetensors") for name in ("images", "checkpoint"))
    with checkpoints.opened(images) as (groups, _):
        targets = groups.pop("targets", {})
    if described["plan"]:
        groups["studied"], groups["held"] = groups.pop("training"), groups.pop("held_out")
        groups["targets"] = {"studied": targets["training"], "held": targets["held_out"]}
    else:
        groups["calibration"] = groups.pop("training")
        del groups["held_out"], groups["calibration"]["rows"]
        with checkpoints.opened(checkpoint) as (state, facts):
            state["teacher"] = {"lessons": targets["training"]} if targets else {}
        checkpoints.write(checkpoint, state, **facts | {"version": 1})
    checkpoints.write(images, groups, version=1)
