"""Phones through the user's own adb, and so through its server."""

import re
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lutnas.devices.android.link import Sighting, advice
from lutnas.devices.android.names import ADDRESS
from lutnas.devices.base import Channel, LostError
from lutnas.devices.pipe import Pipe
from lutnas.errors import RunError


@dataclass
class ServerLink:
    serial: str

    def open(self, command: str) -> Channel:
        return Pipe(["adb", "-s", self.serial, "shell", "-T", command])

    def push(self, data: bytes, path: str, timeout_s: float) -> None:
        with tempfile.TemporaryDirectory(prefix="lutnas-") as folder:
            source = Path(folder, "file")
            source.write_bytes(data)
            # Weights do not compress, and trying is slower than the cable.
            done = _adb("-s", self.serial, "push", "-Z", str(source), path, timeout_s=timeout_s)
            if done.returncode and "-Z" in done.stdout:  # an adb from before compression
                done = _adb("-s", self.serial, "push", str(source), path, timeout_s=timeout_s)
        if done.returncode:
            raise (RunError if "remote " in done.stdout else LostError)(done.stdout.strip()[:300])

    def reconnect(self) -> None:
        with suppress(LostError):
            if ADDRESS.fullmatch(self.serial):
                _adb("disconnect", self.serial)
                _adb("connect", self.serial)
            else:
                _adb("-s", self.serial, "reconnect")


def sightings(addresses: list[str]) -> list[Sighting]:
    answers = {address: _adb("connect", address).stdout.strip() for address in addresses}
    listing = _adb("devices", "-l")
    if listing.returncode:
        raise RunError(f"adb failed: {listing.stdout.strip()[-300:]}. Try: adb kill-server")
    states = parse_devices(listing.stdout)
    seen = [
        Sighting(serial, ServerLink(serial))
        if state == "device"
        else Sighting(serial, None, advice(state))
        for serial, state in states.items()
    ]
    # A failed `adb connect` exits 0, so only the listing tells.
    return seen + [
        Sighting(address, None, f"cannot be reached ({answer}). Check the address and the port.")
        for address, answer in answers.items()
        if address not in states
    ]


def parse_devices(text: str) -> dict[str, str]:
    """Each serial's state."""
    _, title, rows = text.partition("List of devices attached")
    if not title:
        raise RunError(f"adb printed no list of devices: {text.strip()[:200]!r}")
    return dict(re.findall(r"^([^\s*]\S*)[ \t]+(no permissions|[a-z]+)\b", rows, re.MULTILINE))


def _adb(*arguments: str, timeout_s: float = 30) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["adb", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise LostError(f"adb gave no answer in {timeout_s:g} s") from None
