"""The keywords that most calls share, and refusing those that would have no effect."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict, TypeVar, cast

from lutnas.conditions import ConditionOptions
from lutnas.errors import InputError

T = TypeVar("T")

StrPath = str | os.PathLike[str]
Colour = str | float | Sequence[float]  # "R,G,B", or one number for all three
NETWORK_OPTIONS = ("supernet", "space", "resolution", "classes")
TOOL_OPTIONS = ("runner", "runtime_lib", "agent")


class Options(ConditionOptions, total=False):
    """Options that describe a new table, or choose among the stored ones. None means not given."""

    space: StrPath | None
    resolution: int | None
    classes: int | None
    runner: StrPath | None
    runtime_lib: StrPath | None
    agent: StrPath | None
    store: StrPath | None
    supernet: StrPath | None


class ModelOptions(TypedDict, total=False):
    """What the user says of a model of their own."""

    class_names: StrPath | Sequence[str]
    mean: Colour
    std: Colour


def model_options(
    class_names: StrPath | Sequence[str] | None, mean: Colour | None, std: Colour | None
) -> ModelOptions:
    given = {"class_names": class_names, "mean": mean, "std": std}
    return cast(ModelOptions, {name: value for name, value in given.items() if value is not None})


def listed(value: T | Iterable[T] | None) -> list[T]:
    """Return as a list an argument that may be None, one item or several."""
    if value is None:
        return []
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    return list(cast(Iterable[T], value)) if is_several else [cast(T, value)]


def optional_path(value: StrPath | None) -> Path | None:
    return None if value is None else Path(value)


def refuse_options(options: Mapping[str, object], unused: Iterable[str], cause: str) -> None:
    """Raise `InputError` with the cause if any of the unused options has a value."""
    given = [f"--{name.replace('_', '-')}" for name in unused if options.get(name) is not None]
    if given:
        raise InputError(f"{cause} Leave out {' and '.join(given)}.")


def refuse_tools(options: Mapping[str, object]) -> None:
    """Refuse the user's own programs, for a command that loads none."""
    cause = (
        "This command runs no tool of yours. To choose a build's table, give its --runtime-version."
    )
    refuse_options(options, TOOL_OPTIONS, cause)
