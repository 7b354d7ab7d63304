"""Shell completion, through Typer."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer._click.shell_completion import split_arg_string
from typer._completion_classes import BashComplete, completion_init
from typer._completion_shared import get_completion_script

from lutnas.cli.command import Outcome
from lutnas.progress import OnProgress

_VARIABLE = "_LUTNAS_COMPLETE"


def completion(
    on_progress: OnProgress,
    shell: Annotated[
        Literal["bash", "zsh", "fish", "powershell"],
        typer.Argument(help="bash, zsh, fish or powershell."),
    ],
) -> Outcome:
    """Print a shell's completion script.

    lutnas completion bash >> ~/.bashrc
    """
    script = get_completion_script(prog_name="lutnas", complete_var=_VARIABLE, shell=shell)
    return Outcome({"script": script}, lambda: script)


def typed_words() -> list[str]:
    """What the shell wants completed, if anything."""
    names = ("COMP_WORDS", "COMP_LINE", "_TYPER_COMPLETE_ARGS")
    return [word for name in names for word in os.environ.get(name, "").split()]


def prepare(app: typer.Typer) -> None:
    """Also answers argcomplete's scripts, which release 0.1 printed and users have saved."""
    completion_init()
    if "_ARGCOMPLETE" in os.environ:
        typed = os.environ["COMP_LINE"][: int(os.environ["COMP_POINT"])]
        _, *words, last = split_arg_string(f"{typed}\0")
        shell = BashComplete(typer.main.get_command(app), {}, "lutnas", _VARIABLE)
        offers = [each.value for each in shell.get_completions(words, last[:-1])]
        answer = os.environ.get("_ARGCOMPLETE_IFS", "\v").join(offers).encode()
        if file := os.environ.get("_ARGCOMPLETE_STDOUT_FILENAME"):
            Path(file).write_bytes(answer)
        else:
            os.write(8, answer)
        raise SystemExit
