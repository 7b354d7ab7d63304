"""The makers' libraries: downloaded once, checked, and cached. Or the user's own copy."""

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
from functools import partial
from http.client import HTTPException
from pathlib import Path

from lutnas._util import home
from lutnas.errors import InputError, RunError
from lutnas.profiler.remote.engine import read_program

ANDROID_ABI = "arm64-v8a"
# Google's wheel exports the TfLite C API only in passing, so its version and hash are both pinned.
LITERT_WHEEL = "litert-lm-api==0.18.1"
ONNXRUNTIME_WHEEL = "onnxruntime==1.32.0"
WHEEL_SHA256 = {
    LITERT_WHEEL: {
        ANDROID_ABI: "95826534a48f79a8fbcc6b47838d1a85cbfdebe7f1c7939d98780167a74fb1de",
        "aarch64": "9c0e02bf7596693d9adbf6bfbb1bf08ae60c61abf9fa22dff19e5afe6af276f2",
        "x86_64": "b2fe9b9a87afe991a7b0d29615b0bfc3d41c7a0ac28e9c54436676482bca2e5b",
    },
    ONNXRUNTIME_WHEEL: {
        "aarch64": "e36c187006e7a7c8b8d6d57f1a209dd63f52430dca6c282b177718ad6b841054",
        "x86_64": "99e1074c4b2197accd5073052a465361be17b89c093b8ffb6e6bd8f986c52df8",
    },
}
ONNXRUNTIME_VERSION = "1.29.0"
_MAVEN = "https://repo.maven.apache.org/maven2"
_OFFLINE = "Offline, give your own copy of the library as --runtime-lib."


@dataclass(frozen=True)
class Library:
    version: str
    file_names: tuple[str, ...]  # how its name may begin, in a folder or an archive
    download: Callable[[str], bytes]  # an archive, for an ABI

    def contents(self, own: str | None, abi: str) -> bytes:
        """Return the user's own copy of the library, or else the cached download."""
        if own:
            return self.own_copy(own, abi)
        return home.cached(
            cache_kind(abi),
            f"{self.version}-{self.file_names[0]}",
            lambda: self._unpack(self.download(abi), abi, "the download"),
        )

    def own_copy(self, own: str, abi: str) -> bytes:
        """Read the library from its own file, a folder that holds it, or an .aar, .apk or wheel."""
        path = Path(own)
        if path.is_dir():
            named = (each for name in self.file_names for each in sorted(path.glob(f"{name}*")))
            path = next(named, path / self.file_names[0])
        data = read_program(path, "--runtime-lib")
        return self._unpack(data, abi, own) if data.startswith(b"PK") else data

    def _unpack(self, archive: bytes, abi: str, origin: str) -> bytes:
        """Return the library for this ABI from a zip archive."""
        try:
            with zipfile.ZipFile(io.BytesIO(archive)) as files:
                names = [n for n in files.namelist() if Path(n).name.startswith(self.file_names)]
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


def cache_kind(abi: str) -> str:
    return "android" if abi == ANDROID_ABI else f"linux-{abi}"


def _download_wheel(wheel: str, abi: str) -> bytes:
    """Download a wheel through pip, which knows the user's index, proxy and certificates."""
    linux = [f"manylinux_2_{minor}_{abi}" for minor in (27, 28)]
    platforms = ["android_23_arm64_v8a"] if abi == ANDROID_ABI else linux
    with tempfile.TemporaryDirectory(prefix="lutnas-") as folder:
        command = [sys.executable, "-m", "pip", "download", wheel, "--dest", folder, "--no-deps"]
        command += ["--only-binary=:all:", "--python-version=3.12", "--no-input", "--quiet"]
        command += [f"--platform={platform}" for platform in platforms]
        done = subprocess.run(command, capture_output=True, text=True)
        wheels = [path.read_bytes() for path in Path(folder).glob("*.whl")]
    if not wheels:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise RunError(f"Cannot download {wheel}: {cause}. {_OFFLINE}")
    return _checked(wheels[0], "sha256", WHEEL_SHA256[wheel][abi], wheel)


def _download_aar(abi: str) -> bytes:
    """Download ONNX Runtime's Android archive from Maven, and verify its checksum."""
    root = os.environ.get("LUTNAS_MAVEN_URL", _MAVEN).rstrip("/")
    version = ONNXRUNTIME_VERSION
    folder = f"{root}/com/microsoft/onnxruntime/onnxruntime-android/{version}"
    url = f"{folder}/onnxruntime-android-{version}.aar"
    for algorithm in ("sha512", "sha256", "sha1"):  # Maven requires only the last.
        checksum = _get(f"{url}.{algorithm}")
        if not checksum:
            continue
        if archive := _get(url):
            expected = checksum.decode(errors="replace").strip().partition(" ")[0].lower()
            return _checked(archive, algorithm, expected, url)
    raise RunError(f"Cannot find {url} with a checksum. {_OFFLINE}")


def _get(url: str) -> bytes | None:
    """Return the content at a URL, or None if the server answers 404."""
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return bytes(response.read())
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code == 404:
            return None
        raise RunError(f"Cannot download {url}: {error}. {_OFFLINE}") from error


def _checked(data: bytes, algorithm: str, expected: str, name: str) -> bytes:
    """Return `data` if it matches the checksum, and raise otherwise."""
    if hashlib.new(algorithm, data).hexdigest() != expected:
        raise RunError(f"{name} does not match its checksum, so it was thrown away. {_OFFLINE}")
    return data


_LITERT = Library(
    "lm-0.18.1",
    ("liblitert-lm.so", "libtensorflowlite_jni.so", "libtensorflowlite_c.so", "libLiteRt.so"),
    partial(_download_wheel, LITERT_WHEEL),
)
LIBRARIES = {  # by the kind of hardware, and the runtime
    ("android", "litert"): _LITERT,
    ("android", "onnxruntime"): Library(ONNXRUNTIME_VERSION, ("libonnxruntime.so",), _download_aar),
    ("linux", "litert"): _LITERT,
    ("linux", "onnxruntime"): Library(
        ONNXRUNTIME_WHEEL.partition("==")[2],
        ("libonnxruntime.so",),
        partial(_download_wheel, ONNXRUNTIME_WHEEL),
    ),
}
