"""The commands that our messages suggest, quoted for the user's shell."""

import shlex
import subprocess
import sys
from collections.abc import Mapping


def command(name: str, options: Mapping[str, object] | list[tuple[str, object]]) -> str:
    """Return a lutnas command line, leaving out any option whose value is None.

    True stands for a flag. Options that are repeated are given as pairs.
    """
    words = ["lutnas", name]
    for key, value in options.items() if isinstance(options, Mapping) else options:
        option = f"--{key.replace('_', '-')}"
        if value is True:
            words.append(option)
        elif value is not None:
            words += [option, str(value)]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
