"""Our folder on a phone or a board. Only names of our own making become paths in it."""

import base64
import binascii
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lutnas.devices.base import LostError
from lutnas.devices.remote.machine import RemoteMachine
from lutnas.errors import RunError
from lutnas.profiler.engine import timeout_s

_LARGE_BYTES = _PART_BYTES = 2**19


class RemoteFolder:
    def __init__(self, machine: RemoteMachine) -> None:
        self._machine = machine
        self._stale: list[str] = []
        self.path = f"{machine.scratch_prefix}{secrets.token_hex(4)}"
        self.program = f"{self.path}/program"
        # Also clears what an earlier run left when its link was lost. The caller holds the lock.
        # A process is killed only if it still runs from our folder: its number may be another's.
        self._sweep = (
            f"for d in {machine.scratch_prefix}*; do p=$(cat $d/pid 2>/dev/null) && "
            'grep -qsF "$d/" /proc/$p/cmdline && kill -9 $p; rm -rf "$d"; done'
        )
        self._do(f"{self._sweep}; mkdir -p {self.path}")

    def install(self, program: bytes) -> None:
        self.put("program", program)
        self._do(f"chmod 700 {self.program}")

    def tracked(self, command: str) -> str:
        """`command` run so that `close` can find it. Its number is left in `$pid`."""
        return f"exec 3<&0; {command} <&3 & pid=$!; echo $pid >{self.path}/pid; wait $pid"

    def put(self, name: str, content: bytes | Path) -> str:
        data = content.read_bytes() if isinstance(content, Path) else content
        path = f"{self.path}/{name}"
        # Asked first, because a full phone may stall a large transfer rather than refuse it.
        if len(data) > _LARGE_BYTES and self._lacks_room(len(data)):
            raise self._full("it is full")
        try:
            self._machine.link.push(data, path, max(timeout_s(), 60))
        except LostError:
            raise
        except RunError as error:
            raise self._full(str(error)) from error
        return path

    def remove(self, path: str) -> None:
        self._stale.append(path)
        if len(self._stale) >= 16:  # in one round trip
            self._do(f"rm -f {' '.join(self._stale)}")
            self._stale.clear()

    @contextmanager
    def holding(self, name: str, content: bytes | Path) -> Iterator[str]:
        path = self.put(f"{secrets.token_hex(3)}-{name}", content)
        yield path
        self.remove(path)

    def read(self, path: str) -> bytes:
        """In parts, since a command may print only so much."""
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
            self._machine.run(self._sweep, timeout_s=5)

    def _do(self, command: str) -> str:
        status, output = self._machine.run(command)
        if status:
            raise RunError(
                f"{self._machine.name} refused to use {self.path}: {output.strip()[:200]}. "
                "Check that it has free storage."
            )
        return output

    def _full(self, cause: str) -> RunError:
        return RunError(
            f"Cannot copy a file to {self._machine.name}: {cause}. Free 1 GB of its storage and "
            "run this again; finished work is kept."
        )

    def _lacks_room(self, size: int) -> bool:
        return (free := self._machine.free_bytes()) is not None and free < size
