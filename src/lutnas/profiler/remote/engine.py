"""What the engines of phones and boards share: our folder there, and a start with a self-test."""

import base64
import binascii
import hashlib
import secrets
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lutnas.conditions import Conditions
from lutnas.devices import Device
from lutnas.devices.base import LostError
from lutnas.devices.remote import RemoteMachine
from lutnas.errors import InputError, RunError
from lutnas.profiler.engine import Engine, RefusedError, Timer, self_test, timeout_s

_LARGE_BYTES = 2**19
_PART_BYTES = 2**19


class RemoteFolder:
    """Our folder on a device. Only names of our own making become paths in it."""

    def __init__(self, machine: RemoteMachine) -> None:
        self.machine = machine
        self._stale: list[str] = []
        self.path = f"{machine.scratch_prefix}{secrets.token_hex(4)}"
        self.program = f"{self.path}/program"
        # The sweep also clears what an earlier run left when its link was lost. The caller holds
        # the lock. A process is killed only if it still runs from our folder, as IDs are reused.
        self._sweep = (
            f"for d in {machine.scratch_prefix}*; do p=$(cat $d/pid 2>/dev/null) && "
            'grep -qsF "$d/" /proc/$p/cmdline && kill -9 $p; rm -rf "$d"; done'
        )
        self._do(f"{self._sweep}; mkdir -p {self.path}")

    def install(self, program: bytes) -> None:
        self.put("program", program)
        self._do(f"chmod 700 {self.program}")

    def tracked(self, command: str) -> str:
        """Wrap `command` so that `close` can find its process, whose ID is left in `$pid`."""
        return f"exec 3<&0; {command} <&3 & pid=$!; echo $pid >{self.path}/pid; wait $pid"

    def put(self, name: str, content: bytes | Path) -> str:
        """Copy content into the folder, and return its path on the device."""
        data = content.read_bytes() if isinstance(content, Path) else content
        path = f"{self.path}/{name}"
        # Check for room first: a full phone may stall a large transfer rather than refuse it.
        if len(data) > _LARGE_BYTES and self._lacks_room(len(data)):
            raise self._full("it is full")
        try:
            self.machine.link.push(data, path, max(timeout_s(), 60))
        except LostError:
            raise
        except RunError as error:
            raise self._full(str(error)) from error
        return path

    def remove(self, path: str) -> None:
        """Queue a file for deletion. Files are deleted in batches, to save round trips."""
        self._stale.append(path)
        if len(self._stale) >= 16:
            self._do(f"rm -f {' '.join(self._stale)}")
            self._stale.clear()

    @contextmanager
    def holding(self, name: str, content: bytes | Path) -> Iterator[str]:
        path = self.put(f"{secrets.token_hex(3)}-{name}", content)
        yield path
        self.remove(path)

    def read(self, path: str) -> bytes:
        """Read a file from the device in parts, since a command's output is limited."""
        parts: list[bytes] = []
        try:
            while not parts or len(parts[-1]) == _PART_BYTES:
                rest = f"tail -c +{len(parts) * _PART_BYTES + 1} {path} 2>/dev/null"
                part = f"{rest} | head -c {_PART_BYTES}"
                parts.append(base64.b64decode(self._do(f"test -f {path} && {part} | base64")))
            return b"".join(parts)
        except binascii.Error as error:
            raise LostError(f"a file came back damaged ({error})") from error

    def close(self) -> None:
        with suppress(LostError):
            self.machine.run(self._sweep, timeout_s=5)

    def _do(self, command: str) -> str:
        """Run a command on the device and return its output. Raise if it fails."""
        status, output = self.machine.run(command)
        if status:
            raise RunError(
                f"{self.machine.name} refused to use {self.path}: {output.strip()[:200]}. "
                "Check that it has free storage."
            )
        return output

    def _full(self, cause: str) -> RunError:
        return RunError(
            f"Cannot copy a file to {self.machine.name}: {cause}. Free 1 GB of its storage and "
            "run this again; finished work is kept."
        )

    def _lacks_room(self, size: int) -> bool:
        free = self.machine.free_bytes()
        return free is not None and free < size


class RemoteEngine(Engine):
    """Copies a program to a phone or a board, starts it, and tests it."""

    def start(self, device: Device, conditions: Conditions) -> Timer:
        assert isinstance(device, RemoteMachine)
        mask = sum(1 << core for core in device.core_numbers(conditions.cores))
        folder = RemoteFolder(device)
        timer: Timer | None = None
        try:
            timer = self._start_in(folder, conditions, mask)
            self_test(timer, conditions, device.name, feeds_ones=self.launches_each_visit)
            self._passed_self_test()
        except BaseException as error:
            (timer or folder).close()
            if isinstance(error, RefusedError):
                raise RunError(
                    f"{self.runtime.name} did not start on {device.name}: {error}. "
                    "Check that the programs and libraries given were built for it."
                ) from error
            raise
        return timer

    def _passed_self_test(self) -> None:
        """Take note that the program works."""

    @abstractmethod
    def _start_in(self, folder: RemoteFolder, conditions: Conditions, mask: int) -> Timer:
        """Install the program, and return its timer. `mask` has a bit for each core, or is 0."""


def read_program(path: Path, option: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check {option}.") from error


def fingerprint(data: bytes) -> str:
    """Return a hash that serves as the version of a binary that does not report one."""
    return f"sha256-{hashlib.sha256(data).hexdigest()[:10]}"
