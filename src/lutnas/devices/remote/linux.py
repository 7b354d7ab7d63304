"""Reading what Linux says of cores and memory. Every part is optional, and nothing is invented."""

import re
from collections import defaultdict
from typing import NamedTuple

QUESTIONS = (
    "cat /proc/cpuinfo",
    "grep -H . /sys/devices/system/cpu/cpu[0-9]*/cpufreq/cpuinfo_max_freq",
    "cat /proc/meminfo",
    "cat /proc/sys/kernel/random/boot_id",
)
# Arm's and Qualcomm's efficiency cores, which rank last whatever their clock.
_SMALL_PARTS = {"0xd03", "0xd04", "0xd05", "0xd46", "0xd80", "0x801", "0x803", "0x805"}


class Cluster(NamedTuple):
    """Cores of one design and one clock."""

    cores: tuple[int, ...]
    khz: int | None

    def __str__(self) -> str:
        clock = f" at {self.khz / 1e6:.2f} GHz" if self.khz else ""
        return f"{','.join(map(str, self.cores))}{clock}"


def clusters(cpuinfo: str, frequencies: str) -> list[Cluster]:
    """Slowest first. `frequencies` has lines of `.../cpuN/cpufreq/cpuinfo_max_freq:KHZ`."""
    khz = {int(n): int(f) for n, f in re.findall(r"/cpu(\d+)/\S*:(\d+)\s*$", frequencies, re.M)}
    parts = {}
    for number, fields in re.findall(r"^processor\s*: (\d+)\s*$((?:\n.+)*)", cpuinfo, re.M):
        named = re.search(r"^CPU part\s*: (\S+)", fields, re.M)
        parts[int(number)] = named[1] if named else ""
    for offline in khz.keys() - parts.keys():  # like the nearest core with its clock
        alike = [core for core in parts if khz.get(core) == khz[offline]]
        parts[offline] = parts[min(alike, key=lambda c: abs(c - offline))] if alike else ""
    groups = defaultdict(list)
    for core, part in sorted(parts.items()):
        groups[part, khz.get(core)].append(core)

    def speed(cores: list[int]) -> tuple[bool, int, str, int]:
        part, clock = parts[cores[0]], khz.get(cores[0], 0)
        # At one clock, the later design is the faster. With no clocks, the later cores are.
        return (part not in _SMALL_PARTS, clock, part if clock else "", cores[0])

    return [Cluster(tuple(c), khz.get(c[0])) for c in sorted(groups.values(), key=speed)]


def room_for_models(meminfo: str, most_bytes: int) -> int:
    """A third of the available memory, which is taken as 2 GB where it is not told."""
    match = re.search(r"^MemAvailable: +(\d+) kB", meminfo, re.MULTILINE)
    available = 1024 * int(match[1]) if match else 0
    return min(most_bytes, (available or 2**31) // 3)


def label(text: str) -> str:
    """A device's own words, fit for a table and a terminal."""
    return "".join(filter(str.isprintable, text)).strip()[:80]
