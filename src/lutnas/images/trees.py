"""A folder, a zip or a tar, all seen as named files."""

import gzip
import io
import lzma
import os
import re
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Literal

from lutnas._util.impostors import HEAD_BYTES, refuse_failed_download, refuse_impostor
from lutnas.errors import InputError
from lutnas.images.faults import stop_on_machine_fault
from lutnas.images.formats import begins_like_an_image, is_named_like_an_image

MAX_FILE_BYTES = 2**30  # once expanded
MAX_TAR_BYTES = 4 * 2**30  # a tar has no index, so its images are held in memory
MAX_EXPANSION = 100  # times an archive's size, where that is also more than a tar may hold
MAX_FILES = 5_000_000
_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")
_ICLOUD = re.compile(r"(^|/)\.([^/]+)\.icloud$")
_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075
_HELD_TEXT_BYTES = 16 * 2**20

_TarMode = Literal["r:", "r:gz", "r:bz2", "r:xz"]
_TAR_MODES: dict[bytes, _TarMode] = {b"\x1f\x8b": "r:gz", b"BZh": "r:bz2", b"\xfd7zXZ": "r:xz"}

Reader = Callable[[], bytes]
Tree = dict[str, Reader]


@dataclass(frozen=True, slots=True)
class File:
    """A reader whose first bytes can be had without reading the rest."""

    whole: Reader
    head: Reader

    def __call__(self) -> bytes:
        return self.whole()


def file_on_disk(path: Path) -> File:
    return File(partial(_read_file, path), partial(_read_head, partial(io.FileIO, path)))


def first_bytes(read: Reader) -> bytes:
    """Return enough of a file to tell its kind. Any reader but a `File` has its bytes at hand."""
    return read.head() if isinstance(read, File) else read()[:HEAD_BYTES]


def open_tree(path: Path) -> Tree:
    """Return the readers of a folder's or an archive's files, by name, without hidden ones."""
    try:
        with stop_on_machine_fault(path):
            tree = {}
            for name, read in _files(path):
                name = _ICLOUD.sub(r"\1\2", name)  # hidden, but it stands for a missing image
                if not any(map(_is_clutter, name.split("/"))):
                    tree[unicodedata.normalize("NFC", name)] = read
                if len(tree) > MAX_FILES:
                    raise InputError(f"{path} holds over {MAX_FILES:,} files. Give a part of it.")
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from None
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Download it again.") from None
    return dict(sorted(tree.items()))


def _files(path: Path) -> Iterator[tuple[str, Reader]]:
    if path.is_dir():
        return _folder(path)
    refuse_failed_download(path)
    if zipfile.is_zipfile(path):
        return _zip(path)
    mode = _tar_mode(first_bytes(file_on_disk(path)))
    if _is_tar(path, mode):
        return _tar(path, mode)
    if path.suffix.lower() == ".parquet":
        return iter([(path.name, file_on_disk(path))])
    raise _no_archive(path)


def _no_archive(path: Path) -> InputError:
    """Return an error that says why a file cannot be opened as a data set."""
    refuse_impostor(path, ("zip", "gz", "tar"))
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            return InputError(f"{path} is only the start of a zip. Download it again.")
    if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl"):
        return InputError(f"{path} is a sheet. Give the folder that holds it and its images.")
    return InputError(f"{path} is not a folder, a zip, a tar or Parquet. Give one of those.")


def inside(tree: Tree, folder: str) -> Tree:
    """Return the files in one folder of a tree, named relative to that folder."""
    prefix = f"{folder}/"
    return {name[len(prefix) :]: read for name, read in tree.items() if name.startswith(prefix)}


def gunzipped(data: bytes) -> bytes:
    return _read_all(partial(gzip.open, io.BytesIO(data))) if data[:2] == b"\x1f\x8b" else data


def _read_file(path: Path) -> bytes:
    return _read_all(partial(io.FileIO, path), path.stat().st_size)


def _read_head(opener: Callable[[], IO[bytes]]) -> bytes:
    with opener() as file:
        return file.read(HEAD_BYTES)


def _read_all(opener: Callable[[], IO[bytes] | gzip.GzipFile], stated_size: int = 0) -> bytes:
    """Read a whole file, and refuse one that is larger than MAX_FILE_BYTES."""
    data = io.BytesIO()
    with opener() as file:
        while max(stated_size, data.tell()) <= MAX_FILE_BYTES:
            chunk = file.read(2**22)
            if not chunk:
                return data.getvalue()
            data.write(chunk)
    raise ValueError(f"larger than {MAX_FILE_BYTES // 2**20} MB")


def _is_clutter(part: str) -> bool:
    return part.startswith(".") or part in _CLUTTER


def _folder(root: Path) -> Iterator[tuple[str, Reader]]:
    """Yield the files under a folder. Links are followed, except to a folder already seen."""

    def refuse(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}. Check its permissions."
            )
        raise error

    seen = set()
    for folder, children, names in os.walk(root, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        seen.add(real)
        children[:] = [
            child
            for child in sorted(children)
            if not _is_clutter(child) and os.path.realpath(os.path.join(real, child)) not in seen
        ]
        for name in names:
            path = Path(folder, name)
            if path.is_file() or path.is_symlink():  # a pipe would block
                yield path.relative_to(root).as_posix(), file_on_disk(path)


def _zip(path: Path) -> Iterator[tuple[str, Reader]]:
    archive = zipfile.ZipFile(path)  # open for as long as its readers live
    _check_expansion(path, sum(entry.file_size for entry in archive.infolist()))
    for entry, name in zip(archive.infolist(), _zip_names(archive.infolist()), strict=True):
        if not name.endswith("/"):
            opener = partial(archive.open, entry)
            whole = partial(_read_all, opener, entry.file_size)
            yield name, File(whole, partial(_read_head, opener))


def _zip_names(entries: list[zipfile.ZipInfo]) -> list[str]:
    """Return the names, with the bytes of an unknown code page escaped as `os.fsdecode` does.

    macOS and Linux write UTF-8 without saying so. Windows writes its local code page.
    """
    stored = [_stored_name(entry) for entry in entries]
    unmarked = [name for name in stored if isinstance(name, bytes)]
    # One name can be UTF-8 by chance, so they are judged together.
    is_utf8 = not is_garbled(b"/".join(unmarked).decode(errors="surrogateescape"))
    names = []
    for name in stored:
        if isinstance(name, bytes):
            name = name.decode("utf-8" if is_utf8 else "ascii", "surrogateescape")
        if not is_garbled(name):  # In a garbled name, a backslash may be half of a character.
            name = name.replace("\\", "/")
        names.append(name.removeprefix("./"))
    return names


def _stored_name(entry: zipfile.ZipInfo) -> str | bytes:
    """Return the name as text if the zip gives its encoding, and otherwise as bytes."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    extra = entry.extra
    while len(extra) >= 4:  # 7-Zip and WinRAR add the name in UTF-8, after a version and a CRC
        kind, size = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH_FIELD and size > 5:
            return extra[9 : 4 + size].decode(errors="surrogateescape")
        extra = extra[4 + size :]
    return entry.orig_filename.encode("cp437")


def is_garbled(name: str) -> bool:
    """Say whether a file's name holds bytes of an encoding that is not known."""
    return bool(re.search("[\udc80-\udcff]", name))


def _tar_mode(head: bytes) -> _TarMode:
    """Return the mode in which to open a tar, from its first bytes.

    Left to guess, tarfile reads any run of zeros as empty LZMA streams, which takes minutes.
    """
    for start, mode in _TAR_MODES.items():
        if head.startswith(start):
            return mode
    return "r:"


def _is_tar(path: Path, mode: _TarMode) -> bool:
    try:
        with stop_on_machine_fault(path), tarfile.open(path, mode):
            return True
    except tarfile.TarError:
        return False


def _tar(path: Path, mode: _TarMode) -> Iterator[tuple[str, Reader]]:
    """Yield a tar's files.

    Images and sheets are held in memory, but only the first bytes of videos and the like.
    """
    expanded = 0
    held = 0
    with tarfile.open(path, mode) as archive:
        for entry in archive:
            expanded += entry.size
            _check_expansion(path, expanded)
            is_link = entry.islnk() or entry.issym()
            if is_link and is_named_like_an_image(entry.name):
                raise InputError(
                    f"In {path}, {entry.name} is a link to another file. Unpack the archive."
                )
            file = archive.extractfile(entry) if entry.isfile() else None
            if not file:
                continue
            name = entry.name.removeprefix("./")
            head = file.read(HEAD_BYTES)
            is_held_text = b"\0" not in head and entry.size <= _HELD_TEXT_BYTES
            if is_held_text or begins_like_an_image(head):
                held += entry.size
                if held > MAX_TAR_BYTES:
                    raise InputError(f"{path} expands past {MAX_TAR_BYTES // 2**30} GB. Unpack it.")
                yield name, partial(bytes, head + file.read())
            else:
                yield name, File(partial(_read_from_tar, path, mode, entry), partial(bytes, head))


def _read_from_tar(path: Path, mode: _TarMode, entry: tarfile.TarInfo) -> bytes:
    with tarfile.open(path, mode) as archive:
        return _read_all(lambda: archive.extractfile(entry) or io.BytesIO(), entry.size)


def _check_expansion(path: Path, expanded_bytes: int) -> None:
    if expanded_bytes > MAX_TAR_BYTES and expanded_bytes > MAX_EXPANSION * path.stat().st_size:
        raise InputError(f"{path} expands to over {MAX_EXPANSION} times its size. Unpack it.")
