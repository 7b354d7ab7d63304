import os
import signal
import subprocess
from pathlib import Path
from statistics import median

import pytest
from standins import TINY, TINY_ARCH, wait_until

import lutnas
from lutnas.lut_data.records import Reading
from lutnas.lut_data.table import BlockTable

RIG_SOURCE = Path(os.environ["RIG_SOURCE"])
PROFILE = ("profile", "--device", "s23", "--space", TINY, "--resolution", 16, "--classes", 4)
PROFILE += ("--runtime", "onnxruntime")


@pytest.fixture
def under_way(phone, transport, start, store):
    """Start a profile, and return once its table holds `text`."""

    def begin(*more, text=b'"visit"'):
        command = start(*PROFILE, *more)
        wait_until(lambda: any(text in path.read_bytes() for path in store.glob("*.jsonl")))
        return command

    return begin


def table_in(store):
    [path] = store.glob("*.jsonl")
    return BlockTable.read(path)


def test_a_pulled_cable_is_waited_out(phone, under_way):
    command = under_way()
    phone.stop()
    command.wait_for("is gone; waiting")
    phone.start()
    assert command.finish()["blocks_measured"] == 38
    assert phone.is_clean()


def test_a_slot_that_ends_is_resumed_by_the_rerun(phone, under_way, run, store, monkeypatch):
    monkeypatch.setenv("LUTNAS_TIMEOUT", "3")
    command = under_way(text=b'"done"')
    phone.stop()
    assert "did not come back" in command.finish(status=1)
    wait_until(phone.is_clean)  # with no help from us
    kept = table_in(store).records
    phone.start()
    assert run(*PROFILE)["blocks_reused"] == 38
    assert table_in(store).records[: len(kept)] == kept


@pytest.mark.parametrize("harm", [signal.SIGSEGV, signal.SIGSTOP], ids=["crash", "hang"])
def test_a_lost_agent_is_replaced(phone, under_way, monkeypatch, harm):
    monkeypatch.setenv("LUTNAS_TIMEOUT", "3")
    command = under_way()
    [agent] = phone.programs()
    agent.send_signal(harm)
    assert command.finish()["blocks_measured"] == 38
    assert "Starting a new worker" in command.err
    assert phone.is_clean()


@pytest.mark.parametrize(
    "misbehaviour", ["echo '@#! 12 ms'", "kill -SEGV $$", "while :; do sleep 1; done"]
)
def test_a_bad_runner_records_no_time(phone, transport, run, store, monkeypatch, misbehaviour):
    monkeypatch.setenv("LUTNAS_TIMEOUT", "3")
    real = Path(os.environ["RIG"], "runners/speed_benchmark_torch")
    phone.warm_up(real)
    Path("runner").write_text(
        f'#!/bin/sh\ncase "$*" in *print_output*) exec /bin/sh {real} "$@";; esac\n{misbehaviour}\n'
    )
    message = run(*PROFILE, "--runtime", "pytorch-mobile", "--runner", "runner", status=1)
    assert "Cannot time tiny/" in message
    assert table_in(store).visits == []
    assert phone.is_clean()


def test_a_full_phone(phone, transport, run):
    phone.resize("1m")
    assert "Free 1 GB of its storage" in run(*PROFILE, status=1)
    assert phone.is_clean()


@pytest.mark.parametrize(("key", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_ctrl_c_or_a_kill_leaves_nothing_on_the_phone(phone, under_way, store, key, status):
    command = under_way()
    command.send_signal(key)
    command.finish(status)
    assert table_in(store).visits
    wait_until(phone.is_clean)


def test_a_hot_phone_is_left_to_cool(phone, transport, start, store):
    (phone.files / "hot").touch()
    command = start(*PROFILE)
    command.wait_for("is hot (thermal status 2")
    assert table_in(store).visits == []
    (phone.files / "hot").unlink()
    command.finish()
    assert {r.thermal_status for r in table_in(store).records if isinstance(r, Reading)} == {0}


def test_a_charging_phone_is_timed_and_a_hot_one_may_be(phone, run, monkeypatch):
    measure = ("measure", "--device", "s23", TINY_ARCH, "--space", TINY)
    (phone.files / "charging").touch()
    assert run(*measure)[0]["latency_ms"] > 0
    (phone.files / "hot").touch()
    monkeypatch.setenv("LUTNAS_IGNORE_HEAT", "1")
    assert run(*measure)[0]["latency_ms"] > 0


def test_a_phone_that_halves_its_speed_keeps_its_true_times(phone, under_way, store, tmp_path):
    sources = [*Path(lutnas.__file__).parent.glob("profiler/remote/agent/*.c")]
    subprocess.run(["cc", "-o", "agent", *sources, RIG_SOURCE / "slow_clock.c", "-ldl"], check=True)
    command = under_way("--agent", tmp_path / "agent", text=b'"done"')
    (phone.files / "slow").touch()
    result = command.finish()
    table = table_in(store)
    # Every calibration network was timed only while the phone was slow.
    keys = [str(arch) for arch in table.networks("calibration")]
    raw = {key: median(median(v.ms) for v in table.visits if v.model == key) for key in keys}
    assert median(table.summary[key] / raw[key] for key in keys) < 0.85
    assert result["disturbed"] > 30
