"""A connection to one phone or board, whichever way it is made."""

from contextlib import closing
from typing import NamedTuple, Protocol

from lutnas.devices.base import Channel, LostError

_MARKER = "lutnas-status "
_SEPARATOR = "lutnas-next"
_MAX_LINES = 100_000


class Finished(NamedTuple):
    status: int
    output: str


class Link(Protocol):
    serial: str  # or address

    def open(self, command: str) -> Channel:
        """Start a shell command, with its input and output open to us."""

    def push(self, data: bytes, path: str, timeout_s: float) -> None:
        """Raises `LostError` if the link fails, and `RunError` if the device refuses."""

    def reconnect(self, is_overdue: bool) -> None:
        """One attempt, which may fail in silence. A handshake is left alone until overdue."""

    def run(self, command: str, timeout_s: float = 30) -> Finished:
        with closing(self.open(marked(command))) as shell:
            return read_marked(shell, timeout_s)

    def ask(self, *commands: str) -> list[str]:
        """The output of each, in one round trip."""
        answers = self.run(f"; echo {_SEPARATOR}; ".join(commands)).output.split(f"{_SEPARATOR}\n")
        return [*answers, *[""] * len(commands)][: len(commands)]


def marked(command: str, source: str = "</dev/null") -> str:
    """The marker carries the status, which some transports lack, and proves the output whole."""
    return f"({command}) {source} 2>&1; s=$?; printf '\\n{_MARKER}%d\\n' $s"


def read_marked(shell: Channel, timeout_s: float) -> Finished:
    lines: list[str] = []
    while len(lines) < _MAX_LINES:
        line = shell.readline(timeout_s).decode(errors="replace").rstrip("\r\n")
        if line.startswith(_MARKER) and line[len(_MARKER) :].isdecimal():
            return Finished(int(line[len(_MARKER) :]), "\n".join(lines))
        lines.append(line)
    raise LostError(f"a command on the device would not stop printing {lines[-1][:80]!r}")
