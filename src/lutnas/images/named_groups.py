"""The groups that a user names, by a part of the files' names or by a column of their sheet."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lutnas.errors import InputError
from lutnas.images.catalogue import Purpose, Reading
from lutnas.images.collection import Indices
from lutnas.images.layouts import read_catalogue

File = tuple[Path, str]  # a data set, and a name in it


def group_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise InputError(
            f"The group pattern {text!r} is no regular expression: {error}. "
            "For clip07_frame0012.png, give 'clip[0-9]+'."
        ) from None


def pairs_by_pattern(files: Sequence[File], text: str) -> Indices:
    """Pair the files whose names have the same match, or the same first part in brackets."""
    pattern = group_pattern(text)
    matches = [pattern.search(name) for _, name in files]
    if not any(matches):
        raise InputError(
            f"The group pattern {text!r} matches no file, such as {files[0][1]!r}. Correct it."
        )
    part = 1 if pattern.groups else 0
    return _pairs([match[part] if match else None for match in matches])


def pairs_by_column(files: Sequence[File], column: str, sets: Mapping[Purpose, Path]) -> Indices:
    """Pair the files whose rows have the same value in that column."""
    values: dict[File, str | None] = {}
    for purpose, path in sets.items():
        catalogue = read_catalogue(path, purpose, Reading("sheet", column))
        if not catalogue.layout.startswith("a folder"):  # or the values would be its classes
            values |= {(path, item.name): item.label for item in catalogue.items}
    return _pairs([values.get(file) for file in files])


def _pairs(names: Sequence[str | None]) -> Indices:
    firsts: dict[str, int] = {}
    pairs = [(row, firsts.setdefault(name, row)) for row, name in enumerate(names) if name]
    return np.array(pairs, np.int64).reshape(-1, 2)
