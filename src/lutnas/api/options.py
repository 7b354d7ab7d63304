"""The keywords that most calls share."""

import os
from collections.abc import Iterable
from typing import TypeVar, cast

from lutnas.conditions import ConditionOptions

T = TypeVar("T")

StrPath = str | os.PathLike[str]


class Options(ConditionOptions, total=False):
    """These describe a table to be made, or choose among the stored ones. None means not given."""

    space: StrPath | None
    resolution: int | None
    classes: int | None
    runner: StrPath | None
    runtime_lib: StrPath | None
    agent: StrPath | None
    store: StrPath | None
    supernet: StrPath | None


def listed(value: T | Iterable[T] | None) -> list[T]:
    """An argument that may be nothing, one item or several."""
    if value is None:
        return []
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    return list(cast(Iterable[T], value)) if is_several else [cast(T, value)]
