"""The commands that our messages suggest, quoted for the user's shell."""

import shlex
import subprocess
import sys
from collections.abc import Mapping


def command(name: str, options: Mapping[str, object]) -> str:
    """An option that is None is left out."""
    words = ["lutnas", name]
    for key, value in options.items():
        words += [] if value is None else [f"--{key.replace('_', '-')}", str(value)]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
