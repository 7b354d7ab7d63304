"""A Linux board: this computer behind the rig's real sshd, with our own agent and libraries."""

import os
import signal
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from graphs import conv_onnx, conv_tflite, text_onnx
from standins import CONDITIONS, FEW, TINY, wait_until
from steered import gated_tflite, signed_tflite

import lutnas
from lutnas import devices
from lutnas.devices.base import LostError
from lutnas.devices.board import Board
from lutnas.devices.link import Pipe
from lutnas.lut_data.records import Reading
from lutnas.lut_data.table import BlockTable
from lutnas.profiler import local
from lutnas.profiler.engine import self_test
from lutnas.profiler.remote.agents import agent_binary
from lutnas.profiler.remote.libraries import LIBRARIES
from lutnas.profiler.worker import Worker

RIG = Path(os.environ["RIG"])
ADDRESS = "ssh://pi@127.0.0.1:2222"
SMALL = ("--space", FEW, "--resolution", 16, "--classes", 4)
PROFILE = ("profile", "--device", ADDRESS, "--space", TINY, "--resolution", 16, "--classes", 4)
CPUINFO = (
    "processor\t: {number}\nFeatures\t: {features}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    "CPU variant\t: 0x0\nCPU part\t: {part}\nCPU revision\t: 1\n\n"
)
ARM_CORES = {  # those of a Raspberry Pi 3, 4 and 5
    "cortex-a53": {"part": "0xd03", "features": "fp asimd evtstrm crc32 cpuid"},
    "cortex-a72": {"part": "0xd08", "features": "fp asimd evtstrm crc32 cpuid"},
    "cortex-a76": {"part": "0xd0b", "features": "fp asimd crc32 atomics fphp asimdhp asimddp"},
}


class RigBoard:
    home, config = RIG / "board/home", RIG / "ssh/config"
    temperature = RIG / "board/thermal/thermal_zone0/temp"

    def power(self, action):
        subprocess.run([Path(os.environ["RIG_SOURCE"], "board"), action], check=True)

    def resize(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self.home], check=True)

    def programs(self):
        running = psutil.process_iter(["cmdline"])
        return [p for p in running if (p.info["cmdline"] or [""])[0].startswith("./.lutnas-")]

    def is_clean(self):
        return not self.programs() and not list(self.home.glob(".lutnas*"))


@pytest.fixture
def board(monkeypatch):
    monkeypatch.delenv("LUTNAS_AGENT")
    monkeypatch.delenv("LUTNAS_RUNTIME_LIB")
    monkeypatch.setenv("LUTNAS_HOME", str(RIG / "home"))
    pi = RigBoard()
    pi.power("stop")
    pi.power("start")
    yield pi
    pi.resize("1g")
    (pi.home / ".bashrc").unlink(missing_ok=True)


@pytest.fixture
def under_way(board, start, store):
    command = start(*PROFILE)
    wait_until(lambda: any(b'"visit"' in path.read_bytes() for path in store.glob("*.jsonl")))
    return command


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_profile_search_verify(board, run, runtime):
    (board.home / ".bashrc").write_text("echo Welcome; printf 'no line end'")
    table = run("profile", "--device", ADDRESS, *SMALL, "--runtime", runtime, "--cores", 1)
    stored, name = BlockTable.read(path := Path(table["path"])), table["table"].split(":")[0]
    assert {visit.core for visit in stored.visits} == {1}
    assert Reading(0, 0.0, 0, 45.0, None, None) in stored.records
    assert "127.0.0.1" not in path.read_text()
    for device in (ADDRESS, name):
        [found] = run("search", "--device", device, "--latency", "20ms")["devices"]
        assert found["verified"]
        assert found["peak_memory_mb"] > 0
    assert board.is_clean()
    board.power("stop")
    assert not run("search", "--device", name, "--latency", "20ms")["devices"][0]["verified"]


def test_the_users_own_configuration_names_the_board(board, doctor):
    entry = "Host shed\nHostName 127.0.0.1\nPort 2222\nUser pi\nRemoteCommand top\nRequestTTY force"
    board.config.write_text(f"{board.config.read_text()}{entry}\n")
    checks, text = doctor("--device", "ssh://shed")
    assert all(checks[name]["ok"] for name in ("agent", "self-test", "pinning", "heat"))
    assert "shed" not in text
    assert board.is_clean()


def test_an_unknown_host_key_is_never_taken(board, run):
    (known := RIG / "ssh/known_hosts").write_text("")
    assert "check the key's fingerprint" in run(*PROFILE, status=1)
    assert not known.read_text()


def test_a_password_is_never_asked_for(board, doctor):
    checks, text = doctor("--device", "ssh://alice@127.0.0.1:2222", status=1)
    assert "ssh-copy-id" in checks["device"]["fix"]
    assert not any(word in text for word in ("alice", "127.0.0.1"))


def test_a_lost_link_is_waited_out(board, under_way):
    board.power("stop")
    under_way.wait_for("is gone; waiting")
    board.power("start")
    assert under_way.finish()["blocks_measured"] == 38
    assert board.is_clean()


@pytest.mark.parametrize(("key", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_ctrl_c_or_a_kill_leaves_nothing_on_the_board(board, under_way, key, status):
    under_way.send_signal(key)
    under_way.finish(status)
    wait_until(board.is_clean)


def test_a_hot_board_is_left_to_cool(board, start):
    board.temperature.write_text("83000\n")
    command = start("profile", "--device", ADDRESS, *SMALL)
    command.wait_for("hottest sensor at 83 C")
    board.temperature.write_text("60000\n")
    assert command.finish()["blocks_measured"] == 9


def test_a_full_board(board, run):
    board.resize("1m")
    assert "Free 1 GB of its storage" in run(*PROFILE, status=1)
    assert board.is_clean()


def emulated_agent(runtime, core):
    Path("agent").write_bytes(agent_binary("aarch64"))
    Path("agent").chmod(0o700)
    Path("runtime.so").write_bytes(LIBRARIES["linux", runtime].contents(None, "aarch64"))
    Path("lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    Path("proc").mkdir()  # a stand-in, since the libraries crash on this computer's own cpuinfo
    cores = [CPUINFO.format(number=n, **ARM_CORES[core]) for n in range(os.cpu_count())]
    Path("proc/cpuinfo").write_text("".join(cores))
    qemu = ["qemu-aarch64", "-cpu", core, "-L", os.getcwd()]
    pipe = Pipe([*qemu, "agent", runtime, "./runtime.so", "1", "0"])
    return closing(Worker(pipe, local._Folder(), ""))


@pytest.mark.parametrize(
    ("runtime", "core"), [*(("onnxruntime", core) for core in ARM_CORES), ("litert", "cortex-a76")]
)
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_aarch64_agent_computes_under_qemu(board, runtime, core, precision):
    with emulated_agent(runtime, core) as agent:
        self_test(agent, replace(CONDITIONS, runtime=runtime, precision=precision), "qemu")


@pytest.mark.parametrize("core", ["cortex-a53", "cortex-a72"])
def test_litert_dies_on_older_cores_and_so_is_refused_there(board, core, monkeypatch):
    with pytest.raises(LostError, match="status -4"), emulated_agent("litert", core) as agent:
        self_test(agent, replace(CONDITIONS, runtime="litert"), "qemu")
    answers = ["Linux 6.1", "aarch64", "64", "ld-linux", "pi", "", Path("proc/cpuinfo").read_text()]
    pi = Board.describe(Mock(ask=lambda *questions: [*answers, "", "", ""]))
    monkeypatch.setattr(devices, "find", lambda name: pi)
    with pytest.raises(lutnas.InputError, match=r"ARMv8\.2.* Use --runtime onnxruntime"):
        lutnas.profile(ADDRESS, runtime="litert")


def test_doctor_tries_the_boards_gpu(board, doctor):
    checks, _ = doctor("--device", ADDRESS, "--accelerator", "gpu")
    assert "a software adapter" in checks["gpu"]["detail"]
    assert checks["timing"]["detail"] == "on GPU"
    assert board.is_clean()


def test_anyones_files_are_fed_and_broken_down(cli, board):
    text_onnx("text.onnx")
    conv_onnx("apart.onnx", [1, 3, "h", "w"], save_as_external_data=True)
    conv_tflite("open.tflite", [-1, -1, -1, 3], with_argmax=True)
    measure = ("measure", "--device", ADDRESS, "--breakdown", "--json", "--resolution", 512)
    ran = cli(*measure, "text.onnx", "apart.onnx", "--shape", "ids=1x9")
    assert "no breakdown" not in ran.err
    text, apart = ran.json
    [lite] = cli(*measure, "open.tflite").json
    assert [each["kind"] for each in text["operators"]] == ["Add", "Gather"]
    assert [(e["name"], e["delegated"]) for e in lite["operators"]] == [
        ("map", True),
        ("best", False),
    ]
    assert min(apart["peak_memory_mb"], lite["peak_memory_mb"]) > 512 * 512 * 32 * 4 / 1e6
    assert board.is_clean()


def test_the_agent_runs_the_default_signature_and_the_given_branch(cli, board):
    signed_tflite("two.tflite", {"embed": 4, "serving_default": 8})
    gated_tflite("gated.tflite")
    words = ("two.tflite", "gated.tflite", "--input", "is_full=true", "--breakdown", "--json")
    two, gated = cli("measure", "--device", ADDRESS, *words, "--latency", "9s").json
    assert [each["name"] for each in two["operators"]] == ["serving_default_best"]
    assert [each["kind"] for each in gated["operators"]] == ["ARG_MAX"]
    assert board.is_clean()


@pytest.mark.parametrize(("runtime", "precision"), [("onnxruntime", "fp32"), ("litert", "int8")])
def test_its_table_of_operators_predicts_with_the_board_off(cli, board, runtime, precision):
    settings = {"runtime": runtime, "precision": precision}
    conditions = ("--device", ADDRESS, "--runtime", runtime, "--precision", precision)
    made = cli("profile", *conditions, "--operators", "--blocks", 100, "--json").json
    assert (made["blocks_measured"], "refused" in str(made["notes"])) == (100, False)
    if runtime == "onnxruntime":
        odd = conv_onnx("odd.onnx", [1, 3, 64, 64], then=["Atan"])
        [found] = cli("predict", *conditions, odd, "--breakdown", "--json").json
        assert [e["source"] for e in found["operators"] if e["kind"] == "Atan"] == ["measured"]
        assert board.is_clean()
    board.power("stop")
    if runtime == "onnxruntime":
        model = conv_onnx("a.onnx", [1, 3, 64, 64], then=["Tan"])
        [found] = cli("predict", *conditions, model, "--breakdown", "--json").json
        assert [e["source"] for e in found["operators"] if e["kind"] == "Tan"] == ["scaled"]
    else:
        lutnas.search(macs="1G", space=TINY, resolution=32, out=".", **settings)
        model = "model.tflite"
    assert cli("predict", *conditions, model, "--json").json[0]["precision"] == precision
