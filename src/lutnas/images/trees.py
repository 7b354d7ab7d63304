"""A folder, a zip or a tar, all seen as named files."""

import gzip
import io
import os
import re
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from lutnas._util.impostors import refuse_impostor
from lutnas.errors import InputError

MAX_FILE_BYTES = 2**30  # once expanded
MAX_TAR_BYTES = 4 * 2**30  # a tar has no index, so it is held in memory
MAX_ZIP_EXPANSION = 100  # times its size, where that is also more than a tar may hold
MAX_FILES = 5_000_000
_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")
_ICLOUD = re.compile(r"(^|/)\.([^/]+)\.icloud$")
_UTF8_FLAG = 0x800

Reader = Callable[[], bytes]
Tree = dict[str, Reader]


def open_tree(path: Path) -> Tree:
    """By name, in order, without hidden files."""
    try:
        if path.is_dir():
            files = _folder(path)
        elif zipfile.is_zipfile(path):
            files = _zip(path)
        elif tarfile.is_tarfile(path):
            files = _tar(path)
        elif path.suffix.lower() == ".parquet":
            files = iter([(path.name, partial(read_file, path))])
        else:
            raise _no_archive(path)
        tree = {}
        for name, read in files:
            name = _ICLOUD.sub(r"\1\2", name)  # hidden, but it stands for a missing image
            if not any(map(_is_clutter, name.split("/"))):
                tree[unicodedata.normalize("NFC", name)] = read
            if len(tree) > MAX_FILES:
                raise InputError(f"{path} holds over {MAX_FILES:,} files. Give a part of it.")
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from None
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Download it again.") from None
    if not tree:
        refuse_impostor(path, ("zip", "gz", "tar"))  # zeros read as an empty tar
    return dict(sorted(tree.items()))


def _no_archive(path: Path) -> InputError:
    refuse_impostor(path, ("zip", "gz", "tar"))
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            return InputError(f"{path} is only the start of a zip. Download it again.")
    if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl"):
        return InputError(f"{path} is a sheet. Give the folder that holds it and its images.")
    return InputError(f"{path} is not a folder, a zip, a tar or Parquet. Give one of those.")


def inside(tree: Tree, folder: str) -> Tree:
    prefix = f"{folder}/"
    return {name[len(prefix) :]: read for name, read in tree.items() if name.startswith(prefix)}


def gunzipped(data: bytes) -> bytes:
    return _read_all(partial(gzip.open, io.BytesIO(data))) if data[:2] == b"\x1f\x8b" else data


def read_file(path: Path) -> bytes:
    return _read_all(partial(io.FileIO, path), path.stat().st_size)


def _read_all(opener: Callable[[], IO[bytes] | gzip.GzipFile], stated_size: int = 0) -> bytes:
    data = io.BytesIO()
    with opener() as file:
        while max(stated_size, data.tell()) <= MAX_FILE_BYTES:
            if not data.write(file.read(2**22)):
                return data.getvalue()
    raise ValueError(f"larger than {MAX_FILE_BYTES // 2**20} MB")


def _is_clutter(part: str) -> bool:
    return part.startswith(".") or part in _CLUTTER


def _folder(root: Path) -> Iterator[tuple[str, Reader]]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    seen = set()
    for folder, children, names in os.walk(root, onerror=refuse, followlinks=True):
        seen.add(real := os.path.realpath(folder))
        children[:] = [
            child
            for child in sorted(children)
            if not _is_clutter(child) and os.path.realpath(os.path.join(real, child)) not in seen
        ]
        for name in names:
            path = Path(folder, name)
            if path.is_file() or path.is_symlink():  # a pipe would block
                yield path.relative_to(root).as_posix(), partial(read_file, path)


def _zip(path: Path) -> Iterator[tuple[str, Reader]]:
    archive = zipfile.ZipFile(path)  # open for as long as its readers live
    most = max(MAX_TAR_BYTES, MAX_ZIP_EXPANSION * path.stat().st_size)
    if sum(entry.file_size for entry in archive.infolist()) > most:
        raise InputError(f"{path} expands to over {MAX_ZIP_EXPANSION} times its size. Unpack it.")
    for entry in archive.infolist():
        name = _zip_name(entry).replace("\\", "/").removeprefix("./")
        if not name.endswith("/"):
            yield name, partial(_read_all, partial(archive.open, entry), entry.file_size)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without saying so."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    try:
        return entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _tar(path: Path) -> Iterator[tuple[str, Reader]]:
    total = 0
    with tarfile.open(path) as archive:
        for entry in archive:
            total += entry.size
            if total > MAX_TAR_BYTES:
                raise InputError(f"{path} expands past {MAX_TAR_BYTES // 2**30} GB. Unpack it.")
            if entry.isfile() and (file := archive.extractfile(entry)):
                yield entry.name.removeprefix("./"), partial(bytes, file.read())
