"""Training on two machines, between which the link is cut."""

import json
import shutil
from pathlib import Path

import pytest
from machines import Machines
from pictures import QUICK, flags, write_classes, write_donor_and_teacher
from standins import write_table

from lutnas.pipeline.train.donors import DonorRequest
from lutnas.pipeline.train.request import Request
from lutnas.progress import ignore


@pytest.fixture
def machines():
    with Machines() as made:
        yield made


def cut_and_resume(machines, words, checkpoint):
    machines.start(*words)
    machines.wait_for(checkpoint)
    assert machines.cut() == [1, 1]
    assert all("the link to it is down" in machines.remarks(rank) for rank in (0, 1))
    machines.start(*words)
    assert machines.statuses() == [0, 0], machines.remarks(0)
    return json.loads(Path("0.out").read_text()), machines.remarks(0)


def test_train_ends_when_the_link_is_cut_and_then_resumes(machines):
    shutil.copytree(write_classes(Path("0/photos"), 10), "1/photos")
    words = ["train", "--data", "photos", "--out", "run", *flags(QUICK | {"steps": 40})]
    result, remarks = cut_and_resume(machines, words, "run/run.json")
    assert (result["steps"], "run has made" in remarks) == (40, True)
    assert not Path("1/run").exists()


def test_a_fleet_ends_when_the_link_is_cut_and_then_resumes(machines):
    fleet = "init = 'tiny.onnx'\nteacher = 'none'\nsteps = 100\nfinetune_steps = 5\nbatch = 4\n"
    for rank, name in enumerate("ab"):
        source = write_donor_and_teacher(Path(str(rank))) / "tiny.onnx"
        request = Request.of({"space": "donors", "init": source, "teacher": "none"})
        space = DonorRequest.of(request, 64, ignore).space
        write_table(Path(str(rank), "lut_data"), name, space, space.resolutions[-1], classes=3)
        write_classes(Path(str(rank), name), 10, rank, side=64)
        fleet += f"[[sites]]\ndevice = '{name}'\nlatency = '1s'\ndata = '{name}'\n"
    for rank in "01":
        Path(rank, "fleet.toml").write_text(fleet)
    results, remarks = cut_and_resume(
        machines, ["customize", "fleet.toml", "--out", "out"], "out/a/search-50.safetensors"
    )
    assert all(each["trained"] for each in results)
    assert [
        [path.parent.name for path in Path(rank).glob("out/*/model.onnx")] for rank in "01"
    ] == [["a"], ["b"]]
    assert ("Going on from step 50" in remarks, "Trying the donors" in remarks) == (True, False)
