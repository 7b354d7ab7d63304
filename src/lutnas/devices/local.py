"""The processors of this computer."""

import ctypes
import os
import platform
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from lutnas.conditions import Hardware
from lutnas.devices.base import MEMORY_BYTES, Device, DeviceFinder
from lutnas.errors import InputError

_NAME = re.compile(r"cpu|mps|cuda(:[0-9]{1,3})?")
_CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


class Processor(Device):
    """It reports no heat, as there is no portable way. The reference networks show its effect."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        system = f"{platform.system()} {platform.release().partition('-')[0]}"
        super().__init__(name, name, hardware, system, MEMORY_BYTES)

    def choose_cores(self, cores: str | None, threads: int) -> str:
        if cores in (None, "any"):
            return "any"
        if not hasattr(os, "sched_getaffinity"):
            raise InputError("This system cannot pin a process to cores. Leave out --cores.")
        available = [str(core) for core in sorted(os.sched_getaffinity(0))]
        if not cores or not set(cores.split(",")) <= set(available):
            raise InputError(
                f"{self.name} has no cores {cores!r}. List some of {','.join(available)}."
            )
        return cores


class Processors(DeviceFinder):
    kinds = ("cpu", "cuda", "mps")
    usual_names = ("cpu",)

    def is_table_name(self, name: str) -> bool:
        return bool(_NAME.fullmatch(name))

    def survey(self) -> tuple[list[Device], list[str]]:
        return [processor for kind in self.kinds for processor in attached(kind)], []

    def find(self, name: str) -> Processor | None:
        if not self.is_table_name(name):
            return None
        kind = name.partition(":")[0]
        for processor in attached(kind):
            if name in (processor.name, kind):
                return processor
        advice = {
            "cuda": "Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES.",
            "mps": "It needs a Mac with Apple silicon.",
        }[kind]
        names = ", ".join(processor.name for processor in self.survey()[0])
        raise InputError(f"This computer has no {name}; it has {names}. {advice}")

    def like(self, hardware: Hardware, name: str) -> Mapping[str, Device]:
        return {processor.name: processor for processor in attached(hardware.kind)}


@cache
def attached(kind: str) -> list[Processor]:
    if kind == "cuda":
        # The host is part of the hardware: it launches every kernel.
        host = f"{_platform()}, {_cpu_model()}"
        return [
            Processor(f"cuda:{index}", Hardware("cuda", name, host))
            for index, name in enumerate(_cuda_names())
        ]
    if kind == "cpu" or (kind == "mps" and _platform() == "Darwin arm64"):
        return [Processor(kind, Hardware(kind, _cpu_model(), _platform()))]
    return []


def _cuda_names() -> list[str]:
    """Return the names of the GPUs, from the CUDA driver.

    The driver numbers GPUs as every runtime does, and it loads at once.
    """
    try:
        driver = ctypes.CDLL(_CUDA_DRIVER)
    except OSError:
        return []
    count = ctypes.c_int()
    handle = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    # Each driver call returns zero on success.
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    names = []
    for index in range(count.value):
        if driver.cuDeviceGet(ctypes.byref(handle), index):
            break
        if driver.cuDeviceGetName(name, len(name), handle):
            break
        names.append(name.value.decode())
    return names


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
    """Return the CPU's name and design numbers, since clouds give many generations one name."""

    def field(name: str) -> str:
        values = re.findall(rf"^{name}\s*: *(.+)$", text, re.MULTILINE)
        return "+".join(sorted({" ".join(value.split()) for value in values}))

    labels = ("cpu family", "model", "CPU implementer", "CPU part")
    design = ", ".join(f"{label.split()[-1]} {field(label)}" for label in labels if field(label))
    return f"{field('model name')} ({design})".strip() if design else field("model name")
