"""Real processes, really killed, stopped and starved."""

import resource
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest
from standins import FEW, TINY, TINY_ARCH, start, wait_until

import lutnas
from lutnas.devices.base import LostError
from lutnas.devices.link import Pipe
from lutnas.lut_data.records import Failure
from lutnas.lut_data.table import BlockTable
from lutnas.profiler.worker import Worker, parse_times

OPTIONS = {"space": TINY, "resolution": 48, "classes": 10}
PROFILE = ("profile", "--device", "cpu", "--space", TINY, "--resolution", 48, "--classes", 10)


def holds(store, pattern, text):
    return lambda: any(text in path.read_bytes() for path in store.glob(pattern))


def worker():
    [process] = [p for p in psutil.Process().children() if "serve.py" in " ".join(p.cmdline())]
    return process


@pytest.mark.parametrize("moment", [b'"network"', b'"visit"', b'"done"'])
def test_a_kill_loses_nothing(store, moment):
    process = start(*PROFILE)
    wait_until(holds(store, "*.jsonl", moment))
    children = psutil.Process(process.pid).children()
    process.kill()
    process.communicate()
    [path] = store.glob("*.jsonl")
    before = BlockTable.read(path)
    result = lutnas.profile("cpu", **OPTIONS)
    assert BlockTable.read(path).records[: len(before.records)] == before.records
    assert result.blocks_reused == len([key for key in before.done if "/" not in key])
    wait_until(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))


def test_ctrl_c_is_calm(store):
    process = start(*PROFILE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(holds(store, "*.jsonl", b'"visit"'))
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1]
    assert process.returncode == 130
    assert errors.endswith("Finished work is kept: run it again to go on.\n")


def test_force_keeps_the_old_table_until_the_new_one_is_whole(profiled, store):
    before = profiled.read_bytes()
    process = start(*PROFILE, "--force")
    wait_until(holds(store, "*.new", b'"visit"'))
    process.kill()
    process.communicate()
    assert profiled.read_bytes() == before
    assert lutnas.predict("cpu", TINY_ARCH)
    assert lutnas.profile("cpu", force=True, **OPTIONS).blocks_measured > 0
    assert not profiled.read_bytes().startswith(before[:10_000])
    assert [path.name for path in store.glob("[!.]*.*")] == [profiled.name]


def test_a_second_profile_of_one_device_is_refused(cli, store):
    first = start(*PROFILE)
    wait_until(holds(store, "*.jsonl", b'"visit"'))
    first.send_signal(signal.SIGSTOP)
    second = cli(*PROFILE)
    first.send_signal(signal.SIGCONT)
    first.communicate()
    assert (first.returncode, second.status) == (0, 1)
    assert "already profiling" in second.err


def test_a_full_disk_stops_cleanly_and_the_rerun_goes_on(store):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))

    process = start(*PROFILE, "--space", FEW, preexec_fn=limit_file_size)
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "Free some space" in errors
    assert "Traceback" not in errors
    [path] = store.glob("*.jsonl")
    kept = BlockTable.read(path).visits
    assert kept
    lutnas.profile("cpu", **OPTIONS | {"space": FEW})
    assert BlockTable.read(path).visits[: len(kept)] == kept


@pytest.mark.parametrize("most_bytes", [4_000, 2_000_000])
def test_a_full_disk_stops_a_table_of_operators_cleanly(most_bytes):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    process = start("profile", "--device", "cpu", "--operators", preexec_fn=limit_file_size)
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "Free some space" in errors
    assert "Traceback" not in errors


def test_a_full_disk_under_standard_output(profiled):
    with open("/dev/full", "w") as full:
        process = start("export", "--device", "cpu", stdout=full)
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert errors.count("\n") == 1
    assert "No space left" in errors


@pytest.mark.parametrize("harm", ["kill", "suspend"])
def test_a_crashed_or_hung_worker_is_replaced(monkeypatch, harm):
    monkeypatch.setenv("LUTNAS_TIMEOUT", "2")
    remarks, harmed = [], []

    def on_progress(progress):
        if progress.fraction is None:
            remarks.append(progress.message)
        elif progress.message.startswith("Timing") and not harmed:
            harmed.append(worker())
            getattr(harmed[0], harm)()

    [result] = lutnas.measure("cpu", TINY_ARCH, space=TINY, on_progress=on_progress)
    assert result.latency_ms > 0
    assert "Starting a new worker" in remarks[0]
    assert not harmed[0].is_running()


def test_a_worker_that_keeps_crashing_is_a_recorded_failure(store):
    def on_progress(progress):
        if progress.message.startswith("Timing"):
            worker().kill()

    with pytest.raises(lutnas.RunError, match=r"Cannot time .*died with status -9"):
        lutnas.profile("cpu", on_progress=on_progress, **OPTIONS)
    [path] = store.glob("*.jsonl")
    assert isinstance(BlockTable.read(path).records[-1], Failure)


@pytest.mark.parametrize(
    "reply", ["", "1 0 2", "1 0 2 3 4", "1 0 0 3", "1 0 -2 3", "1 0 nan 3", "1 0 2.5 3"]
)
def test_rubbish_is_never_a_time(reply):
    with pytest.raises(LostError):
        parse_times(reply, calls=2)


def test_an_agent_of_another_release_is_refused():
    pipe = Pipe([sys.executable, "-c", "print('ok 2')"])
    with pytest.raises(lutnas.InputError, match="another release"):
        Worker(pipe, SimpleNamespace(close=lambda: None), ".onnx")


@pytest.mark.parametrize("output", ["ok 1 0 2", "Segmentation fault\n"])
def test_a_cut_off_or_foreign_line_is_no_answer(output):
    pipe = Pipe([sys.executable, "-c", f"print('ok 3'); print({output!r}, end='')"])
    with pytest.raises(LostError):
        next(Worker(pipe, None, "").time([(0, 1, 1)]))
    pipe.close()
