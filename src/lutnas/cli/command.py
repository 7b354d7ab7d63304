"""What every command shares: --json, progress, printing, and errors as exit statuses."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from lutnas._util.impostors import refuse_failed_download
from lutnas.cli.options import flag, table_options
from lutnas.errors import InputError, LutnasError, RunError

_IMAGE_OPTIONS = ("data", "photos", "unlabelled", "validation", "test")
_JSON = inspect.Parameter(
    "as_json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, flag("--json", "Print one JSON document.")],
)


class Outcome(NamedTuple):
    """What a command returns.

    `result` is printed for --json, and `show` returns the same as text for people. `missed` has a
    message for each failed gate, such as a missed budget.
    """

    result: object
    show: Callable[[], str]
    encoding: str | None = None
    missed: Sequence[str] = ()
    status: int = 0


Command = Callable[..., Outcome | None]


def register(app: typer.Typer, command: Command, panel: str, words: Sequence[str]) -> None:
    """Add a command to the app, with --json and any shared options.

    A command takes `on_progress` first, and the table's options if it ends in `**options`. Its
    docstring is its help: a summary and, in the last paragraph, an example.
    """
    _, *own = inspect.signature(command).parameters.values()
    shared: list[inspect.Parameter] = []
    if own and own[-1].kind is inspect.Parameter.VAR_KEYWORD:
        own = own[:-1]
        shared = list(inspect.signature(table_options).parameters.values())

    def run(as_json: bool, **arguments: Any) -> None:
        raise typer.Exit(_run(command, arguments, as_json))

    name = command.__name__.rstrip("_")
    parameters = [*own, _JSON, *shared] if name in words else []
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    summary, _, example = inspect.cleandoc(command.__doc__ or "").rpartition("\n\n")
    app.command(name, help=summary, epilog=f"Example: {example}", rich_help_panel=panel)(run)


def _run(command: Command, arguments: dict[str, Any], as_json: bool) -> int:
    """Run a command, print its outcome or error, and return the exit status."""
    from lutnas.cli.progress_bar import ProgressBar

    outcome = None
    try:
        for name in _IMAGE_OPTIONS:  # before the seconds that torch takes to import
            if isinstance(arguments.get(name), str):
                refuse_failed_download(Path(arguments[name]))
        with ProgressBar(sys.stderr) as on_progress:
            outcome = command(on_progress, **arguments)
        if outcome:
            _print(outcome, as_json)
        if outcome and outcome.missed:
            print(*(f"lutnas: {each}" for each in outcome.missed), sep="\n", file=sys.stderr)
            return 3
    except LutnasError as error:
        return _fail(error, as_json)
    except BrokenPipeError:  # as in `lutnas export | head`
        _drop_output()
        return 1
    except OSError as error:
        is_about_output = outcome is not None  # the command is done, and printing failed
        if is_about_output:
            _drop_output()
        failure = RunError(f"{error}. Check the disk's space and permissions.")
        return _fail(failure, as_json and not is_about_output)
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept: run it again to go on.", file=sys.stderr)
        return 130
    return outcome.status if outcome else 0


def _print(outcome: Outcome, as_json: bool) -> None:
    from lutnas.results import to_json

    if as_json:
        is_long = isinstance(outcome.result, list) and len(outcome.result) > 1000
        indent = None if is_long else 2  # JSON without indentation is ten times faster to write
        text = to_json(outcome.result, indent=indent)
    else:
        text = outcome.show().rstrip("\n")
        if isinstance(sys.stdout, TextIOWrapper):  # Windows would redirect CSV in its code page
            sys.stdout.reconfigure(encoding=outcome.encoding, errors="backslashreplace")
    print(text, flush=True)


def _fail(error: LutnasError, as_json: bool) -> int:
    """Print an error, and return its exit status: 2 for bad input, otherwise 1."""
    print(f"lutnas: {error}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": str(error)}))
    return 2 if isinstance(error, InputError) else 1


def _drop_output() -> None:
    """Discard standard output, or Python would try to flush it again at exit and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
