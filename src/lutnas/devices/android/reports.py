"""Reading what a phone says about itself. Every part is optional, and nothing is invented."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from lutnas.devices.base import Health

# Arm's and Qualcomm's efficiency cores, which rank last whatever their clock.
_SMALL_PARTS = {"0xd03", "0xd04", "0xd05", "0xd46", "0xd80", "0x801", "0x803", "0x805"}


class Cluster(NamedTuple):
    cores: tuple[int, ...]
    khz: int | None

    def __str__(self) -> str:
        clock = f" at {self.khz / 1e6:.2f} GHz" if self.khz else ""
        return f"{','.join(map(str, self.cores))}{clock}"


def properties(text: str) -> dict[str, str]:
    """From `getprop`."""
    return dict(re.findall(r"^\[([^\]\n]+)\]: \[(.*)\]\s*$", text, re.MULTILINE))


def clusters(cpuinfo: str, frequencies: str) -> list[Cluster]:
    """Slowest first. `frequencies` has lines of `.../cpuN/cpufreq/cpuinfo_max_freq:KHZ`."""
    khz = {int(n): int(f) for n, f in re.findall(r"/cpu(\d+)/\S*:(\d+)\s*$", frequencies, re.M)}
    parts = {}
    for number, fields in re.findall(r"^processor\s*: (\d+)\s*$((?:\n.+)*)", cpuinfo, re.M):
        named = re.search(r"^CPU part\s*: (\S+)", fields, re.M)
        parts[int(number)] = named[1] if named else ""
    groups = defaultdict(list)
    for core in sorted(parts.keys() | khz.keys()):
        # Like cores share a clock. With no clocks to read, the design tells them apart.
        part = parts.get(core, "")
        groups[part in _SMALL_PARTS, khz.get(core) or part].append(core)

    def speed(cores: list[int]) -> tuple[bool, int, int]:
        return (parts.get(cores[0]) not in _SMALL_PARTS, khz.get(cores[0], 0), cores[0])

    return [Cluster(tuple(c), khz.get(c[0])) for c in sorted(groups.values(), key=speed)]


def health(thermal: str, battery: str) -> Health:
    """From `dumpsys thermalservice` and `dumpsys battery`. Only whole lines count."""
    # The cached temperatures, which come first, can be 20 degrees off.
    current = re.search(r"^Current temperatures from HAL:\s*?\n((?:[ \t]+.*\n?)*)", thermal, re.M)
    temperatures = []
    for value in re.findall(r"Temperature\{mValue=([^,]+),", current[1] if current else ""):
        with suppress(ValueError):
            if math.isfinite(degrees := float(value)) and 0 < degrees < 150:
                temperatures.append(degrees)
    tenths = _whole_number(r"^ +temperature: (-?\d+)\s*\n", battery)
    return Health(
        thermal_status=_whole_number(r"^Thermal Status: (\d+)\s*\n", thermal),
        hottest_c=max(temperatures, default=None),
        battery_c=tenths / 10 if tenths else None,
        battery_percent=_whole_number(r"^ +level: (\d+)\s*\n", battery),
    )


def available_bytes(meminfo: str) -> int | None:
    kilobytes = _whole_number(r"^MemAvailable: +(\d+) kB", meminfo)
    return kilobytes and 1024 * kilobytes


def _whole_number(pattern: str, text: str) -> int | None:
    match = re.search(pattern, text, re.MULTILINE)
    return int(match[1]) if match else None
