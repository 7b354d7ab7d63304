"""The stored tables that an export or a report covers, each with its searches."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from lutnas.errors import InputError
from lutnas.lut_data.searches import Search, read_searches
from lutnas.lut_data.store import Store
from lutnas.lut_data.table import BlockTable
from lutnas.options import StrPath
from lutnas.predictors.table import TablePredictor
from lutnas.spaces import ArchPrefix, Domain
from lutnas.tables.query import TableQuery

T = TypeVar("T")


@dataclass(frozen=True)
class Source:
    table: BlockTable
    query: TableQuery
    searches: list[Search]

    @cached_property
    def predictor(self) -> TablePredictor:
        return TablePredictor(self.table, self.query.classes, resolution=self.query.resolution)

    @property
    def domain(self) -> Domain:
        return self.query.domain_of(self.predictor)

    @property
    def is_at_resolution(self) -> bool:
        """Whether the table has timings of its own at the resolution that was asked for."""
        wanted = self.query.resolution
        return wanted in (None, *self.table.resolutions) or self.query.fits(self.table.header)


def gather(
    devices: Sequence[StrPath], all_tables: bool, query: TableQuery, use: Callable[[Source], T]
) -> tuple[list[T], list[str]]:
    """Apply `use` to the chosen tables, and return the results with notes on what was left out.

    These are each device's one table, or all of its tables, or with no device, all the user's.
    Among all, a table that cannot be used spoils no other: it is left out, and the notes say so.
    """
    store = query.store
    takes_all = all_tables or not devices
    searches, complaints = read_searches(store)
    by_table = defaultdict(list)
    for search in searches:
        if _is_asked_for(search, query):
            by_table[search.table.identity].append(search)
    anywhere = replace(query, resolution=None)  # a table may serve several resolutions
    if not devices:
        entries = [
            e for e in anywhere.fitting() if not e.is_bundled or e.header.identity in by_table
        ]
        complaints += [*store.listing.unreadable, *_orphans(searches, store)]
    elif all_tables:
        entries = [entry for each in devices for entry in anywhere.on(each).all_required()]
    else:
        entries = [query.on(each).stored_or_nearest() for each in devices]

    used = []
    for path, header in dict.fromkeys(entries):
        try:
            source = Source(BlockTable.read(path), query, by_table[header.identity])
            if not takes_all or source.searches or source.is_at_resolution:
                used.append(use(source))
        except InputError as error:
            if not takes_all:
                raise
            complaints.append(str(error))
    return used, [f"Left out: {complaint}" for complaint in complaints]


def no_table(query: TableQuery, notes: Sequence[str]) -> InputError:
    advice = (
        f"No usable table in {query.store.folder} fits. Make one with `lutnas profile --device "
        "cpu`, or give as --device a bundled one that `lutnas devices` lists."
    )
    return InputError("\n".join([advice, *notes]))


def _is_asked_for(search: Search, query: TableQuery) -> bool:
    if query.classes not in (None, search.classes):
        return False
    return not query.resolution or query.resolution == ArchPrefix.of(search.winner.arch).resolution


def _orphans(searches: Sequence[Search], store: Store) -> list[str]:
    """Return a complaint for each search whose table is not in the store."""
    stored = {entry.header.identity for entry in store.listing.entries}
    return [
        f"the search {Path(search.out).name} on {search.table.name}, whose table is not here."
        for search in searches
        if search.table.identity not in stored
    ]
