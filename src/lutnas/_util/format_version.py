"""What every stored format shares: a version, and room for later releases to add fields."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lutnas._util.impostors import refuse_impostor
from lutnas.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class NewerFormatError(InputError):
    """A file was written in a newer format than this release can read."""


def check_version(path: Path, format: str, version: int, newest: int) -> None:
    if version > newest:
        raise NewerFormatError(
            f"{path} has {format} {version}, and this lutnas reads up to {newest}. Upgrade lutnas."
        )


@contextmanager
def undamaged(path: Path, remedy: str, line: int | None = None) -> Iterator[None]:
    """Turn any error in parsing a file into an `InputError` that names the file."""
    try:
        yield
    except NewerFormatError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, EOFError, RecursionError) as error:
        if line in (None, 1):
            refuse_impostor(path, ("gz",))
        place = f" at line {line}" if line else ""
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged{place} ({cause}). {remedy}") from error


def pack_arrays(arrays: "dict[str, NDArray[Any]]", facts: Mapping[str, object]) -> bytes:
    """Return a safetensors file of the arrays, with the facts and their version as JSON."""
    from safetensors.numpy import save

    return save(arrays, {"lutnas": json.dumps(facts)})


def read_arrays(
    path: Path, format: str, newest: int
) -> "tuple[dict[str, NDArray[Any]], dict[str, Any]]":
    """Return the arrays and the facts of a file from `pack_arrays`. Call it within `undamaged`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            facts = json.loads(file.metadata()["lutnas"])
            check_version(path, format, facts["version"], newest)
            names = file.keys()
            return {name: file.get_tensor(name).copy() for name in names}, facts
    except SafetensorError as error:
        raise ValueError(error) from None
