"""A phone or a board: its cores, whether it is fit to be timed, and waiting for it."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, sleep
from typing import Any, ClassVar, NamedTuple

from lutnas.devices.base import Device, Finding, Health, LostError
from lutnas.devices.link import Finished, Link
from lutnas.errors import InputError, RunError
from lutnas.progress import OnProgress, Progress

# What Linux says of its cores and memory. Any answer may be missing.
QUESTIONS = (
    "cat /proc/cpuinfo",
    "grep -H . /sys/devices/system/cpu/cpu[0-9]*/cpufreq/cpuinfo_max_freq",
    "cat /proc/meminfo",
    "cat /proc/sys/kernel/random/boot_id",
)
# Arm's and Qualcomm's efficiency cores, which rank last whatever their clock.
_SMALL_PARTS = {"0xd03", "0xd04", "0xd05", "0xd46", "0xd80", "0x801", "0x803", "0x805"}

THROTTLING = 2  # Android's thermal status "moderate". A charging phone reaches 1 at 35 C
HOT_BATTERY_C = 42
LOW_BATTERY_PERCENT = 15
COOLING_S = 900
STORAGE_BYTES = 10**9
_CHECK_EVERY_S = 3
_HANDSHAKE_S = 10
_OVERRIDE = "To time it as it is, set LUTNAS_IGNORE_HEAT=1."


class Cluster(NamedTuple):
    """Cores of one design and one clock."""

    cores: tuple[int, ...]
    khz: int | None

    def __str__(self) -> str:
        clock = f" at {self.khz / 1e6:.2f} GHz" if self.khz else ""
        return f"{','.join(map(str, self.cores))}{clock}"


def read_clusters(cpuinfo: str, frequencies: str) -> list[Cluster]:
    """Group the cores by design and clock, and return the clusters slowest first.

    `frequencies` has lines of `.../cpuN/cpufreq/cpuinfo_max_freq:KHZ`.
    """
    listed = re.findall(r"/cpu(\d+)/\S*:(\d+)\s*$", frequencies, re.M)
    khz = {int(core): int(clock) for core, clock in listed}
    parts = {}
    for number, fields in re.findall(r"^processor\s*: (\d+)\s*$((?:\n.+)*)", cpuinfo, re.M):
        named = re.search(r"^CPU part\s*: (\S+)", fields, re.M)
        parts[int(number)] = named[1] if named else ""
    # An offline core is missing from cpuinfo. It gets the design of the nearest core of its clock.
    for offline in khz.keys() - parts.keys():
        alike = [core for core in parts if khz.get(core) == khz[offline]]
        parts[offline] = parts[min(alike, key=lambda c: abs(c - offline))] if alike else ""
    groups = defaultdict(list)
    for core, part in sorted(parts.items()):
        groups[part, khz.get(core)].append(core)

    def speed(cores: list[int]) -> tuple[bool, int, str, int]:
        part = parts[cores[0]]
        clock = khz.get(cores[0], 0)
        # At one clock, the later design is the faster. With no clocks, the later cores are.
        return (part not in _SMALL_PARTS, clock, part if clock else "", cores[0])

    slowest_first = sorted(groups.values(), key=speed)
    return [Cluster(tuple(cores), khz.get(cores[0])) for cores in slowest_first]


def room_for_models(meminfo: str, most_bytes: int) -> int:
    """Return a third of the available memory, up to `most_bytes`. Assume 2 GB if unreported."""
    match = re.search(r"^MemAvailable: +(\d+) kB", meminfo, re.MULTILINE)
    available = 1024 * int(match[1]) if match else 0
    return min(most_bytes, (available or 2**31) // 3)


def label(text: str) -> str:
    """Make text from a device safe for a table and a terminal: printable, trimmed and short."""
    return "".join(filter(str.isprintable, text)).strip()[:80]


@dataclass
class RemoteMachine(Device):
    link: Link
    clusters: list[Cluster]
    scratch_prefix: str  # the start of the paths of our folders on it, which needs no shell quoting
    is_remote = True
    how_to_cool: ClassVar[str]
    _checked_at: float = field(default=-_CHECK_EVERY_S, init=False, repr=False)
    _warnings: set[str] = field(default_factory=set, init=False, repr=False)

    @property
    def details(self) -> dict[str, Any]:
        return {"clusters": [list(cluster.cores) for cluster in self.clusters]}

    def choose_cores(self, cores: str | None, threads: int) -> str:
        cores = cores or ("big" if self.clusters else "any")
        if cores == "any":
            return cores
        numbers = self.core_numbers(cores)
        if threads > len(numbers):
            raise InputError(
                f"{threads} threads would share the {len(numbers)} of --cores {cores}. "
                f"List more cores; {self.name} has {self._layout}."
            )
        return cores

    def core_numbers(self, cores: str) -> list[int]:
        """Return the numbers of the cores in a named cluster or a list. "any" gives no numbers."""
        every = [core for cluster in self.clusters for core in cluster.cores]
        between = self.clusters[1:-1]
        named = {"little": self.clusters[:1], "mid": between[-1:], "big": self.clusters[-1:]}
        if cores == "any":
            return []
        if named.get(cores):
            return list(named[cores][0].cores)
        if set(cores.split(",")) <= set(map(str, every)):
            return [int(core) for core in cores.split(",")]
        kinds = ", ".join(kind for kind in named if named[kind])
        raise InputError(
            f"{self.name} has no cores {cores!r}. Use {kinds}, any, or a list from {self._layout}."
        )

    def run(self, command: str, timeout_s: float = 30) -> Finished:
        return self.link.run(command, timeout_s)

    def free_bytes(self) -> int | None:
        folder = self.scratch_prefix.rpartition("/")[0]
        with suppress(ValueError):
            blocks, block_size = self.run(f"stat -f -c '%a %S' {folder}").output.split()
            return int(blocks) * int(block_size)
        return None

    def examine(self) -> list[Finding]:
        health = self.health()
        fix = f"{self.how_to_cool}. {_OVERRIDE}" if _is_hot(health) else ""
        return [
            Finding.of_storage(self.free_bytes(), STORAGE_BYTES),
            Finding("heat", _heat(health), fix, is_fatal=not _ignores_heat()),
        ]

    def settle(self, on_progress: OnProgress) -> Health | None:
        if monotonic() - self._checked_at < _CHECK_EVERY_S:
            return None
        health = self.health()
        if _is_hot(health) and _ignores_heat():
            self._warn(f"{self.name} is hot, so it may hold its clocks down.", on_progress)
        elif _is_hot(health):
            health = self._cool(health, on_progress)
        if (health.battery_percent or 100) <= LOW_BATTERY_PERCENT:
            self._warn(
                f"{self.name}'s battery is low, so it may hold its clocks down.", on_progress
            )
        self._checked_at = monotonic()
        return health

    def recover(self, patience_s: float, on_progress: OnProgress) -> bool:
        if self._answers():
            return False
        on_progress(Progress(f"{self.name} is gone; waiting up to {patience_s:g} s for it."))
        began = reset_at = monotonic()
        while (now := monotonic()) < began + patience_s:
            on_progress(Progress("Reconnecting", (now - began) / patience_s))
            is_overdue = now > reset_at + _HANDSHAKE_S
            if is_overdue:
                reset_at = now
            self.link.reconnect(is_overdue)
            sleep(1)
            if self._answers():
                return True
        raise RunError(
            f"{self.name} did not come back. Connect it and run this again; finished work is kept."
        )

    def _cool(self, health: Health, on_progress: OnProgress) -> Health:
        """Wait up to `COOLING_S` for the device to cool, and return its health then."""
        waiting = f"{self.name} is hot ({_heat(health)}); waiting for it to cool. {_OVERRIDE}"
        on_progress(Progress(waiting))
        began = monotonic()
        while _is_hot(health):
            share_waited = (monotonic() - began) / COOLING_S
            if share_waited > 1:
                raise RunError(
                    f"{self.name} is still hot ({_heat(health)}). {self.how_to_cool}, and run this "
                    f"again; finished work is kept. {_OVERRIDE}"
                )
            on_progress(Progress("Cooling", share_waited))
            sleep(_CHECK_EVERY_S)
            health = self.health()
        return health

    def _warn(self, message: str, on_progress: OnProgress) -> None:
        """Show a warning, unless it has been shown before."""
        if message not in self._warnings:
            self._warnings.add(message)
            on_progress(Progress(message))

    @property
    def _layout(self) -> str:
        return "; ".join(map(str, self.clusters))

    def _answers(self) -> bool:
        try:
            return self.run("true", timeout_s=5).status == 0
        except LostError:
            return False


def _ignores_heat() -> bool:
    return os.environ.get("LUTNAS_IGNORE_HEAT", "0") not in ("", "0")


def _is_hot(health: Health) -> bool:
    return (health.thermal_status or 0) >= THROTTLING or (health.battery_c or 0) >= HOT_BATTERY_C


def _heat(health: Health) -> str:
    """Describe the temperatures and thermal status that the device reported."""
    parts = {
        "thermal status {}": health.thermal_status,
        "hottest sensor at {:.0f} C": health.hottest_c,
        "battery at {:.0f} C": health.battery_c,
    }
    told = [words.format(value) for words, value in parts.items() if value is not None]
    return ", ".join(told) or "it tells no temperature"
