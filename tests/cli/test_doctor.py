import getpass
import json

import pytest
import torch

import lutnas
from lutnas.profiler import checkup
from lutnas.profiler.worker import Worker
from lutnas.runtimes.pytorch.gpu import check_gpu


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(checkup, "SECONDS", 0.05)


def failures(checks):
    return {each.check: each.fix for each in checks if not each.ok}


def test_this_computer_is_ready_and_nothing_is_left(cli, tmp_path):
    ran = cli("doctor")
    assert ran.status == 0
    assert all(word in ran.out for word in ("onnxruntime", "self-test", "noise", "Ready to"))
    assert not list(tmp_path.iterdir())


def test_a_wrong_output_fails_the_self_test(monkeypatch):
    monkeypatch.setattr(Worker, "compute", lambda *_: bytes(24))
    assert failures(lutnas.doctor()).keys() == {"self-test"}


def test_each_failure_has_its_fix(tmp_path):
    (tmp_path / "file").touch()
    found = failures(lutnas.doctor(cores="4096", store=tmp_path / "file"))
    assert found.keys() == {"tables", "runtime"}
    assert "has no cores" in found["runtime"]


def test_a_report_names_no_serial_and_no_user(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(getpass, "getuser", lambda: "alice")
    monkeypatch.setenv("LUTNAS_DATA", str(tmp_path / "alice/tables"))
    ran = cli("doctor", "--device", "R58M12ABCDE", "--json")
    assert (ran.status, json.loads(ran.out)[-1]["ok"]) == (1, False)
    assert "Unknown device" in ran.out
    assert not any(word in ran.out for word in ("alice", "R58M"))


@pytest.mark.parametrize(("capability", "build"), [((6, 1), "cu126"), ((12, 0), "cu130")])
def test_a_gpu_without_kernels_is_told_its_build(monkeypatch, capability, build):
    """With a stand-in for the GPU."""

    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with more")

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(lutnas.RunError, match=rf"no kernel image is available\. .*{build}"):
        check_gpu("cuda:0")
