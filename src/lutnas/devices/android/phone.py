"""One attached phone: what it is, which cores to use, and whether it is fit to be timed."""

from dataclasses import dataclass, field
from time import monotonic, sleep
from typing import Any

from lutnas.conditions import Hardware
from lutnas.devices.android import reports
from lutnas.devices.android.link import Finished, Link, run
from lutnas.devices.android.names import short_name
from lutnas.devices.base import Health, LostError
from lutnas.errors import InputError, RunError
from lutnas.progress import OnProgress, Progress

MEMORY_BYTES = 800 * 2**20  # of loaded models, which also bounds the storage that they take
HOT_BATTERY_C = 42
LOW_BATTERY_PERCENT = 15
COOLING_S = 900
_CHECK_EVERY_S = 3
_SEPARATOR = "lutnas-next"


@dataclass
class Phone:
    link: Link
    unit: str  # the same over every link to it
    model: str
    soc: str
    release: str
    abi: str
    clusters: list[reports.Cluster]
    memory_bytes: int
    is_remote = slowdowns_pass = True
    _checked_at: float = field(default=-_CHECK_EVERY_S, repr=False)
    _warned_of_battery: bool = field(default=False, repr=False)

    @classmethod
    def describe(cls, link: Link) -> "Phone":
        listed, cpuinfo, clocks, meminfo, boot = _ask(
            link,
            "getprop",
            "cat /proc/cpuinfo",
            "grep -H . /sys/devices/system/cpu/cpu[0-9]*/cpufreq/cpuinfo_max_freq",
            "cat /proc/meminfo",
            "cat /proc/sys/kernel/random/boot_id",
        )
        properties = reports.properties(listed)

        def first(*keys: str) -> str:
            value = next(filter(None, map(properties.get, keys)), "unknown")
            return "".join(filter(str.isprintable, value))[:80]

        return cls(
            link=link,
            unit=f"{properties.get('ro.serialno') or link.serial} {boot.strip()}",
            model=first("ro.product.model", "ro.product.vendor.model"),
            soc=first("ro.soc.model", "ro.hardware.chipname", "ro.board.platform"),
            release=first("ro.build.version.release"),
            abi=first("ro.product.cpu.abi"),
            clusters=reports.clusters(cpuinfo, clocks),
            memory_bytes=min(MEMORY_BYTES, (reports.available_bytes(meminfo) or 2**31) // 3),
        )

    @property
    def name(self) -> str:
        return short_name(self.model)

    @property
    def hardware(self) -> Hardware:
        # Without the release, so that `validate` can tell whether an update changed anything.
        return Hardware("android", f"{self.model} ({self.soc})", f"Android {self.abi}")

    @property
    def system(self) -> str:
        return f"Android {self.release}"

    @property
    def accelerators(self) -> dict[str, str]:
        return {"cpu": "android", "gpu": "android gpu"}

    @property
    def details(self) -> dict[str, Any]:
        clusters = [list(cluster.cores) for cluster in self.clusters]
        return {"serial": self.link.serial, "soc": self.soc, "clusters": clusters}

    def choose_cores(self, cores: str | None, threads: int) -> str:
        cores = cores or ("big" if self.clusters else "any")
        if cores != "any" and threads > len(numbers := self.core_numbers(cores)):
            raise InputError(
                f"{threads} threads would share the {len(numbers)} of --cores {cores}. "
                f"List more cores; {self.name} has {self._layout}."
            )
        return cores

    def core_numbers(self, cores: str) -> list[int]:
        every = [core for cluster in self.clusters for core in cluster.cores]
        named = {"little": self.clusters[:1], "mid": self.clusters[1:-1], "big": self.clusters[-1:]}
        if cores == "any":
            return []
        if named.get(cores):
            return [core for cluster in named[cores] for core in cluster.cores]
        if set(cores.split(",")) <= set(map(str, every)):
            return [int(core) for core in cores.split(",")]
        kinds = ", ".join(kind for kind in named if named[kind])
        raise InputError(
            f"{self.name} has no cores {cores!r}. Use {kinds}, any, or a list from {self._layout}."
        )

    def run(self, command: str, timeout_s: float = 30) -> Finished:
        return run(self.link, command, timeout_s)

    def settle(self, on_progress: OnProgress) -> Health | None:
        if monotonic() - self._checked_at < _CHECK_EVERY_S:
            return None
        health, deadline = self._health(), monotonic() + COOLING_S
        if _is_hot(health):
            on_progress(Progress(f"{self.name} is hot ({_heat(health)}); waiting for it to cool."))
        while _is_hot(health):
            if monotonic() > deadline:
                raise RunError(
                    f"{self.name} is still hot ({_heat(health)}). Take off its case, turn off its "
                    "screen, and run this again; finished work is kept."
                )
            on_progress(Progress("Cooling", 1 - (deadline - monotonic()) / COOLING_S))
            sleep(_CHECK_EVERY_S)
            health = self._health()
        if (health.battery_percent or 100) <= LOW_BATTERY_PERCENT and not self._warned_of_battery:
            self._warned_of_battery = True
            on_progress(Progress(f"{self.name}'s battery is low, so it may hold its clocks down."))
        self._checked_at = monotonic()
        return health

    def recover(self, patience_s: float, on_progress: OnProgress) -> bool:
        if self._answers():
            return False
        on_progress(Progress(f"{self.name} is gone; waiting up to {patience_s:g} s for it."))
        deadline = monotonic() + patience_s
        while monotonic() < deadline:
            on_progress(Progress("Reconnecting", 1 - (deadline - monotonic()) / patience_s))
            self.link.reconnect()
            sleep(1)
            if self._answers():
                return True
        raise RunError(
            f"{self.name} did not come back. Connect it and run this again; finished work is kept."
        )

    @property
    def _layout(self) -> str:
        return "; ".join(map(str, self.clusters))

    def _answers(self) -> bool:
        try:
            return self.run("true", timeout_s=5).status == 0
        except LostError:
            return False

    def _health(self) -> Health:
        return reports.health(*_ask(self.link, "dumpsys thermalservice", "dumpsys battery"))


def _ask(link: Link, *commands: str) -> list[str]:
    """The output of each, in one round trip."""
    answers = run(link, f"; echo {_SEPARATOR}; ".join(commands)).output.split(f"{_SEPARATOR}\n")
    return [*answers, *[""] * len(commands)][: len(commands)]


def _is_hot(health: Health) -> bool:
    return (health.thermal_status or 0) > 0 or (health.battery_c or 0) >= HOT_BATTERY_C


def _heat(health: Health) -> str:
    return f"thermal status {health.thermal_status}, battery at {health.battery_c} C"
