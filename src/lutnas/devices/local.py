"""The processors of this computer."""

import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lutnas.conditions import Hardware
from lutnas.errors import InputError


@dataclass(frozen=True)
class Device:
    name: str
    hardware: Hardware

    @property
    def accelerator(self) -> str:
        return "cpu"

    def check_cores(self, cores: str) -> None:
        if cores == "any":
            return
        if not hasattr(os, "sched_getaffinity"):
            raise InputError("This system cannot pin a process to cores. Leave out --cores.")
        available = [str(core) for core in sorted(os.sched_getaffinity(0))]
        if not set(cores.split(",")) <= set(available):
            raise InputError(
                f"{self.name} has no cores {cores!r}. List some of {','.join(available)}."
            )


def normalise_cores(cores: str) -> str:
    """One spelling for each set, so that `1,0` and `0-1` find the same table."""
    numbers: set[int] = set()
    for part in str(cores).split(","):
        if not (match := re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", part)):
            return cores
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ",".join(map(str, sorted(numbers))) or cores


def is_device_name(name: str) -> bool:
    return name == "cpu"


def attached() -> list[Device]:
    return [_cpu()]


def find(name: str) -> Device:
    return _cpu()


def find_matching(hardware: Hardware) -> Device | None:
    return next((device for device in attached() if device.hardware == hardware), None)


@cache
def _cpu() -> Device:
    return Device("cpu", Hardware("cpu", _cpu_model(), _platform()))


def _platform() -> str:
    return f"{platform.system()} {platform.machine()}"


def _cpu_model() -> str:
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    cpuinfo = Path("/proc/cpuinfo")
    described = describe_cpuinfo(cpuinfo.read_text()) if cpuinfo.exists() else ""
    return described or platform.processor() or "unknown processor"


def describe_cpuinfo(text: str) -> str:
    """The name and the design numbers, since clouds give many generations one name."""

    def field(name: str) -> str:
        values = re.findall(rf"^{name}\s*: *(.+)$", text, re.MULTILINE)
        return "+".join(sorted({" ".join(value.split()) for value in values}))

    labels = ("cpu family", "model", "CPU implementer", "CPU part")
    design = ", ".join(f"{label.split()[-1]} {field(label)}" for label in labels if field(label))
    return f"{field('model name')} ({design})".strip() if design else field("model name")
