"""What a fleet of two sends over its link, and how soon it ends when that is cut.

    make phone-rig CMD='python benchmarks/several_machines.py DONOR'

DONOR is a folder with timm's MobileNetV3-Small, since the rig has no network. The tables and the
images are the tests' stand-ins: neither changes what is sent.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table

from lutnas.nas.ccdnas.settings import ON_PHOTOS
from lutnas.nas.training.loop import CHECKPOINT_STEPS
from lutnas.pipeline.train.donors import DonorRequest
from lutnas.pipeline.train.request import Request
from lutnas.progress import ignore

sys.path.append(str(Path(__file__).absolute().parents[1] / "tests"))
from machines import Machines
from pictures import write_classes
from standins import write_table

SIDE = 128


def main() -> None:
    given = {"init": str(Path(sys.argv[1]).absolute()), "teacher": "none"}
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
        statuses = machines.cut()
        (at_start, _), (before, began), (after, cut_at) = marks
        row = {"MB before the search": at_start, "MB a step": (after - before) / CHECKPOINT_STEPS}
        row["MB an averaging"] = row["MB a step"] * ON_PHOTOS["sync_every"]
        row["s a step"] = (cut_at - began) / CHECKPOINT_STEPS
        print_table([row | {"s to end": time.monotonic() - cut_at, "statuses": statuses}])


if __name__ == "__main__":
    main()
