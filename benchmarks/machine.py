"""What the figures were measured on."""

import os
import re
from importlib.metadata import version
from pathlib import Path

from harness import print_table

PACKAGES = ("torch", "onnxruntime", "ai-edge-litert")


def processor():
    facts = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    return f"{facts['model name']}, family {facts['cpu family']}"


if __name__ == "__main__":
    versions = {f"`{name}`": version(name) for name in PACKAGES}
    print_table([{"Processor": processor(), "Cores": os.cpu_count(), **versions}])
