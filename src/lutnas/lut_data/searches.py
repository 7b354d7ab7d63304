"""What each search considered and chose, kept beside the tables for exports and the report."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path, PureWindowsPath

from lutnas._util.files import read_text
from lutnas._util.units import accuracy_interval
from lutnas.lut_data.records import BlockHeader, Header
from lutnas.lut_data.store import DocumentFormat, Store
from lutnas.spaces.definition import read_record


@dataclass(frozen=True)
class Candidate:
    """A network that was really scored. Only finalists were measured."""

    arch: str
    score: float
    macs: int
    params: int
    predicted_ms: float
    measured_ms: float | None = None
    p50_ms: float | None = None
    p90_ms: float | None = None


@dataclass(frozen=True)
class Mistake:
    truth: int
    guess: int
    probability: float
    photo: str  # a thumbnail's name in the cache


@dataclass(frozen=True)
class Tested:
    classes: list[str]
    confusion: list[tuple[int, int, int]]  # true class, guess, and a count that is not 0
    mistakes: list[Mistake]
    groups: int | None = None  # what its interval counts

    def __post_init__(self) -> None:
        pairs = [cell[:2] for cell in self.confusion]
        pairs += [(mistake.truth, mistake.guess) for mistake in self.mistakes]
        if not all(0 <= number < len(self.classes) for pair in pairs for number in pair):
            raise ValueError("`tested` names a class that it does not list")
        if not self.confusion or not all(0 < count < 10**9 for *_, count in self.confusion):
            raise ValueError("`confusion` needs counts above zero")

    @property
    def images(self) -> int:
        return sum(count for *_, count in self.confusion)

    @property
    def independent_images(self) -> int:
        return self.groups if self.groups and self.groups > 0 else self.images


@dataclass(frozen=True)
class WholeDonor:
    arch: str
    name: str
    predicted_ms: float
    accuracy: float | None


@dataclass(frozen=True)
class Contender:
    """A network with its accuracy in percent, the interval of that, and what it was tested `on`."""

    name: str
    latency_ms: float
    is_measured: bool
    accuracy: float
    low: float
    high: float
    on: str

    def __post_init__(self) -> None:
        if not 0 < self.latency_ms < 1e8:
            raise ValueError("a rival's `latency_ms` must be a time of up to a day")

    @classmethod
    def tested(
        cls, name: str, ms: float, is_measured: bool, accuracy: float, *, images: int, on: str
    ) -> "Contender":
        """Return one with the interval that so many independent images give."""
        return cls(name, ms, is_measured, accuracy, *accuracy_interval(accuracy, images), on)


@dataclass(frozen=True)
class Search:
    """The record of a search on one device.

    `run` is relative to the store, so that a project may be moved.
    """

    out: str
    created: str
    run: str | None
    table: BlockHeader
    resolution: int
    classes: int
    budget_ms: float | None
    other_limits: list[str]  # in words
    score_name: str
    accuracy: float | None
    accuracy_on: str | None
    notes: list[str]
    winner: Candidate
    others: list[Candidate]
    held_ms: float | None = None
    workload: str = ""  # in words
    timeline: list[tuple[float, float, float]] = field(default_factory=list)  # s, median, slowest
    tested: Tested | None = None
    donor: WholeDonor | None = None
    rivals: list[Contender] = field(default_factory=list)  # a build's, on its first device

    @property
    def label(self) -> str:
        """Return `out` without its location on this computer, since a report may be shared."""
        path = PureWindowsPath(self.out)  # This class parses the paths of every system.
        is_outside_project = path.anchor or ".." in path.parts
        return path.name if is_outside_project else self.out


_FORMAT = DocumentFormat(
    name="search",
    version=1,
    folder="searches",
    parse=lambda fields: read_record(list[Search], fields["searches"]),
    remedy="Delete it, or search again.",
)


def relative_to_store(path: Path, store: Store) -> str:
    """Return a path relative to the store's folder, or in full if that is impossible."""
    with suppress(ValueError):  # On Windows, the path may be on another drive.
        return Path(os.path.relpath(path.resolve(), store.folder.resolve())).as_posix()
    return path.resolve().as_posix()


def write_searches(store: Store, out: Path, searches: Sequence[Search]) -> None:
    """Store the searches. Like the result, they replace those of an earlier run into `out`."""
    path = _FORMAT.path(store.folder, out.resolve().name, relative_to_store(out, store))
    if searches:
        plain = [asdict(search) | {"table": search.table.to_dict()} for search in searches]
        _FORMAT.write(path, {"searches": plain})
    else:
        with suppress(OSError):
            path.unlink()


def read_searches(store: Store) -> tuple[list[Search], list[str]]:
    """Return the stored searches, newest first, and an error for each unreadable file."""
    by_path, errors = _FORMAT.read_all(store)
    searches = [search for own in by_path.values() for search in own]
    return sorted(searches, key=lambda search: search.created, reverse=True), errors


def rename_table_in_searches(store: Store, table: Header, name: str) -> None:
    by_path, _ = _FORMAT.read_all(store)  # The report names any unreadable file.
    for path, searches in by_path.items():
        ours = [n for n, search in enumerate(searches) if search.table.identity == table.identity]
        if ours:
            fields = json.loads(read_text(path))  # with any fields that a later release has added
            for number in ours:
                fields["searches"][number]["table"]["name"] = name
            _FORMAT.write(path, fields)
