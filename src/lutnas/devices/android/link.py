"""A connection to one phone, whichever way it is made."""

from contextlib import closing
from typing import NamedTuple, Protocol

from lutnas.devices.base import Channel, LostError

_MARKER = "lutnas-status "
_MAX_LINES = 100_000


class Link(Protocol):
    serial: str

    def open(self, command: str) -> Channel:
        """Start a shell command, with its input and output open to us."""

    def push(self, data: bytes, path: str, timeout_s: float) -> None:
        """Raises `LostError` if the link fails, and `RunError` if the phone refuses."""

    def reconnect(self) -> None:
        """One attempt, which may fail in silence."""


class Sighting(NamedTuple):
    """A phone that a transport can see. It is ready, with a link, or it has a problem."""

    serial: str
    link: Link | None
    problem: str = ""


class Finished(NamedTuple):
    status: int
    output: str


def run(link: Link, command: str, timeout_s: float = 30) -> Finished:
    """The marker carries the status, which one transport lacks, and proves the output whole."""
    with closing(link.open(f"({command}) </dev/null 2>&1; printf '\\n{_MARKER}%d\\n' $?")) as shell:
        lines: list[str] = []
        while len(lines) < _MAX_LINES:
            line = shell.readline(timeout_s).decode(errors="replace").rstrip("\r\n")
            if line.startswith(_MARKER) and line[len(_MARKER) :].isdecimal():
                return Finished(int(line[len(_MARKER) :]), "\n".join(lines))
            lines.append(line)
    raise LostError(f"a command on the phone would not stop printing {lines[-1][:80]!r}")


def advice(state: str) -> str:
    """For a state as adb words it, or `busy`."""
    if state.startswith(("unauthorized", "authorizing")):
        return "is not authorised. Unlock it, and accept the prompt to allow USB debugging."
    if state.startswith("no permissions"):
        return (
            "cannot be opened by this user. Install udev rules for it (on Debian, the package "
            "android-sdk-platform-tools-common), join the plugdev group, and plug it in again."
        )
    if state.startswith(("offline", "connecting")):
        return "is offline. Plug it in again, or turn USB debugging off and on."
    if state == "busy":
        return (
            "has its USB interface held by another program, most likely an adb server. "
            "Put adb on PATH so that lutnas shares it, or stop it with: adb kill-server"
        )
    return f"is in the state {state!r}. Start Android as usual, with USB debugging on."
