"""How fast a device has run, each time that it was timed beside a table.

A pace is a second's median time over the table's undisturbed one, so 1.2 is 20% slower.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from lutnas.errors import RunError
from lutnas.lut_data.records import Visit, now
from lutnas.lut_data.store import DocumentFormat, Store
from lutnas.lut_data.table import BlockTable, Table
from lutnas.spaces.definition import read_record

MOST_OCCASIONS = 200
_FEWEST_VISITS = 8  # for one pace


@dataclass(frozen=True)
class Occasion:
    """The paces that a device ran at on one occasion.

    `references_ms` is the geometric mean of the table's reference networks. It says what a pace of
    1 meant then, so that a history outlives its table.
    """

    at: str
    references_ms: float
    paces: list[float]

    def __post_init__(self) -> None:
        if not self.paces or not all(0 < each < np.inf for each in self.paces):
            raise ValueError("an occasion needs paces above zero")
        if not 0 < self.references_ms < np.inf:
            raise ValueError("a time must be above zero")

    @classmethod
    def of(cls, table: Table, paces: Sequence[float], at: str | None = None) -> "Occasion":
        return cls(at or now(), _references_ms(table), [round(pace, 3) for pace in paces])


_FORMAT = DocumentFormat(
    name="history",
    version=1,
    folder="history",
    parse=lambda fields: read_record(list[Occasion], fields["occasions"]),
    remedy="Delete it: it holds only how the device's pace has varied.",
)


def paces_of(visits: Sequence[Visit], undisturbed_ms: Mapping[str, float]) -> list[float]:
    """Return a pace for about each second of each sitting."""
    paces = []
    for _, grouped in groupby(visits, lambda visit: visit.sitting):
        own = list(grouped)
        ratios = [median(visit.ms) / undisturbed_ms[visit.model] for visit in own]
        seconds = int(own[-1].at - own[0].at)
        count = max(min(seconds, len(own) // _FEWEST_VISITS), 1)
        paces += [median(part.tolist()) for part in np.array_split(ratios, count)]
    return paces


def profile_occasion(table: Table) -> Occasion:
    """Return the table's own profile as an occasion."""
    undisturbed_ms = {model: each.latency_ms for model, each in table.summary.timings.items()}
    return Occasion.of(table, paces_of(table.visits, undisturbed_ms), table.header.created)


def read_history(table: BlockTable) -> list[Occasion]:
    """Return the occasions on the table's scale, beginning with its own profile.

    An imported table has none.
    """
    if not table.visits:
        return []
    own = profile_occasion(table)
    return [own, *(_rescaled(each, own.references_ms) for each in _stored(table))]


def add_to_history(table: BlockTable, store: Store, occasion: Occasion) -> None:
    """Store an occasion, if the table belongs to this store and the store is writable."""
    if table.path.parent.resolve() == store.folder.resolve():
        newest = [*_stored(table), occasion][-MOST_OCCASIONS:]
        with suppress(RunError):
            _FORMAT.write(history_path(table), {"occasions": [asdict(each) for each in newest]})


def _stored(table: BlockTable) -> list[Occasion]:
    """Read the occasions in the table's history file, if it has one."""
    path = history_path(table)
    return _FORMAT.read(path) if path.is_file() else []


def history_path(table: BlockTable) -> Path:
    header = table.header
    key = header.identity, header.classes, table.reference_keys
    return _FORMAT.path(table.path.parent, header.name, key)


def _references_ms(table: Table) -> float:
    """Return the geometric mean of the reference networks' latencies, or 1 if there are none."""
    return geometric_mean([table.summary[key] for key in table.reference_keys] or [1])


def _rescaled(occasion: Occasion, references_ms: float) -> Occasion:
    """Return the occasion with its paces relative to another `references_ms`."""
    factor = occasion.references_ms / references_ms
    paces = [pace * factor for pace in occasion.paces]
    return replace(occasion, references_ms=references_ms, paces=paces)
