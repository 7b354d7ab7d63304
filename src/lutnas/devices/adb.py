"""Phones through the user's own adb, and advice for a phone that is not ready."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lutnas.devices.base import LostError
from lutnas.devices.link import Channel, Link, Pipe
from lutnas.errors import RunError

ADDRESS = re.compile(r"(?!cuda:)[A-Za-z0-9][A-Za-z0-9.-]*:[0-9]{2,5}")
# Where Android Studio puts the SDK on Linux, macOS and Windows.
_SDK_FOLDERS = ["~/Android/Sdk", "~/Library/Android/sdk", "~/AppData/Local/Android/Sdk"]
_STATES = (
    "device|offline|unauthorized|authorizing|connecting|no permissions|detached|bootloader|"
    "recovery|rescue|sideload|host|unknown"
)


class Sighting(NamedTuple):
    """A phone that was seen. It has a link if it is ready, and a problem if it is not."""

    serial: str
    link: Link | None
    problem: str = ""


def advice(state: str) -> str:
    """Return advice for one of adb's device states or `busy`, worded to follow a phone's name."""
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
            "has its USB interface held by another program, most likely the adb server of "
            "Android Studio. Put that adb on PATH or set ANDROID_HOME, so that lutnas shares it, "
            "or stop it with: adb kill-server"
        )
    return f"is in the state {state!r}. Start Android as usual, with USB debugging on."


def find_adb() -> str | None:
    """Return the path of adb, from PATH or an Android SDK, or None."""
    named = filter(None, map(os.environ.get, ["ANDROID_HOME", "ANDROID_SDK_ROOT"]))
    tools = [os.path.expanduser(f"{sdk}/platform-tools") for sdk in [*named, *_SDK_FOLDERS]]
    return shutil.which("adb") or shutil.which("adb", path=os.pathsep.join(tools))


def version() -> str:
    found = re.search(r"^Version (\S+)", _adb("version").stdout, re.MULTILINE)
    return found[1] if found else "of an unknown version"


@dataclass
class ServerLink(Link):
    serial: str

    def open(self, command: str) -> Channel:
        return Pipe([find_adb() or "adb", "-s", self.serial, "shell", "-T", command])

    def push(self, data: bytes, path: str, timeout_s: float) -> None:
        with tempfile.TemporaryDirectory(prefix="lutnas-") as folder:
            source = Path(folder, "file")
            source.write_bytes(data)
            # Weights do not compress, and trying is slower than the cable.
            done = _adb("-s", self.serial, "push", "-Z", str(source), path, timeout_s=timeout_s)
            if done.returncode and "-Z" in done.stdout:  # an old adb lacks this option
                done = _adb("-s", self.serial, "push", str(source), path, timeout_s=timeout_s)
        if done.returncode:
            message = done.stdout.strip()[:300]
            if "remote " in done.stdout:  # the phone refused the file
                raise RunError(message)
            raise LostError(message)

    def reconnect(self, is_overdue: bool) -> None:
        """Try once to reconnect, resetting a stuck connection only when it is overdue.

        A reset ends any handshake, and closes the phone's prompt to allow debugging.
        """
        with suppress(RunError):
            state = _states().get(self.serial)
            is_stuck = is_overdue and state in ("offline", "device")
            if not ADDRESS.fullmatch(self.serial):
                if is_stuck:
                    _adb("-s", self.serial, "reconnect")
            elif is_stuck or state in (None, "offline"):
                _connect_anew(self.serial)


def sightings(addresses: list[str]) -> list[Sighting]:
    """Connect to these addresses, and return the state of every phone that adb sees."""
    answers = {address: _adb("connect", address).stdout.strip() for address in addresses}
    states = _states()
    if stale := [address for address in addresses if states.get(address) == "offline"]:
        answers |= {address: _connect_anew(address) for address in stale}
        states = _states()
    seen = [
        Sighting(serial, ServerLink(serial))
        if state == "device"
        else Sighting(serial, None, advice(state))
        for serial, state in states.items()
    ]
    # A failed `adb connect` exits with 0, so only the listing shows the failure.
    unreachable = [
        Sighting(address, None, f"cannot be reached ({answer}). Check the address and the port.")
        for address, answer in answers.items()
        if address not in states
    ]
    return seen + unreachable


def parse_devices(text: str) -> dict[str, str]:
    """Parse the output of `adb devices` into a state for each serial."""
    _, title, rows = text.partition("List of devices attached")
    if not title:
        raise RunError(f"adb printed no list of devices: {text.strip()[:200]!r}")
    # A wireless serial may hold a space: "adb-XXX (2)._adb-tls-connect._tcp".
    return dict(re.findall(rf"^([^\s*].*?)[ \t]+({_STATES})(?!\S)", rows, re.MULTILINE))


def _states() -> dict[str, str]:
    listing = _adb("devices", "-l")
    if listing.returncode:
        raise RunError(f"adb failed: {listing.stdout.strip()[-300:]}. Try: adb kill-server")
    return parse_devices(listing.stdout)


def _connect_anew(address: str) -> str:
    """Disconnect, connect again and return adb's answer.

    `connect` returns only after its handshake, so this interrupts no handshake of ours.
    """
    _adb("disconnect", address)
    return _adb("connect", address).stdout.strip()


def _adb(*arguments: str, timeout_s: float = 30) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [find_adb() or "adb", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise LostError(f"adb gave no answer in {timeout_s:g} s") from None
