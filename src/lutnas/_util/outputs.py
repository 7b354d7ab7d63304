"""The one rule for the places that users name: we replace only what we can make again.

That is a file which we wrote and nobody has changed since. A stored table or run is refused, and
anything else is set aside. What we wrote is known by receipts in the cache, so losing those costs
only a needless copy.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from lutnas._util.files import check_writable, write_failure, write_whole
from lutnas._util.home import cache_folder
from lutnas.errors import InputError
from lutnas.progress import OnProgress, Progress

_STORED = re.compile(rb'\s*\{\s*"format":\s*"lutnas-(\w+)"')
_RUN_FILES = ("checkpoint.safetensors", "images.safetensors", "metrics.csv", "skipped.csv")


def check_outputs(*paths: str | os.PathLike[str] | None) -> None:
    """Refuse, before any work, what `write_outputs` could not do."""
    files = [Path(path) for path in paths if path and descriptor_of(Path(path)) is None]
    for number, path in enumerate(files):
        check_writable(path)
        if path.resolve() in map(Path.resolve, files[:number]):
            raise InputError(f"{path} is given for two outputs. Give each its own file.")
        if kind := _stored_kind(path):
            raise InputError(
                f"{path} belongs to a stored {kind}, which would be lost. Choose another name."
            )


def write_outputs(
    contents: Mapping[Path, bytes],
    on_progress: OnProgress,
    made_from: str = "",
    outdated: Iterable[Path] | None = None,
) -> None:
    """Files that are `made_from` something, such as a run, can be made again only from the same.

    With `outdated`, those and the replaced files are one set, which is kept or removed together.
    """
    check_outputs(*contents)
    streams = {path: each for path in contents if (each := descriptor_of(path)) is not None}
    files = {path: data for path, data in contents.items() if path not in streams}
    old = [path for path in dict.fromkeys([*files, *(outdated or ())]) if path.is_file()]
    precious = [path for path in old if not _can_replace(path, files.get(path), made_from)]

    def make_room() -> None:
        if outdated is None:
            for path in map(Path.resolve, precious):
                path.rename(kept := _free(path, f"{path.stem}.old-{{}}{path.suffix}"))
                on_progress(Progress(f"{path.name} could not be made again, so it is now {kept}."))
        elif precious:
            (kept := _free(old[0], "old-{}")).mkdir()
            for path in old:
                path.rename(kept / path.name)
            names = " and ".join(path.name for path in old)
            on_progress(Progress(f"The earlier {names} could not be made again. See {kept}."))
        else:
            for path in set(old) - files.keys():
                path.unlink()

    write_whole(files, make_room)
    for path, data in files.items():
        with suppress(OSError):
            _receipt(path).parent.mkdir(parents=True, exist_ok=True)
            _receipt(path).write_text(f"{hashlib.sha256(data).hexdigest()}{made_from}")
    for path, descriptor in streams.items():
        try:
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(contents[path])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise write_failure(path, error) from error


def descriptor_of(path: Path) -> int | None:
    """For a name like /dev/stdout. To open that anew would empty the file that it leads to."""
    if match := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,6})", os.path.abspath(path)):
        return int(match[1])
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _stored_kind(path: Path) -> str | None:
    if not path.is_file():
        return None
    path = path.resolve()
    if path.name in _RUN_FILES:
        return _stored_kind(path.with_name("run.json"))
    if path.parent.parts[-2:] == ("lut_data", "bundled"):
        return "table"
    with suppress(OSError), path.open("rb") as file:
        if match := _STORED.match(file.read(100)):
            return match[1].decode()
    return None


def _can_replace(path: Path, new: bytes | None, made_from: str) -> bool:
    with suppress(OSError), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest in (hashlib.sha256(each).hexdigest() for each in (b"", new or b"")):
            return True
        return _receipt(path).read_text() in (digest, f"{digest}{made_from}")
    return False


def _receipt(path: Path) -> Path:
    return cache_folder("written") / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]


def _free(beside: Path, pattern: str) -> Path:
    start, _, end = pattern.rpartition("{}")
    names = (beside.with_name(f"{start}{number}{end}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
