import os
import subprocess
from pathlib import Path

import pytest
from graphs import lrn_tflite
from standins import FEW, TINY, TINY_ARCH

from lutnas.lut_data.records import Reading
from lutnas.lut_data.table import BlockTable

RUNNERS = Path(os.environ["RIG"], "runners")
SMALL = ("--space", FEW, "--resolution", 16, "--classes", 4)
QUICK = (*SMALL, "--runtime", "onnxruntime")  # its library is the smaller to push
SHARES_EXPORTS = pytest.mark.xdist_group("executorch")  # they are slow, and a worker caches them


def test_profile_search_verify(phone, transport, run):
    table = run("profile", "--device", "s23", "--space", TINY, "--resolution", 48, "--cores", 1)
    assert (table["blocks_measured"], table["backend"]) == (38, "XNNPACK")
    stored = BlockTable.read(Path(table["path"]))
    assert "test rig" in stored.header.conditions.hardware.model
    assert {visit.core for visit in stored.visits} == {1}
    assert Reading(0, 0.0, 0, 31.5, 29.5, 80) in stored.records

    winner = run("search", "--device", "s23", "--latency", "20ms", "--out", "best")
    assert 0 < winner["devices"][0]["measured_ms"] < 20
    assert Path("best", winner["model"]).read_bytes()[4:8] == b"TFL3"
    assert phone.is_clean()

    phone.stop()
    offline = run("search", "--device", "s23", "--latency", "20ms")
    assert offline["devices"][0]["measured_ms"] is None
    assert "is ready" in run("validate", "--device", "s23", status=1)


def test_the_agent_paces_its_calls_and_tells_the_costs_of_starting(phone, run):
    options = ("--device", "s23", TINY_ARCH, "--space", TINY, "--fps", 20, "--duration", "2s")
    [small], [large] = (run("measure", *options, "--classes", count) for count in (10, 100_000))
    assert 1 <= small["calls"] <= 14  # a quarter of 40
    assert small["timeline"][-1]["at_s"] > 1.5
    assert min(small["load_ms"], small["first_call_ms"]) > 0
    assert 0.7 < (large["peak_memory_mb"] - small["peak_memory_mb"]) / large["file_mb"] < 6
    assert phone.is_clean()


def test_a_runner_says_that_it_cannot_pace_its_calls(phone, run):
    options = ("--device", "s23", TINY_ARCH, "--space", TINY, "--fps", 10, "--duration", "2s")
    runner = ("--runtime", "executorch", "--runner", RUNNERS / "executor_runner")
    assert "cannot pace" in run("measure", *options, *runner, status=2)


@pytest.mark.parametrize("runtime", ["litert", "onnxruntime"])
def test_int8_on_two_threads(phone, run, runtime):
    options = ("--runtime", runtime, "--precision", "int8", "--threads", 2, "--batch", 2)
    assert run("profile", "--device", "s23", *SMALL, *options)["fastest_ms"] > 0


def test_devices_lists_one_phone_once(phone, transport, run):
    [listed] = [device for device in run("devices")["devices"] if device["serial"]]
    assert (listed["name"], listed["system"]) == ("s23", "Android 13")
    assert listed["soc"] == "test rig, not a phone"
    assert sum(map(len, listed["clusters"])) == os.cpu_count()


def test_an_address_or_a_model_finds_the_table_and_stays_out_of_it(
    phone, transport, run, monkeypatch
):
    monkeypatch.delenv("LUTNAS_PHONES")
    path = Path(run("profile", "--device", phone.address, *QUICK)["path"])
    assert path.name.startswith("s23_")
    assert not any(word in path.read_text() for word in ("127.0.0.1", "RIGSERIAL"))
    monkeypatch.setenv("LUTNAS_PHONES", phone.address)
    assert run("profile", "--device", "sm_s911b", *QUICK)["blocks_measured"] == 0


def test_each_problem_has_its_advice(phone, transport, second_phone, run, monkeypatch):
    def refusal(device, *more, status):
        return run("profile", "--device", device, *QUICK, *more, status=status)

    assert "cannot be reached" in refusal(second_phone.address, status=1)
    second_phone.model = "SM-S911U"
    second_phone.start()
    assert second_phone.address in refusal("s23", status=2)
    assert "These phones are: s23" in refusal("a12", status=2)
    assert "Unknown device" in refusal("toaster", status=2)
    assert "has no cores 'mid'" in refusal(phone.address, "--cores", "mid", status=2)
    assert "cannot run on android gpu" in refusal(phone.address, "--accelerator", "gpu", status=2)
    monkeypatch.delenv("LUTNAS_AGENT")
    assert "--agent and --runtime-lib" in refusal(phone.address, status=2)


def test_no_phone_at_all(phone, transport, run, doctor, monkeypatch):
    phone.stop()
    monkeypatch.delenv("LUTNAS_PHONES")
    assert "Auto Blocker" in run("profile", "--device", "s23", status=1)
    assert "Auto Blocker" in doctor("--device", "s23", status=1)[0]["device"]["fix"]


def test_phones_side_by_side(phone, transport, second_phone, run):
    second_phone.start()
    tables = run("profile", "--device", "s23", "--device", "a12", *QUICK)
    assert [table["table"].split(":")[0] for table in tables] == ["s23", "a12"]
    assert phone.is_clean()
    assert second_phone.is_clean()


def test_names_never_reach_a_shell_or_a_path(phone, transport, run, store):
    hostile = "x$(touch /data/local/tmp/owned)'; touch /data/local/tmp/owned; ../.."
    (phone.files / "model").write_text(hostile)
    table = run("profile", "--device", phone.address, "--name", hostile, *QUICK)
    assert Path(table["path"]).resolve().parent == store
    run("search", "--macs", "1G", *SMALL, "--out", ".")
    Path("model.onnx").rename(name := "a b'$(touch owned);.onnx")
    assert run("measure", "--device", hostile, name)[0]["latency_ms"] > 0
    assert phone.is_clean()
    assert not Path("owned").exists()


@pytest.mark.parametrize(
    ("program", "options", "suffix"),
    [
        ("speed_benchmark_torch", ["--runtime", "pytorch-mobile"], ".ptl"),
        pytest.param("executor_runner", ["--runtime", "executorch"], ".pte", marks=SHARES_EXPORTS),
    ],
)
def test_the_makers_runners(phone, transport, run, program, options, suffix):
    table = run("profile", "--device", "s23", *SMALL, *options, "--runner", RUNNERS / program)
    assert table["blocks_measured"] == 9
    winner = run("search", "--device", "s23", "--latency", "1s")  # the runner is remembered
    assert winner["devices"][0]["verified"]
    assert winner["model"].endswith(suffix)
    assert phone.is_clean()


def test_the_agent_runs_a_search_on_a_software_gpu(phone, run):
    table = run("profile", "--device", "s23", *SMALL, "--accelerator", "gpu")
    conditions = BlockTable.read(Path(table["path"])).header.conditions
    assert (table["backend"], conditions.precision) == ("GPU", "fp16")
    assert "a software adapter" in conditions.hardware.model
    winner = run("search", "--device", "s23", "--latency", "1s", "--statistic", "p90")
    assert winner["devices"][0]["verified"]
    assert any("off the CPU's" in note for note in winner["notes"])
    assert phone.is_clean()


def test_the_agent_names_what_a_gpu_leaves_to_the_cpu(phone, run):
    [found] = run("measure", "--device", "s23", "--accelerator", "gpu", lrn_tflite("a.tflite", 2))
    assert found["backend"].endswith("(50%), refusing LOCAL_RESPONSE_NORMALIZATION")


def test_a_wrong_answer_fails_the_self_test(phone, run):
    script = Path("runner")
    script.write_text("#!/bin/sh\necho ' 1 2 3 4 5 6'\necho '[ CPUFloatType{1,6} ]'\n")
    options = ("--runtime", "pytorch-mobile", "--runner", script)
    assert "self-test failed" in run("profile", "--device", "s23", *SMALL, *options, status=1)
    assert phone.is_clean()


def test_a_library_that_does_not_load(phone, transport, run):
    Path("junk.so").write_text("junk")
    message = run("profile", "--device", "s23", *QUICK, "--runtime-lib", "junk.so", status=1)
    assert "did not start on s23" in message
    assert phone.is_clean()


def test_the_daemon_cannot_open_vsock():
    script = "import socket; socket.socket(socket.AF_VSOCK)"
    assert b"not supported" in subprocess.run(["python", "-c", script], capture_output=True).stderr


def test_doctor_tries_all_that_a_profile_needs(phone, transport, doctor):
    checks, text = doctor("--device", phone.address, "--cores", 1)
    for name in ("adb", "device", "free space", "heat", "battery saver", "agent", "self-test"):
        assert checks[name]["fix"] is None
    assert checks["pinning"]["detail"].endswith("ran on 1")
    assert checks["heat"]["detail"].count("32 C") == 1  # and not the charge of 84%
    assert not any(word in text for word in ("127.0.0.1", "RIGSERIAL"))
    assert phone.is_clean()


def test_doctor_gives_every_fix_at_once(phone, second_phone, doctor):
    (phone.files / "hot").touch()
    (phone.files / "saver").touch()
    phone.resize("1m")
    checks, text = doctor("--device", "s23", status=1)
    failed = {name for name, check in checks.items() if not check["ok"]}
    assert failed == {"heat", "battery saver", "free space", "agent"}
    assert "cannot be reached" in checks["phones"]["fix"]
    assert "127.0.0.1" not in text


def test_adb_is_found_in_the_sdk(phone, doctor, monkeypatch, tmp_path):
    (tmp_path / "platform-tools").symlink_to(RUNNERS.with_name("adb"))
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(str(RUNNERS.with_name("adb")), "/none"))
    assert "not found" in doctor()[0]["adb"]["detail"]
    monkeypatch.setenv("ANDROID_HOME", str(tmp_path))
    assert doctor()[0]["adb"]["detail"][0].isdigit()


def test_the_torch_runner_gets_its_threads_its_warm_up_and_a_parked_core(phone, doctor):
    (phone.files / "parked").touch()
    options = ("--runtime", "pytorch-mobile", "--runner", RUNNERS / "speed_benchmark_torch")
    checks, _ = doctor("--device", "s23", *options, "--cores", 1)
    assert checks["pinning"]["detail"].endswith("ran on 1")
    assert set((phone.files / "threads.log").read_text().split()) == {"1"}
    assert int((phone.files / "warmup.log").read_text().split()[-1]) > 2  # which were asked for


def test_a_runner_that_is_moved_off_its_cores_gives_no_time(phone, run):
    (phone.files / "moved").touch()
    options = ("--runtime", "pytorch-mobile", "--runner", RUNNERS / "speed_benchmark_torch")
    message = run("profile", "--device", "s23", *SMALL, *options, "--cores", 1, status=1)
    assert "keeps moving us off those cores" in message
