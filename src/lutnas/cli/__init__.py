"""The command line: parse, call one function, print. It imports nothing heavy before a call."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from lutnas.cli import building, completion, exports, latency, searches, training, winners
from lutnas.cli.command import Command, register
from lutnas.version import __version__

_PANELS: dict[str, list[Command]] = {
    "From images to a model": [
        building.build,
        training.demo,
        training.train,
        searches.search,
        winners.classify,
        training.evaluate,
        winners.review,
        winners.convert,
        training.customize,
    ],
    "Latency": [
        latency.devices,
        latency.doctor,
        latency.profile,
        latency.predict,
        latency.measure,
        latency.validate,
        latency.tables,
    ],
    "Files": [exports.export, exports.report, exports.import_, completion.completion],
}
_WITH_UNITS = ("--latency", "--duration", "--time", "--memory", "--size")


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"lutnas {__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Print the version.")


def _lutnas(version: Annotated[bool, _VERSION] = False) -> None:
    """Profile a device, predict latencies, and find a network that meets a budget."""


def build_app(words: Sequence[str]) -> typer.Typer:
    """Build the Typer app. Only a command named in `words` gets its options.

    Typer is slow to build options, so the other commands are registered without theirs.
    """
    app = typer.Typer(
        add_completion=completion.is_asked_for(),
        callback=_lutnas,
        context_settings={"help_option_names": ["--help", "-h"]},
        epilog="Tables live in ./lut_data, or in $LUTNAS_DATA. To begin, try: lutnas demo",
        pretty_exceptions_enable=False,
    )
    for panel, commands in _PANELS.items():
        for command in commands:
            register(app, command, panel, words)
    return app


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = _with_units_joined(sys.argv[1:] if argv is None else argv)
    app = build_app(words or completion.typed_words())
    if not sys.stdout.isatty():  # or Typer would colour the help in a CI log
        os.environ["_TYPER_FORCE_DISABLE_TERMINAL"] = "1"
    try:
        app(words, prog_name="lutnas")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _with_units_joined(words: Sequence[str]) -> list[str]:
    """Join `--latency 20 ms` into one value, since Typer gives an option only one word."""
    joined: list[str] = []
    for word in words:
        follows_a_value = len(joined) >= 2 and joined[-2] in _WITH_UNITS
        lacks_a_unit = follows_a_value and not joined[-1][-1:].isalpha()
        if lacks_a_unit and word.isalpha() and not os.path.exists(word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined
