"""The folder of tables. A file's header says what it is, so its name is free."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

from lutnas._util.files import locked, read_text, safe_name, write_whole
from lutnas._util.format_version import check_version, undamaged
from lutnas.conditions import Hardware
from lutnas.errors import InputError
from lutnas.lut_data import journal
from lutnas.lut_data.records import BlockHeader, Header, OperatorHeader
from lutnas.lut_data.table import Table

SUFFIX = ".jsonl"
BUNDLED = Path(__file__).parent / "bundled"

H = TypeVar("H", bound=Header)
H_co = TypeVar("H_co", bound=Header, covariant=True)
T = TypeVar("T")


class Entry(NamedTuple, Generic[H_co]):
    """A table's file, of which only the first line has been read."""

    path: Path
    header: H_co

    @property
    def is_bundled(self) -> bool:
        return self.path.parent == BUNDLED

    def __str__(self) -> str:
        if self.is_bundled:
            place = "bundled"
        elif self.header.imported:
            place = f"imported, {self.path}"
        else:
            place = str(self.path)
        return f"{self.header}, on {self.header.conditions.hardware.model} ({place})"


class Listing(NamedTuple):
    entries: list[Entry[Header]]
    unreadable: list[str]


@dataclass(frozen=True)
class Store:
    folder: Path
    _tables: dict[Path, Table] = field(default_factory=dict, compare=False)

    @classmethod
    def at(cls, folder: str | os.PathLike[str] | None) -> "Store":
        return cls(Path(folder or os.environ.get("LUTNAS_DATA") or "lut_data").expanduser())

    @cached_property
    def listing(self) -> Listing:
        """List the folder's tables, and the bundled tables that none of them replaces."""
        listing = Listing([], [])
        for kind in (BlockHeader, OperatorHeader):
            headers, errors = _read_each(self.folder / kind.FOLDER, SUFFIX, journal.read_header)
            listing.entries.extend(Entry(path, header) for path, header in headers.items())
            listing.unreadable.extend(errors)
        own = {entry.header.identity for entry in listing.entries}
        for path in sorted(BUNDLED.glob("*.gz")):
            header = journal.read_header(path)
            if header.identity not in own:
                listing.entries.append(Entry(path, header))
        return listing

    def entries(self, kind: type[H]) -> list[Entry[H]]:
        """List the tables of blocks, or those of operators."""
        return of_kind(self.listing.entries, kind)

    def read(self, path: Path) -> Table:
        """Return a table, reading its file only once however many resolutions ask for it."""
        if path not in self._tables:
            self._tables[path] = read_table(path)
        return self._tables[path]

    def path_for(self, header: Header) -> Path:
        """Return the file that holds this table, or else an unused path named after it."""
        for entry in Store(self.folder).listing.entries:
            if entry.header.identity == header.identity and not entry.is_bundled:
                return entry.path
        conditions = header.conditions
        words = [header.name]
        if isinstance(header, BlockHeader):
            words += [header.space.name, f"r{header.resolution}"]
        words += [conditions.runtime, conditions.precision, digest(header.identity)]
        stem = "_".join(map(safe_name, words))
        path = self.folder / header.FOLDER / f"{stem}{SUFFIX}"
        while path.exists():  # That file is damaged or from a newer version, so keep it.
            path = path.with_stem(f"{path.stem}_")
        return path

    def writing(self, hardware: Hardware) -> AbstractContextManager[None]:
        """Return a lock that gives the sole right to add to this hardware's tables."""
        refusal = f"Another lutnas is already profiling this device ({hardware.model})"
        return locked(self.folder / f".{digest(hardware.host)}.lock", refusal)


@dataclass(frozen=True)
class DocumentFormat(Generic[T]):
    """A versioned JSON format, for the files of one folder beside the tables."""

    name: str
    version: int
    folder: str
    parse: Callable[[dict[str, Any]], T]
    remedy: str  # for a damaged file

    def path(self, store_folder: Path, name: str, key: object) -> Path:
        """Return the path of the document that `key` identifies. `name` is only for people."""
        return store_folder / self.folder / f"{safe_name(name)}_{digest(key)}.json"

    def write(self, path: Path, fields: dict[str, Any]) -> None:
        document = {"format": f"lutnas-{self.name}", "version": self.version, **fields}
        write_whole({path: json.dumps(document).encode() + b"\n"})

    def read(self, path: Path) -> T:
        text = read_text(path)
        with undamaged(path, self.remedy):
            fields = json.loads(text)
            check_version(path, f"{self.name} format", fields["version"], self.version)
            return self.parse(fields)

    def read_all(self, store: Store) -> tuple[dict[Path, T], list[str]]:
        """Return the store's documents by path, and an error for each unreadable file."""
        return _read_each(store.folder / self.folder, ".json", self.read)


def read_table(path: Path) -> Table:
    """Read a table. A bundled one never changes, so it is read and summarised only once."""
    return _read_bundled(path) if path.parent == BUNDLED else Table.read(path)


@cache
def _read_bundled(path: Path) -> Table:
    return Table.read(path)


def of_kind(entries: list[Entry[Header]], kind: type[H]) -> list[Entry[H]]:
    return [cast(Entry[H], entry) for entry in entries if isinstance(entry.header, kind)]


def _read_each(
    folder: Path, suffix: str, read: Callable[[Path], T]
) -> tuple[dict[Path, T], list[str]]:
    contents = {}
    errors = []
    for path in sorted(folder.glob(f"[!.]*{suffix}")):
        try:
            contents[path] = read(path)
        except InputError as error:
            errors.append(str(error))
    return contents, errors


def digest(value: object) -> str:
    """Return a short hash of a value's repr, for a file name."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]
