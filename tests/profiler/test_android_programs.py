"""The agent's build, and the downloads, against a local server."""

import hashlib
import io
import os
import shutil
import subprocess
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest

import lutnas
from lutnas.conditions import Conditions, Hardware
from lutnas.profiler.engine import Tools, find_engine
from lutnas.profiler.remote import agents, libraries
from lutnas.profiler.remote.agents import agent_binary
from lutnas.profiler.remote.libraries import ANDROID_ABI as ABI
from lutnas.profiler.remote.libraries import LIBRARIES, ONNXRUNTIME_VERSION


def archive(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as target:
        for name, content in files.items():
            target.writestr(name, content)
    return data.getvalue()


AAR = archive({f"jni/{abi}/libonnxruntime.so": abi for abi in ("x86", ABI)})
WHEEL = archive(
    {
        "litert_lm/liblitert-lm.so": "library",
        "litert_lm_api-0.18.1.dist-info/METADATA": "Metadata-Version: 2.1\n"
        "Name: litert-lm-api\nVersion: 0.18.1\n",
        "litert_lm_api-0.18.1.dist-info/WHEEL": "Wheel-Version: 1.0\n",
    }
)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    settings = {"LUTNAS_MAVEN_URL": url, "LUTNAS_HOME": str(tmp_path / "home"), "no_proxy": "*"}
    settings |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": url, "PIP_NO_CACHE_DIR": "1"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)

    def put(name, data):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    yield put
    server.shutdown()
    server.server_close()


def test_the_agent_builds_for_arm64_android():
    Path("agent").write_bytes(agent_binary(ABI))
    described = subprocess.check_output(["readelf", "-hldW", "agent"], text=True)
    for fact in ("AArch64", "/system/bin/linker64", "[libc.so]", "[libdl.so]", "PIE", "0x4000"):
        assert fact in described


def test_litert_is_checked_against_its_pin_and_downloaded_once(publish, monkeypatch):
    wheel = publish("litert-lm-api/litert_lm_api-0.18.1-py3-none-android_23_arm64_v8a.whl", WHEEL)
    with pytest.raises(lutnas.RunError, match="does not match its checksum"):
        LIBRARIES["android", "litert"].contents(None, ABI)
    monkeypatch.setitem(
        libraries.WHEEL_SHA256[libraries.LITERT_WHEEL], ABI, hashlib.sha256(WHEEL).hexdigest()
    )
    assert LIBRARIES["android", "litert"].contents(None, ABI) == b"library"
    wheel.unlink()
    assert LIBRARIES["android", "litert"].contents(None, ABI) == b"library"


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_onnxruntime_is_checked_against_its_publishers_checksum(publish, algorithm):
    folder = f"com/microsoft/onnxruntime/onnxruntime-android/{ONNXRUNTIME_VERSION}"
    name = f"{folder}/onnxruntime-android-{ONNXRUNTIME_VERSION}.aar"
    publish(name, AAR[:-1])
    publish(f"{name}.{algorithm}", f"{hashlib.new(algorithm, AAR).hexdigest()}  x.aar\n".encode())
    with pytest.raises(lutnas.RunError, match="does not match its checksum"):
        LIBRARIES["android", "onnxruntime"].contents(None, ABI)
    publish(name, AAR)
    assert LIBRARIES["android", "onnxruntime"].contents(None, ABI) == ABI.encode()


@pytest.mark.parametrize("runtime", ["litert", "onnxruntime"])
def test_a_failed_download_points_to_the_offline_way(publish, runtime):
    with pytest.raises(lutnas.RunError, match="--runtime-lib"):
        LIBRARIES["android", runtime].contents(None, ABI)


def test_the_users_own_library_may_be_an_archive():
    Path("app.aar").write_bytes(AAR)
    assert LIBRARIES["android", "onnxruntime"].contents("app.aar", "x86") == b"x86"
    with pytest.raises(lutnas.InputError, match=r"no liblitert-lm\.so"):
        LIBRARIES["android", "litert"].contents("app.aar", ABI)


def board_engine(library, **tools):
    board = Conditions(Hardware("linux", "a board", "Linux x86_64"), "onnxruntime")
    return find_engine(board, Tools(runtime_lib=library, **tools))


def test_a_boards_library_is_taken_from_an_archive_for_the_boards_abi():
    libraries_of = {f"lib/{abi}/libonnxruntime.so": abi for abi in (ABI, "x86_64")}
    Path("both.zip").write_bytes(archive(libraries_of))
    Path("one.zip").write_bytes(archive({"lib/x86_64/libonnxruntime.so": "x86_64"}))
    Path("bare.so").write_text("x86_64")
    assert len({board_engine(name).version for name in ("both.zip", "one.zip", "bare.so")}) == 1


def test_a_library_for_another_processor_is_refused_unless_the_agent_is_given_too():
    board = SimpleNamespace(name="shed")
    Path("arm.so").write_bytes(agent_binary(ABI))
    with pytest.raises(lutnas.InputError, match="Give a build for x86_64 as --runtime-lib"):
        board_engine("arm.so").check(board)
    board_engine("arm.so", agent="own").check(board)


def test_the_agent_is_built_again_after_its_compiler_or_a_header_changes(monkeypatch, tmp_path):
    monkeypatch.setenv("LUTNAS_HOME", str(tmp_path))
    monkeypatch.setattr(agents, "SOURCE", shutil.copytree(agents.SOURCE, tmp_path / "source"))
    monkeypatch.setattr(agents, "_build_for_android", lambda: os.urandom(8))
    first = agent_binary(ABI)
    assert agent_binary(ABI) == first
    monkeypatch.setattr(agents, "_compiler_version", lambda: "99")
    second = agent_binary(ABI)
    (agents.SOURCE / "libc.h").write_text("changed")
    assert len({first, second, agent_binary(ABI)}) == 3
