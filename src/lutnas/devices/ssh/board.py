"""One Linux machine behind SSH: what it is, and what it says of its heat."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass

from lutnas.conditions import Hardware
from lutnas.devices.base import Health
from lutnas.devices.local import Processor, describe_cpuinfo
from lutnas.devices.remote import linux
from lutnas.devices.remote.link import Link
from lutnas.devices.remote.machine import THROTTLING, RemoteMachine

_ZONES = "/sys/class/thermal/thermal_zone*"
_FIRMWARE_LIMITS_C = {"cpu-thermal": 80}  # a Raspberry Pi throttles there, and tells Linux nothing
_DUMMY_ZONES = {"PMIC-Die"}  # a Jetson's always reads 100 C


@dataclass
class Board(RemoteMachine):
    model: str  # of the whole board, if it tells one
    processor: str
    system: str
    host_tag: str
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
            *linux.QUESTIONS,
        )
        abi = linux.label(machine)
        if bits.strip() == "32":  # as Raspberry Pi OS may be, on a 64-bit kernel
            abi = f"32-bit {abi}"
        elif not libc.strip():
            abi = f"{abi} without glibc"
        return cls(
            link=link,
            unit=f"{host.strip()} {boot.strip()}",
            abi=abi,
            clusters=linux.clusters(cpuinfo, clocks),
            memory_bytes=linux.room_for_models(meminfo, Processor.memory_bytes),
            model=re.sub(r" Rev [0-9.]+$", "", linux.label(model)),
            processor=linux.label(describe_cpuinfo(cpuinfo)) or "unknown processor",
            system=linux.label(system).partition("-")[0],
            host_tag=hashlib.sha256(host.encode()).hexdigest()[:6],
        )

    @property
    def name(self) -> str:
        words = self.model or re.sub(r"\((R|TM)\)|@.*| \(.*", "", self.processor)
        return "-".join(re.findall(r"[a-z0-9]+", words.lower())) or "board"

    @property
    def hardware(self) -> Hardware:
        model = ", ".join(filter(None, [self.model, self.processor]))
        return Hardware("linux", model, f"Linux {self.abi}")

    @property
    def scratch_prefix(self) -> str:
        """The start of our folders' paths, in the user's home since /tmp may forbid programs.

        It includes a tag for the host, since several hosts may share a home.
        """
        return f"./.lutnas-{self.host_tag}-"

    def health(self) -> Health:
        return read_zones(self.run(f"grep -Hs . {_ZONES}/*type {_ZONES}/*temp").output)


def read_zones(listing: str) -> Health:
    """Parse lines of `.../thermal_zoneN/FILE:VALUE` into the board's health.

    A thermal zone throttles at its lowest passive trip point.
    """
    zones: dict[str, dict[str, str]] = defaultdict(dict)
    for zone, file, value in re.findall(r"/thermal_zone(\d+)/(\w+):(.*)\n", listing):
        zones[zone][file] = value
    readings = []
    for files in zones.values():
        kind = files.get("type", "")
        degrees = _degrees(files.get("temp", ""))
        if kind in _DUMMY_ZONES or not degrees:
            continue
        passive = [name.replace("type", "temp") for name in files if files[name] == "passive"]
        trips = filter(None, (_degrees(files.get(name, "")) for name in passive))
        limit = min(trips, default=_FIRMWARE_LIMITS_C.get(kind, 150))
        readings.append((degrees, limit))
    if not readings:
        return Health(None, None, None, None)
    status = THROTTLING if any(degrees >= limit for degrees, limit in readings) else 0
    hottest_c = max(degrees for degrees, _ in readings)
    return Health(status, hottest_c, None, None)


def _degrees(thousandths: str) -> float | None:
    """Convert thousandths of a degree to degrees, or return None for an implausible reading."""
    is_number = re.fullmatch(r"[0-9]{4,6}", thousandths)
    return int(thousandths) / 1000 if is_number and int(thousandths) < 150_000 else None
