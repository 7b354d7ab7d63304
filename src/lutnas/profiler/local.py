"""Runtimes on this computer: a Python worker, under our interpreter or the user's."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from lutnas._util import home
from lutnas._util.files import write_failure
from lutnas.conditions import Conditions
from lutnas.devices import Device
from lutnas.devices.base import LostError
from lutnas.devices.link import Pipe
from lutnas.errors import InputError, RunError
from lutnas.profiler.engine import Engine, RefusedError, Timer, self_test
from lutnas.profiler.gpu import GpuWorker
from lutnas.profiler.worker import Worker
from lutnas.runtimes.pytorch.gpu import check_gpu

_XNNPACK_PROBE = (
    "import torch.backends.xnnpack as x, torch; assert x.enabled; print(torch.__version__)"
)
_RUNNER_KEY = "local pytorch-mobile"


class LocalEngine(Engine):
    """Runs the installed runtime in a worker, under our own interpreter."""

    program = "worker"
    python = sys.executable

    def _find_runtime(self) -> str:
        if self.tools.runner:
            raise InputError(
                f"{self.runtime.name} needs no --runner on this computer. Leave it out."
            )
        for distribution in self.runtime.distributions:
            if version := _installed(distribution):
                return version
        raise self.runtime.missing()

    def start(self, device: Device, conditions: Conditions) -> Timer:
        settings = conditions.settings | {"device": device.name}
        server = Path(__file__).with_name("serve.py")
        session = self.runtime.session_script.with_name(self.backend.session)
        command = [self.python, str(server), str(session), json.dumps(settings)]
        try:
            return self._timer(Pipe(command), conditions)
        except (RefusedError, LostError, OSError) as error:
            raise RunError(
                f"{self.runtime.name} did not start: {error}. "
                f"To install it, run: {self.runtime.install}"
            ) from error

    def _timer(self, pipe: Pipe, conditions: Conditions) -> Timer:
        return Worker(pipe, _Folder(), self.runtime.suffix)


class LiteRtGpuEngine(LocalEngine):
    def _timer(self, pipe: Pipe, conditions: Conditions) -> Timer:
        worker = GpuWorker(pipe, _Folder(), pipe.read_log)
        try:
            self_test(worker, conditions, "this computer's GPU")
        except BaseException:
            worker.close()
            raise
        return worker


class OnnxCudaEngine(LocalEngine):
    def _find_runtime(self) -> str:
        version = super()._find_runtime()
        if not _installed("onnxruntime-gpu"):
            raise InputError(
                "ONNX Runtime's CUDA provider is not installed. "
                "Run: pip uninstall -y onnxruntime && pip install onnxruntime-gpu"
            )
        return version


class TorchCudaEngine(LocalEngine):
    def check(self, device: Device) -> None:
        check_gpu(device.name)


class LiteInterpreterEngine(LocalEngine):
    """Runs PyTorch Mobile under a Python whose torch has XNNPACK, which --runner gives once."""

    def _find_runtime(self) -> str:
        python = self.tools.runner or home.recall(_RUNNER_KEY) or sys.executable
        self.python = os.path.abspath(shutil.which(python) or python)  # a venv's link stays a link
        version = _xnnpack_torch_version(self.python)
        if not version:
            raise InputError(
                f"{self.runtime.name} needs a Python whose torch has XNNPACK, and {self.python} is "
                f"not one. Give one as --runner. On Debian: {self.runtime.install}"
            )
        if self.tools.runner:
            home.remember(_RUNNER_KEY, self.python)
        return version


class _Folder:
    def __init__(self) -> None:
        self._path = Path(tempfile.mkdtemp(prefix="lutnas-"))

    @contextmanager
    def holding(self, name: str, content: bytes | Path) -> Iterator[str]:
        if isinstance(content, Path):  # Use the file in place: its weights may lie beside it.
            yield str(content.absolute())
            return
        path = self._path / name
        try:
            path.write_bytes(content)
        except OSError as error:
            raise write_failure(path, error) from error
        try:
            yield str(path)
        finally:
            # Delete the file before the system flushes it to disk, which would disturb the timing.
            with suppress(OSError):
                path.unlink()

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def close(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)


def _installed(distribution: str) -> str | None:
    """Return the version of a distribution, or None if it is not installed."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@cache
def _xnnpack_torch_version(python: str) -> str | None:
    """Return the version of that Python's torch, or None if it has no torch with XNNPACK."""
    try:
        command = [python, "-c", _XNNPACK_PROBE]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if done.returncode:
        return None
    return done.stdout.decode(errors="replace").strip()[-40:]
