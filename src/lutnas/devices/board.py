"""Linux boards and servers: which one a name means, what it is, and how hot it is."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from lutnas._util import home
from lutnas.conditions import Hardware
from lutnas.devices.base import MEMORY_BYTES, Device, DeviceFinder, Health, LostError
from lutnas.devices.link import Link
from lutnas.devices.local import describe_cpuinfo
from lutnas.devices.remote import (
    QUESTIONS,
    THROTTLING,
    RemoteMachine,
    label,
    read_clusters,
    room_for_models,
)
from lutnas.devices.ssh import SCHEME, Address, advice, link_to
from lutnas.errors import InputError, LutnasError, RunError

_ZONES = "/sys/class/thermal/thermal_zone*"
_FIRMWARE_LIMITS_C = {"cpu-thermal": 80}  # a Raspberry Pi throttles there, and tells Linux nothing
_ARMV8_2_FEATURES = {"atomics", "asimdhp"}  # as /proc/cpuinfo names them
_COOLS_A_PROCESSOR = re.compile(r"cpu|gpu|processor|powerclamp|idle", re.IGNORECASE)
_DUMMY_ZONES = {"PMIC-Die"}  # a Jetson's always reads 100 C


@dataclass
class Board(RemoteMachine):
    is_before_armv8_2: bool = False  # as a Cortex-A53, A57 or A72 is
    how_to_cool = "Give it a heat sink or a fan"

    @classmethod
    def describe(cls, link: Link) -> "Board":
        """Ask the machine behind a link for its model, system, cores and memory."""
        system, machine, bits, libc, host, model, cpuinfo, clocks, meminfo, boot = link.ask(
            "uname -sr",
            "uname -m",
            "getconf LONG_BIT",
            "ls /lib*/ld-linux*.so.* 2>/dev/null",
            "uname -n",
            "cat /sys/firmware/devicetree/base/model 2>/dev/null",
            *QUESTIONS,
        )
        abi = label(machine)
        if bits.strip() == "32":  # as Raspberry Pi OS may be, on a 64-bit kernel
            abi = f"32-bit {abi}"
        elif not libc.strip():
            abi = f"{abi} without glibc"
        model = re.sub(r" Rev [0-9.]+$", "", label(model))  # of the whole board, if it tells one
        processor = label(describe_cpuinfo(cpuinfo)) or "unknown processor"
        words = model or re.sub(r"\((R|TM)\)|@.*| \(.*", "", processor)
        host_tag = hashlib.sha256(host.encode()).hexdigest()[:6]
        return cls(
            name="-".join(re.findall(r"[a-z0-9]+", words.lower())) or "board",
            unit=f"{host.strip()} {boot.strip()}",
            hardware=Hardware("linux", ", ".join(filter(None, [model, processor])), f"Linux {abi}"),
            system=label(system).partition("-")[0],
            memory_bytes=room_for_models(meminfo, MEMORY_BYTES),
            link=link,
            clusters=read_clusters(cpuinfo, clocks),
            # In the user's home, since /tmp may forbid programs. Several hosts may share a home.
            scratch_prefix=f"./.lutnas-{host_tag}-",
            is_before_armv8_2=abi == "aarch64" and not set(cpuinfo.split()) >= _ARMV8_2_FEATURES,
        )

    def health(self) -> Health:
        files = ["*type", "*temp", "cdev*_trip_point", "cdev*/type"]
        paths = " ".join(f"{_ZONES}/{file}" for file in files)
        return read_zones(self.run(f"grep -Hs . {paths}").output)


def read_zones(listing: str) -> Health:
    """Parse lines of `.../thermal_zoneN/FILE:VALUE` into the board's health.

    A thermal zone throttles at its lowest passive trip point that slows a processor.
    """
    zones: dict[str, dict[str, str]] = defaultdict(dict)
    for zone, file, value in re.findall(r"/thermal_zone(\d+)/([\w/]+):(.*)\n", listing):
        zones[zone][file] = value
    readings = []
    for files in zones.values():
        kind = files.get("type", "")
        degrees = _degrees(files.get("temp", ""))
        if kind in _DUMMY_ZONES or not degrees:
            continue
        trips = filter(None, map(_degrees, _throttling_trips(files)))
        limit = min(trips, default=_FIRMWARE_LIMITS_C.get(kind, 150))
        readings.append((degrees, limit))
    if not readings:
        return Health(None, None, None, None)
    status = THROTTLING if any(degrees >= limit for degrees, limit in readings) else 0
    hottest_c = max(degrees for degrees, _ in readings)
    return Health(status, hottest_c, None, None)


def _throttling_trips(files: Mapping[str, str]) -> list[str]:
    """Return the temperatures of a zone's passive trips that drive a processor's cooling device.

    Other trips slow nothing: a Jetson Orin's at 70 C only warns of a hot surface.
    """
    temperatures = []
    for name, cooler in files.items():
        if name.endswith("/type") and _COOLS_A_PROCESSOR.search(cooler):
            trip = files.get(name.replace("/type", "_trip_point"))
            if files.get(f"trip_point_{trip}_type") == "passive":
                temperatures.append(files.get(f"trip_point_{trip}_temp", ""))
    return temperatures


def _degrees(thousandths: str) -> float | None:
    """Convert thousandths of a degree to degrees, or return None for an implausible reading."""
    is_number = re.fullmatch(r"[0-9]{4,6}", thousandths)
    return int(thousandths) / 1000 if is_number and int(thousandths) < 150_000 else None


class Boards(DeviceFinder):
    """A table holds no address, so the user's settings remember each board's."""

    kinds = ("linux",)
    advice = "Boards: ssh://USER@HOST."

    def is_address(self, name: str) -> bool:
        return name.lower().startswith(SCHEME)

    def table_name(self, name: str) -> str:
        if not self.is_address(name):
            return name
        return home.recall(f"board at {Address.parse(name)}") or name

    def survey(self) -> tuple[list[Device], list[str]]:
        """Return no boards, since a host is contacted only when the user names it or its table."""
        return [], []

    def find(self, name: str) -> Board | None:
        if not self.is_address(name):
            return None
        address = Address.parse(name)
        try:
            board = Board.describe(link_to(address))
        except LostError as error:
            raise RunError(f"{address} {advice(error)}") from error
        # If the settings cannot be saved, the board must later be given by address, and be on.
        with suppress(RunError):
            home.remember(f"board at {address}", board.name)
            home.remember(f"address of {board.hardware}", str(address))
        return board

    def private_words(self, name: str) -> list[str]:
        with suppress(InputError):
            address = Address.parse(name)
            return [str(address), address.host, address.user or ""]
        return []

    def like(self, hardware: Hardware, name: str) -> Mapping[str, Device]:
        if board := self.find(name):
            return {name: board}
        with suppress(LutnasError):  # the board may be off, just as a phone may be unplugged
            if board := self.find(home.recall(f"address of {hardware}") or ""):
                return {name: board}
        return {}
