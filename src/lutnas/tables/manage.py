"""Listing, renaming and removing stored tables."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lutnas._util.files import write_whole
from lutnas.errors import InputError
from lutnas.lut_data.history import history_path
from lutnas.lut_data.records import BlockHeader, Header
from lutnas.lut_data.searches import rename_table_in_searches
from lutnas.lut_data.store import Entry, Store, read_table
from lutnas.lut_data.table import BlockTable, Table, TableKind
from lutnas.options import Options, refuse_options, refuse_tools
from lutnas.progress import OnProgress, Progress
from lutnas.results import StoredTable
from lutnas.tables.assess import assess_table
from lutnas.tables.lookup import check_table_name
from lutnas.tables.query import TableQuery


def list_tables(options: Options, on_progress: OnProgress) -> list[StoredTable]:
    query = _query("", options)
    for complaint in query.store.listing.unreadable:
        on_progress(Progress(complaint))
    entries: list[Entry[Header]] = [*query.fitting(), *query.fitting_operator_tables()]
    return [_described(entry, on_progress) for entry in entries]


def rename_table(old: str, new: str, options: Options, on_progress: OnProgress) -> None:
    """Rename a table. Its history and its searches follow it."""
    check_table_name(new)
    store, (path, header) = _the_one(old, options)
    renamed = replace(header, name=new)
    if any(entry.header.identity == renamed.identity for entry in store.listing.entries):
        raise InputError(f"There is already a table {renamed}. Remove it, or take another name.")
    with store.writing(header.conditions.hardware):
        table = Table.read(path)
        first, newline, rest = path.read_bytes().partition(b"\n")
        first = json.dumps(json.loads(first) | {"name": new}, separators=(",", ":")).encode()
        target = store.path_for(renamed)
        write_whole({target: first + newline + rest})
        if isinstance(table, BlockTable):
            with suppress(FileNotFoundError):
                history_path(table).replace(history_path(BlockTable.read(target)))
            rename_table_in_searches(store, header, new)
        path.unlink()
    on_progress(Progress(f"{header} is now {new}."))


def remove_table(name: str, options: Options, on_progress: OnProgress) -> None:
    """Move a table to the store's `removed` folder, from which the user can restore it."""
    store, (path, header) = _the_one(name, options)
    with store.writing(header.conditions.hardware):
        aside = store.folder / "removed"
        aside.mkdir(exist_ok=True)
        target = aside / path.name
        number = 1
        while target.exists():
            number += 1
            target = aside / f"{path.stem}-{number}{path.suffix}"
        path.rename(target)
    on_progress(Progress(f"The table is now {target}. To restore it, move it to {path.parent}."))


def _query(name: str, options: Options) -> TableQuery:
    refuse_tools(options)
    refuse_options(options, ["classes"], "A table serves every class count.")
    return TableQuery.of(name, options)


def _the_one(name: str, options: Options) -> tuple[Store, Entry[Header]]:
    """Return the store, and the only table of the user's that fits.

    Several are refused even if one is the obvious choice, since the user may mean another.
    """
    query = _query(name, options)
    entries: Sequence[Entry[Header]] = []
    if name:
        entries = query.fitting() or query.fitting_operator_tables()
    if len(entries) > 1:
        raise query.ambiguous(entries, "as its name")
    if not entries:
        raise InputError(f"No table called {name!r} fits. `lutnas tables` lists them.")
    folder = entries[0].path.parent.resolve()
    home = query.store.folder.resolve()
    if folder not in (home, home / entries[0].header.FOLDER):
        raise InputError(f"That table is bundled, or outside {query.store.folder}, so it stays.")
    return query.store, entries[0]


def _described(entry: Entry[Header], on_progress: OnProgress) -> StoredTable:
    """Describe a table with its kind and its held-out error, or as damaged."""
    try:
        table = read_table(entry.path)
        mape = None if table.kind is TableKind.UNFINISHED else assess_table(table).mape
    except InputError as error:
        on_progress(Progress(str(error)))
        return replace(stored_table(entry), kind="damaged")
    return replace(stored_table(entry), kind=str(table.kind), mape=mape)


def stored_table(entry: Entry[Header]) -> StoredTable:
    header = entry.header
    space, resolution = header.contents, None
    if isinstance(header, BlockHeader):
        space, resolution = header.space.name, header.resolution
    return StoredTable(
        name=header.name,
        hardware=str(header.conditions.hardware),
        space=space,
        resolution=resolution,
        contents=header.contents,
        runtime=header.conditions.runtime,
        runtime_version=header.conditions.runtime_version,
        precision=header.conditions.precision,
        threads=header.conditions.threads,
        batch=header.conditions.batch,
        created=header.created,
        bundled=entry.is_bundled,
        imported=header.imported,
        path=entry.path,
    )
