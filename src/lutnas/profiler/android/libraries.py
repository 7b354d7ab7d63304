"""The makers' Android libraries: downloaded once, checked, and cached. Or the user's own copy."""

import hashlib
import io
import os
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from lutnas._util import home
from lutnas.errors import InputError, RunError
from lutnas.profiler.android.build import ABI

# Google's wheel exports the TfLite C API only in passing, so its version and hash are both pinned.
LITERT_WHEEL = "litert-lm-api==0.18.1"
LITERT_SHA256 = "95826534a48f79a8fbcc6b47838d1a85cbfdebe7f1c7939d98780167a74fb1de"
ONNXRUNTIME_VERSION = "1.29.0"
_MAVEN = "https://repo.maven.apache.org/maven2"
_OFFLINE = "Offline, give your own copy of the library as --runtime-lib."


@dataclass(frozen=True)
class Library:
    version: str
    file_names: tuple[str, ...]  # what it may be called in a folder or an archive
    download: Callable[[], bytes]

    def contents(self, own: str | None, abi: str) -> bytes:
        if own:
            return self.own_copy(own, abi)
        return home.cached(
            "android",
            f"{self.version}-{self.file_names[0]}",
            lambda: self._unpack(self.download(), ABI, "the download"),
        )

    def own_copy(self, own: str, abi: str = ABI) -> bytes:
        """From the file itself, a folder that holds it, or an .aar, .apk or wheel."""
        path = Path(own)
        if path.is_dir():
            named = [path / name for name in self.file_names]
            path = next((each for each in named if each.exists()), named[0])
        data = read_program(path, "--runtime-lib")
        return self._unpack(data, abi, own) if data.startswith(b"PK") else data

    def _unpack(self, archive: bytes, abi: str, origin: str) -> bytes:
        try:
            with zipfile.ZipFile(io.BytesIO(archive)) as files:
                names = [n for n in files.namelist() if n.rpartition("/")[2] in self.file_names]
                # An archive for several ABIs keeps each in a folder of that name.
                fitting = [
                    n for n in names if f"/{abi}/" in n or not n.startswith(("jni/", "lib/"))
                ]
                return files.read(fitting[0])
        except (zipfile.BadZipFile, IndexError):
            raise InputError(
                f"There is no {' or '.join(self.file_names)} for {abi} in {origin}. "
                "Give the library itself as --runtime-lib."
            ) from None


def read_program(path: Path, option: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check {option}.") from error


def fingerprint(data: bytes) -> str:
    """Stands for the version of a binary that does not tell its own."""
    return f"sha256-{hashlib.sha256(data).hexdigest()[:10]}"


def _download_litert() -> bytes:
    """Through pip, which knows the user's index, proxy and certificates."""
    with tempfile.TemporaryDirectory(prefix="lutnas-") as folder:
        command = [sys.executable, "-m", "pip", "download", LITERT_WHEEL, "--dest", folder]
        command += ["--no-deps", "--only-binary=:all:", "--platform=android_23_arm64_v8a"]
        done = subprocess.run([*command, "--no-input", "--quiet"], capture_output=True, text=True)
        wheels = [path.read_bytes() for path in Path(folder).glob("*.whl")]
    if not wheels:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise RunError(f"Cannot download {LITERT_WHEEL}: {cause}. {_OFFLINE}")
    return _checked(wheels[0], "sha256", LITERT_SHA256, LITERT_WHEEL)


def _download_onnxruntime() -> bytes:
    root, version = os.environ.get("LUTNAS_MAVEN_URL", _MAVEN).rstrip("/"), ONNXRUNTIME_VERSION
    folder = f"{root}/com/microsoft/onnxruntime/onnxruntime-android/{version}"
    url = f"{folder}/onnxruntime-android-{version}.aar"
    for algorithm in ("sha512", "sha256", "sha1"):  # only the last is compulsory there
        if (checksum := _get(f"{url}.{algorithm}")) and (archive := _get(url)):
            expected = checksum.decode(errors="replace").strip().partition(" ")[0].lower()
            return _checked(archive, algorithm, expected, url)
    raise RunError(f"Cannot find {url} with a checksum. {_OFFLINE}")


def _get(url: str) -> bytes | None:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return bytes(response.read())
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code == 404:
            return None
        raise RunError(f"Cannot download {url}: {error}. {_OFFLINE}") from error


def _checked(data: bytes, algorithm: str, expected: str, name: str) -> bytes:
    if hashlib.new(algorithm, data).hexdigest() != expected:
        raise RunError(f"{name} does not match its checksum, so it was thrown away. {_OFFLINE}")
    return data


LIBRARIES = {
    "litert": Library(
        "lm-0.18.1",
        ("liblitert-lm.so", "libtensorflowlite_jni.so", "libtensorflowlite_c.so", "libLiteRt.so"),
        _download_litert,
    ),
    "onnxruntime": Library(ONNXRUNTIME_VERSION, ("libonnxruntime.so",), _download_onnxruntime),
}
