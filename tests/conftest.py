import json
import os
import shutil
import signal
import tempfile
from dataclasses import dataclass

import pytest
from pictures import QUICK, write_classes
from playwright.sync_api import sync_playwright
from standins import SOFTWARE_GPU, TINY

import lutnas
from lutnas.cli import main
from lutnas.profiler import spot_check, trial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before a test's own import of it, or its own agent


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Only the rig touches adb, nothing is shared with a real run, and no take is prolonged."""
    with pytest.MonkeyPatch.context() as patch:
        home = tmp_path_factory.mktemp("home")
        if "RIG" not in os.environ:
            patch.setenv("LUTNAS_NO_ADB", "1")
        patch.setenv("LUTNAS_HOME", str(home))
        patch.setenv("HF_HOME", str(home))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("VK_ICD_FILENAMES", SOFTWARE_GPU)
        patch.setenv("TMPDIR", str(home))
        # Started as a shell's background job, we and our children would ignore Ctrl-C.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        patch.setattr(tempfile, "tempdir", None)
        patch.setattr(spot_check, "MIN_SECONDS", 0)
        patch.setattr(trial, "SECONDS", 0.05)
        patch.setattr(trial, "LONGEST_S", 0.05)
        yield


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LUTNAS_DATA", raising=False)
    return tmp_path / "lut_data"


@pytest.fixture(scope="session")
def first_profile(tmp_path_factory):
    """A real profile of this computer, made once."""
    progress = []
    folder = tmp_path_factory.mktemp("profiled")
    options = {"space": TINY, "resolution": 48, "classes": 10, "store": folder}
    return lutnas.profile("cpu", on_progress=progress.append, **options), progress


@pytest.fixture
def profiled(first_profile, store):
    """The path of this test's own copy of that table."""
    store.mkdir(exist_ok=True)
    return store / shutil.copy(first_profile[0].path, store)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for seed, (name, each) in enumerate({"labelled": 10, "rest": 20, "test": 10}.items()):
        write_classes(folder / name, each, seed)
    return folder


@pytest.fixture(scope="session")
def trained(photos, tmp_path_factory):
    """A real run, made once. Tests must not change it."""
    progress = []
    options = QUICK | {"steps": 60, "warmup_steps": 20, "batch": 8, "threshold": 0.8}
    options |= {"unlabelled": photos / "rest", "out": tmp_path_factory.mktemp("run")}
    return lutnas.train(photos / "labelled", on_progress=progress.append, **options), progress


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("LUTNAS_TEST_BROWSER") or shutil.which("chromium")
    assert program, "Install Chromium, or name a Chrome as LUTNAS_TEST_BROWSER."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Ran(status, *capsys.readouterr())

    return run
