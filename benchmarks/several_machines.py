"""What a fleet of two sends over its link, and how soon it ends when that is cut.

It runs inside the rig, which has no network, so the donor must have been downloaded. The tables and
the images are the tests' stand-ins: neither changes what is sent.

Target: both sites end within a minute.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table, step
from huggingface_hub import hf_hub_download

from lutnas.nas.ccdnas.settings import ON_PHOTOS
from lutnas.nas.training.loop import CHECKPOINT_STEPS
from lutnas.pipeline.train.donors import DonorRequest
from lutnas.pipeline.train.request import Request
from lutnas.progress import ignore

sys.path.append(str(Path(__file__).absolute().parents[1] / "tests"))
from machines import Machines
from pictures import write_classes
from standins import write_table

DONOR = "timm/mobilenetv3_small_100.lamb_in1k"
SIDE = 128


def measured():
    weights = hf_hub_download(DONOR, "model.safetensors", local_files_only=True)
    given = {"init": str(Path(weights).parent), "teacher": "none"}
    space = DonorRequest.of(Request(given | {"space": "donors"}), SIDE, ignore).space
    fleet = "".join(f"{key} = '{value}'\n" for key, value in given.items())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Machines() as machines:
        for rank, name in enumerate("ab"):
            write_table(Path(str(rank), "lut_data"), name, space, space.resolutions[-1], classes=3)
            write_classes(Path(str(rank), name), 20, rank, side=SIDE)
            fleet += f"[[sites]]\ndevice = '{name}'\nlatency = '1s'\ndata = '{name}'\n"
        for rank in "01":
            Path(rank, "fleet.toml").write_text(fleet)
        machines.start("customize", "fleet.toml", "--out", "out")
        marks = []
        for name in ("start", f"search-{CHECKPOINT_STEPS}", f"search-{2 * CHECKPOINT_STEPS}"):
            machines.wait_for(f"out/a/{name}.safetensors")
            marks.append((machines.bytes_sent() / 1e6, time.monotonic()))
        machines.cut()
        (at_start, _), (before, _), (after, cut_at) = marks
        return {
            "MB sent before the search": at_start,
            "MB for each averaging": (after - before) / CHECKPOINT_STEPS * ON_PHOTOS["sync_every"],
            "Seconds for both to end, once the link is cut": time.monotonic() - cut_at,
        }


if __name__ == "__main__":
    print_table([step("several-machines", measured)])
