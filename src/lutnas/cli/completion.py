"""Shell completion, through argcomplete."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator

SHELLS = ["bash", "zsh", "fish", "powershell"]


def script(shell: str) -> str:
    from argcomplete import shellcode

    return shellcode(["lutnas"], shell=shell)


def complete(parser: ArgumentParser, commands: list[ArgumentParser]) -> None:
    """Answer the shell, and exit."""
    from argcomplete import autocomplete

    for action in (action for command in commands for action in command._actions):
        if action.dest in _COMPLETERS:
            vars(action)["completer"] = _COMPLETERS[action.dest]
    autocomplete(parser, always_complete_options=False)


def _devices(**_: object) -> Iterator[str]:
    """Names alone: looking for phones would touch adb."""
    from lutnas.devices.android.names import aliases
    from lutnas.lut_data.store import Store

    yield from ["cpu", *aliases()]
    yield from (entry.header.name for entry in Store.at(None).listing.entries)


def _spaces(prefix: str, **_: object) -> Iterator[str]:
    from argcomplete.completers import FilesCompleter

    from lutnas.spaces import builtin_names

    yield from builtin_names()
    yield from FilesCompleter(["toml"])(prefix)


def _runtimes(**_: object) -> Iterator[str]:
    from lutnas.runtimes import RUNTIMES

    yield from RUNTIMES


_COMPLETERS: dict[str, Callable[..., Iterator[str]]] = {
    "device": _devices,
    "space": _spaces,
    "runtime": _runtimes,
}
