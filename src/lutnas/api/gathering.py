"""The stored tables that an export or a report covers, each with its searches."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from lutnas.api.options import StrPath
from lutnas.api.selection import Selection
from lutnas.errors import InputError
from lutnas.lut_data.records import Header
from lutnas.lut_data.searches import Search, read_searches
from lutnas.lut_data.store import Entry
from lutnas.lut_data.table import Table, nearest_resolution
from lutnas.predictors.table import TablePredictor

T = TypeVar("T")


@dataclass(frozen=True)
class Source:
    table: Table
    selection: Selection
    searches: list[Search]

    @cached_property
    def predictor(self) -> TablePredictor:
        classes, resolution = self.selection.classes, self.selection.resolution
        return TablePredictor(self.table, classes, resolution=resolution)


def gather(
    devices: Sequence[StrPath], all_tables: bool, selection: Selection, use: Callable[[Source], T]
) -> tuple[list[T], list[str]]:
    """`use` of each device's one table, or of all its tables. With no device, of all the user's.

    Among all, a table that cannot be used spoils no other: it is left out, and the notes say so.
    """
    store = selection.store
    searches, complaints = read_searches(store)
    named = [replace(selection, name=os.fspath(each), unit=os.fspath(each)) for each in devices]
    if not named:
        entries = [
            entry
            for entry in store.listing.entries
            if selection.fits(entry.header)
            and (not entry.is_bundled or any(search.used(entry.header) for search in searches))
        ]
        complaints += store.listing.unreadable
    elif all_tables:
        entries = [entry for each in named for entry in _all_that_fit(each)]
    else:
        entries = [each.stored_or_nearest() for each in named]

    used = []
    for path, header in dict.fromkeys(entries):
        own = [search for search in searches if _belongs(search, header, store.listing.entries)]
        try:
            used.append(use(Source(Table.read(path), selection, own)))
        except InputError as error:
            if named and not all_tables:
                raise
            complaints.append(str(error))
    return used, [f"Left out: {complaint}" for complaint in complaints]


def no_table(selection: Selection, notes: Sequence[str]) -> InputError:
    advice = (
        f"No usable table in {selection.store.folder} fits. Make one with `lutnas profile --device "
        "cpu`, or give as --device a bundled one that `lutnas devices` lists."
    )
    return InputError("\n".join([advice, *notes]))


def _all_that_fit(selection: Selection) -> list[Entry]:
    return [e for e in selection.named if selection.fits(e.header)] or [selection.required()]


def _belongs(search: Search, header: Header, stored: Sequence[Entry]) -> bool:
    """A search at a resolution that has no table was estimated from the nearest one."""
    if not search.used(header):
        return False
    resolutions = {
        header.resolution,
        *(e.header.resolution for e in stored if search.used(e.header)),
    }
    return nearest_resolution(resolutions, search.resolution) == header.resolution
