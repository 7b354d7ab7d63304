"""These run only inside the rig (`make test-android`), against its real adbd."""

import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest
from forked import Command, start_server

RIG = Path(os.environ.get("RIG", ""))


def pytest_pycollect_makemodule():
    """Only a process in a rig may collect. xdist's controller does not, so it may stay outside."""
    if "RIG" not in os.environ:
        raise pytest.UsageError("These tests need the rig. Run: make test-android")
    start_server()


class RigPhone:
    def __init__(self, port, model):
        self.port, self.model = port, model
        self.address, self.files = f"127.0.0.1:{port}", RIG / str(port)
        self.storage = self.files / "storage"

    def start(self):
        subprocess.run(
            [Path(os.environ["RIG_SOURCE"], "phone"), "start", str(self.port), self.model],
            check=True,
        )

    def stop(self):
        subprocess.run(
            [Path(os.environ["RIG_SOURCE"], "phone"), "stop", str(self.port)], check=True
        )

    def resize(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self.storage], check=True)

    def warm_up(self, runner):
        """Start the server behind a stand-in runner, whose imports may outlast a short timeout."""
        mounts = f"--mount=/proc/{(self.files / 'pid').read_text().strip()}/ns/mnt"
        environment = os.environ | {"RIG_PHONE": str(self.files)}
        subprocess.run(["nsenter", mounts, "/bin/sh", runner], env=environment, check=False)

    def programs(self):
        running = psutil.process_iter(["cmdline"])
        return [p for p in running if (p.info["cmdline"] or [""])[0].startswith("/data/local/tmp/")]

    def is_clean(self):
        return not self.programs() and not list(self.storage.iterdir())


@pytest.fixture
def phone():
    """Freshly started, with an adb server that knows nothing of earlier tests."""
    subprocess.run([RIG / "adb/adb", "kill-server"], capture_output=True)
    s23 = RigPhone(5555, "SM-S911B")
    s23.stop()
    s23.start()
    yield s23
    s23.resize("1g")
    for flag in ("hot", "charging", "saver", "slow", "weak-gpu", "parked", "moved"):
        (s23.files / flag).unlink(missing_ok=True)
    for log in s23.files.glob("*.log"):
        log.unlink()


@pytest.fixture
def second_phone(monkeypatch):
    other = RigPhone(6001, "SM-A125F")
    monkeypatch.setenv("LUTNAS_PHONES", f"127.0.0.1:5555,{other.address}")
    yield other
    other.stop()


@pytest.fixture(params=["adb", "adb-shell"])
def transport(request, monkeypatch):
    if request.param == "adb-shell":
        folders = [f for f in os.environ["PATH"].split(":") if not Path(f, "adb").exists()]
        monkeypatch.setenv("PATH", ":".join(folders))


@pytest.fixture
def start():
    return Command


@pytest.fixture
def doctor():
    """Its checks by name, and the whole text."""

    def diagnose(*words, status=0):
        (command := Command("doctor", *words)).finish(status)
        return {check["check"]: check for check in json.loads(command.out)}, command.out

    return diagnose


@pytest.fixture
def run():
    return lambda *words, status=0: Command(*words).finish(status)
