"""The command line: parse, call one function, print. It imports nothing heavy before a call."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from lutnas.cli import completion, exports, latency, searches, training, winners
from lutnas.cli.command import Command, register
from lutnas.version import __version__

_PANELS: dict[str, list[Command]] = {
    "From images to a model": [
        training.demo,
        training.train,
        searches.search,
        winners.classify,
        training.evaluate,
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
_WITH_UNITS = ("--latency", "--duration", "--memory", "--size")


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"lutnas {__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Print the version.")


def _lutnas(version: Annotated[bool, _VERSION] = False) -> None:
    """Profile a device, predict latencies, and find a network that meets a budget."""


def build_app(words: Sequence[str]) -> typer.Typer:
    """Only a command among `words` gets its options, since Typer is slow to build them."""
    app = typer.Typer(
        add_completion=False,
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
    """Returns the exit status."""
    words = [*one_value_each(sys.argv[1:] if argv is None else argv)]
    app = build_app(words or completion.typed_words())
    completion.prepare(app)
    if not sys.stdout.isatty():  # or Typer would colour the help in a CI log
        os.environ["_TYPER_FORCE_DISABLE_TERMINAL"] = "1"
    try:
        app(words, prog_name="lutnas")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def one_value_each(words: Sequence[str]) -> Iterator[str]:
    """Typer gives an option one word, where `--latency 20 ms` has two and a bare --pareto none."""
    rest = list(words)

    def has_value() -> bool:
        return bool(rest) and (rest[0] == "-" or not rest[0].startswith("-"))

    while rest:
        yield (word := rest.pop(0))
        if word in _WITH_UNITS and has_value():
            number = rest.pop(0)
            yield f"{number} {rest.pop(0)}" if has_value() and rest[0].isalpha() else number
        elif word == "--pareto" and not has_value():
            yield "-"
