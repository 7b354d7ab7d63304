"""The folder of tables. A file's header says what it is, so its name is free."""

import hashlib
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from lutnas._util.files import locked, safe_name
from lutnas.conditions import Hardware
from lutnas.errors import InputError
from lutnas.lut_data import journal
from lutnas.lut_data.records import Header
from lutnas.lut_data.table import Table

SUFFIX = ".jsonl"
BUNDLED = Path(__file__).parent / "bundled"


class Entry(NamedTuple):
    path: Path
    header: Header

    @property
    def is_bundled(self) -> bool:
        return self.path.parent == BUNDLED

    def __str__(self) -> str:
        place = (
            "bundled" if self.is_bundled else f"{'imported, ' * self.header.imported}{self.path}"
        )
        return f"{self.header}, on {self.header.conditions.hardware.model} ({place})"


class Listing(NamedTuple):
    entries: list[Entry]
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
        listing = Listing([], [])
        for path in sorted(self.folder.glob(f"[!.]*{SUFFIX}")):
            try:
                listing.entries.append(Entry(path, journal.read_header(path)))
            except InputError as error:
                listing.unreadable.append(str(error))
        own = {entry.header.identity for entry in listing.entries}
        bundled = (Entry(path, journal.read_header(path)) for path in sorted(BUNDLED.glob("*.gz")))
        listing.entries.extend(entry for entry in bundled if entry.header.identity not in own)
        return listing

    def read(self, path: Path) -> Table:
        """Once, however many resolutions it is asked for."""
        if path not in self._tables:
            self._tables[path] = Table.read(path)
        return self._tables[path]

    def path_for(self, header: Header) -> Path:
        """The file that holds this table, or else a free one that is named for it."""
        for entry in Store(self.folder).listing.entries:
            if entry.header.identity == header.identity and not entry.is_bundled:
                return entry.path
        conditions = header.conditions
        words = [header.name, header.space.name, f"r{header.resolution}", conditions.runtime]
        stem = "_".join(map(safe_name, [*words, conditions.precision, digest(header.identity)]))
        path = self.folder / f"{stem}{SUFFIX}"
        while path.exists():  # damaged, or from a newer version: not ours to overwrite
            path = path.with_stem(f"{path.stem}_")
        return path

    def writing(self, hardware: Hardware) -> AbstractContextManager[None]:
        """The sole right to add to this hardware's tables."""
        refusal = f"Another lutnas is already profiling this device ({hardware.model})"
        return locked(self.folder / f".{digest(hardware)}.lock", refusal)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]
