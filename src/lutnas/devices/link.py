"""Talking to a program: through a pipe on this computer, or a link to a phone or a board."""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, NamedTuple, Protocol

from lutnas.devices.base import LostError

_MARKER = "lutnas-status "
_SEPARATOR = "lutnas-next"
_MAX_LINES = 100_000


class Finished(NamedTuple):
    status: int
    output: str


class Channel(Protocol):
    def send(self, data: bytes) -> None: ...

    def readline(self, timeout_s: float) -> bytes:
        """Return a whole line or raise `LostError`, since a cut-off time would read as short."""

    def close(self) -> None: ...


class Link(Protocol):
    serial: str  # a phone's serial, or an address

    def open(self, command: str) -> Channel:
        """Start a shell command, with its input and output open to us."""

    def push(self, data: bytes, path: str, timeout_s: float) -> None:
        """Write a file on the device.

        Raise `LostError` if the link fails, and `RunError` if the device refuses the file.
        """

    def reconnect(self, is_overdue: bool) -> None:
        """Try once to reconnect, which may fail silently.

        A handshake in progress is left alone until it is overdue.
        """

    def run(self, command: str, timeout_s: float = 30) -> Finished:
        with closing(self.open(marked(command))) as shell:
            return read_marked(shell, timeout_s)

    def ask(self, *commands: str) -> list[str]:
        """Run several commands in one round trip, and return the output of each."""
        script = f"; echo {_SEPARATOR}; ".join(commands)
        answers = self.run(script).output.split(f"{_SEPARATOR}\n")
        padded = answers + [""] * len(commands)
        return padded[: len(commands)]


def marked(command: str, source: str = "</dev/null") -> str:
    """Wrap a command so that its output ends with a marker line holding its exit status.

    Some transports give no exit status. The marker also proves that the output is complete.
    """
    return f"({command}) {source} 2>&1; s=$?; printf '\\n{_MARKER}%d\\n' $s"


def read_marked(shell: Channel, timeout_s: float) -> Finished:
    """Read the output of a `marked` command up to its marker, and return it with the status."""
    lines: list[str] = []
    while len(lines) < _MAX_LINES:
        line = shell.readline(timeout_s).decode(errors="replace").rstrip("\r\n")
        status = line.removeprefix(_MARKER)
        if line.startswith(_MARKER) and status.isdecimal():
            return Finished(int(status), "\n".join(lines))
        lines.append(line)
    raise LostError(f"a command on the device would not stop printing {lines[-1][:80]!r}")


class Pipe:
    """A `Channel` to a process on this computer."""

    def __init__(self, command: Sequence[str], name: str = "the worker", **options: Any) -> None:
        self._name = name
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, **options
        )
        Thread(target=self._listen, daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def send(self, data: bytes) -> None:
        # A thread writes, since a hung process would block a long write past any timeout.
        Thread(target=self._write, args=(data,), daemon=True).start()

    def readline(self, timeout_s: float) -> bytes:
        try:
            line = self._lines.get(timeout=timeout_s)
        except Empty:
            raise LostError(f"{self._name} gave no answer in {timeout_s:g} s") from None
        if line is None:
            raise LostError(self._last_words())
        return line

    def read_log(self) -> bytes:
        """Return all that the process has written to its standard error."""
        self._log.seek(0)
        return self._log.read()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _write(self, data: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # `readline` reports the missing answer
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _listen(self) -> None:
        """Queue each whole line of the process's output, and then None when the output ends."""
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._lines.put(line)
        self._lines.put(None)

    def _last_words(self) -> str:
        """Return a message with the process's exit status and its last line of standard error."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        log = self.read_log().decode(errors="replace").strip()
        last_line = log.rpartition("\n")[2][:300]
        message = f"{self._name} died with status {self._process.returncode}"
        return f"{message}: {last_line}" if last_line else message
