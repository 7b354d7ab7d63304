"""The table file: JSON lines that are only ever appended to.

The first line is a header, with `format` and `version`. Each later one is a record of records.py,
whose `type` is its class's name in lower case, or `plan` for a `ProbeCount`. Unknown fields and
types are passed over, so later releases may add them within version 1.
"""

import gzip
import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

import msgspec

from lutnas._util.files import write_failure, write_whole
from lutnas._util.format_version import check_version, undamaged
from lutnas.errors import InputError
from lutnas.lut_data.records import BlockHeader, Cutout, Header, OperatorHeader, ProbeCount, Record
from lutnas.spaces.definition import read_record

VERSION = 1
MAX_BYTES = 256 * 2**20  # once expanded
_MAX_HEADER_BYTES = 2**20

_HEADERS: dict[str, type[Header]] = {kind.FORMAT: kind for kind in (BlockHeader, OperatorHeader)}
_TYPE_NAMES = {kind: kind.__name__.lower() for kind in get_args(Record)} | {ProbeCount: "plan"}
_TYPES = {name: kind for kind, name in _TYPE_NAMES.items()}


def create(path: Path, header: Header) -> None:
    write_whole({path: serialised(header, [])})


def serialised(header: Header, records: Iterable[Record]) -> bytes:
    first = _line({"format": header.FORMAT, "version": VERSION, **header.to_dict()})
    return first + _record_lines(records)


def append(path: Path, records: Iterable[Record]) -> None:
    """Append records to the file, after repairing a last line that has no newline."""
    data = _record_lines(records)
    try:
        with path.open("r+b") as file:
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.seek(0)
                whole = _whole_lines(file.read())
                file.truncate(len(whole) - 1)
                file.seek(0, os.SEEK_END)
                data = b"\n" + data
            file.write(data)
    except OSError as error:
        raise write_failure(path, error) from error


def append_whole(path: Path, records: Iterable[Record]) -> None:
    """Append all of the records or none, as for a plan that would mislead if cut short."""
    with _reading(path, line=1):
        before = _whole_lines(path.read_bytes())
    write_whole({path: before + _record_lines(records)})


def sync(path: Path) -> None:
    """Flush the file to disk, so that it survives a power cut.

    This is not done while timing, which it would disturb.
    """
    try:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    except OSError as error:
        raise write_failure(path, error) from error


def read_header(path: Path) -> Header:
    """Read a table's first line, whose format says which kind of header it is."""
    with _reading(path, line=1), _open(path) as file:
        return _header(path, file.readline(_MAX_HEADER_BYTES))


@lru_cache(maxsize=1024)  # a fleet lists the store once for each of its sites
def _header(path: Path, line: bytes) -> Header:
    fields = json.loads(line)
    kind = _HEADERS.get(fields["format"])
    if kind is None:
        raise ValueError("not a table")
    check_version(path, "table format", fields["version"], VERSION)
    return read_record(kind, fields)


def read_records(path: Path) -> list[Record]:
    """Read the records after the header, skipping types that a later release has added."""
    with _reading(path, line=1), _open(path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES // 2**20} MB, so no profile made it. Remove it."
        )
    records = []
    for number, line in enumerate(_whole_lines(data).splitlines()[1:], start=2):
        if line.strip():
            with _reading(path, number):
                fields = json.loads(line)
                if kind := _TYPES.get(fields["type"]):
                    records.append(msgspec.convert(fields, kind))
    return records


def split_cutouts(path: Path, content: bytes) -> tuple[bytes, list[Cutout]]:
    """Return a table's content without its cutouts, and those. No other line is parsed."""
    others = []
    cutouts = []
    for number, line in enumerate(_whole_lines(content).splitlines(keepends=True), start=1):
        if line.startswith(b'{"type":"cutout"'):
            with _reading(path, number):
                cutouts.append(msgspec.json.decode(line, type=Cutout))
        else:
            others.append(line)
    return b"".join(others), cutouts


def _open(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _whole_lines(data: bytes) -> bytes:
    """Return the data without the unfinished last line that a kill or a full disk can leave."""
    whole, newline, last = data.rpartition(b"\n")
    try:
        json.loads(last)
    except ValueError:
        return whole + newline
    return data + b"\n"


def _record_lines(records: Iterable[Record]) -> bytes:
    return b"".join(map(_record_line, records))


def _record_line(record: Record) -> bytes:
    fields = {key: value for key, value in vars(record).items() if value is not None}
    return _line({"type": _TYPE_NAMES[type(record)], **fields})


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


@contextmanager
def _reading(path: Path, line: int) -> Iterator[None]:
    """Turn a failure to read or parse the file into an `InputError`."""
    remedy = "Restore it from a copy, or measure it again with `lutnas profile --force`."
    try:
        with undamaged(path, remedy, line):
            yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
