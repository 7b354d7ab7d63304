"""Two machines that share nothing but a cable: network namespaces in the rig, under torchrun."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pictures import QUICK, flags, write_classes, write_donor_and_teacher
from standins import wait_until, write_table

from lutnas.api.train.donors import DonorRequest
from lutnas.progress import ignore

ADDRESSES = ["10.9.0.1", "10.9.0.2"]


class Machines:
    def __init__(self):
        self.holders = [subprocess.Popen(["unshare", "--net", "sleep", "inf"]) for _ in ADDRESSES]
        self.running, ours = [], os.readlink("/proc/self/ns/net")
        wait_until(lambda: all(os.readlink(f"/proc/{h.pid}/ns/net") != ours for h in self.holders))
        first, second = (holder.pid for holder in self.holders)
        cable = f"ip link add cable netns {first} type veth peer name cable netns {second}"
        subprocess.run(cable.split(), check=True)
        for rank, address in enumerate(ADDRESSES):
            Path(str(rank)).mkdir()
            self.do(
                rank,
                f"ip address add {address}/24 dev cable; ip link set lo up; ip link set cable up",
            )

    def inside(self, rank):
        return ["nsenter", f"--net=/proc/{self.holders[rank].pid}/ns/net"]

    def do(self, rank, script):
        subprocess.run([*self.inside(rank), "sh", "-ec", script], check=True)

    def start(self, *words):
        self.running = []
        for rank in range(len(ADDRESSES)):
            launch = [
                sys.executable,
                "-m",
                "torch.distributed.run",
                "--nnodes=2",
                f"--node-rank={rank}",
            ]
            launch += [f"--master-addr={ADDRESSES[0]}", "-m", "lutnas", *map(str, words), "--json"]
            own = {"GLOO_SOCKET_IFNAME": "cable", "OMP_NUM_THREADS": "1"}
            own["LUTNAS_HOME"] = str(Path(str(rank), "home").absolute())
            with open(f"{rank}.out", "w") as out, open(f"{rank}.err", "w") as err:
                options = {"cwd": str(rank), "env": os.environ | own, "stdout": out, "stderr": err}
                self.running.append(subprocess.Popen([*self.inside(rank), *launch], **options))

    def cut_and_resume(self, words, checkpoint):
        self.start(*words)
        wait_until(lambda: list(Path("0").glob(checkpoint)) or self.running[0].poll() is not None)
        # Packets vanish, and neither end is told, as when a switch between them fails.
        self.do(1, "ip link set cable down")
        cut_at = time.monotonic()
        for rank, process in enumerate(self.running):
            assert process.wait(timeout=cut_at + 120 - time.monotonic()) == 1
            assert "the link to it is down" in Path(f"{rank}.err").read_text()
        self.do(1, "ip link set cable up")
        self.start(*words)
        assert [process.wait(timeout=300) for process in self.running] == [0, 0], Path(
            "0.err"
        ).read_text()
        return json.loads(Path("0.out").read_text()), Path("0.err").read_text()


@pytest.fixture
def machines():
    yield (made := Machines())
    for process in [*made.running, *made.holders]:
        process.terminate()
        process.wait()


def test_train_ends_when_the_link_is_cut_and_then_resumes(machines):
    shutil.copytree(write_classes(Path("0/photos"), 10), "1/photos")
    words = ["train", "--data", "photos", "--out", "run", *flags(QUICK | {"steps": 40})]
    result, remarks = machines.cut_and_resume(words, "run/run.json")
    assert (result["steps"], "run has made" in remarks) == (40, True)
    assert not Path("1/run").exists()


def test_a_fleet_ends_when_the_link_is_cut_and_then_resumes(machines):
    fleet = (
        "init = 'tiny.safetensors'\nteacher = 'none'\nsteps = 100\nfinetune_steps = 5\nbatch = 4\n"
    )
    for rank, name in enumerate("ab"):
        source = write_donor_and_teacher(Path(str(rank))) / "tiny.safetensors"
        space = DonorRequest.of(
            {"space": "donors", "init": str(source), "teacher": "none"}, 64, ignore
        ).space
        write_table(Path(str(rank), "lut_data"), name, space, space.resolutions[-1], classes=3)
        write_classes(Path(str(rank), name), 10, rank, side=64)
        fleet += f"[[sites]]\ndevice = '{name}'\nlatency = '1s'\ndata = '{name}'\n"
    for rank in "01":
        Path(rank, "fleet.toml").write_text(fleet)
    results, remarks = machines.cut_and_resume(
        ["customize", "fleet.toml", "--out", "out"], "out/a/search-50*"
    )
    assert all(each["trained"] for each in results)
    assert [
        [path.parent.name for path in Path(rank).glob("out/*/model.onnx")] for rank in "01"
    ] == [["a"], ["b"]]
    assert "Trying the donors" not in remarks
