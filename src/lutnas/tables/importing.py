"""Storing the latencies in a file as tables, if they are sound and replace no others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lutnas._util.files import write_whole
from lutnas._util.units import check_choice
from lutnas.errors import InputError
from lutnas.lut_data import journal
from lutnas.lut_data.importers.importer import Importer
from lutnas.lut_data.records import BlockHeader, Given, Record, Traced, now
from lutnas.lut_data.store import Store
from lutnas.lut_data.table import BlockTable, Table, TableKind
from lutnas.options import NETWORK_OPTIONS, Options, refuse_options
from lutnas.predictors.table import priors_for
from lutnas.results import ImportResult
from lutnas.runtimes import get_runtime
from lutnas.spaces import Block, Space, builtin_names, load_space
from lutnas.spaces.donors import DonorSpace
from lutnas.tables.assess import Contents, assess_table
from lutnas.tables.query import TableQuery, spaces_called


def import_file(file: Path, device: str, force: bool, options: Options) -> list[ImportResult]:
    """Store every table in the file, or none of them."""
    query = TableQuery.of(device, options)
    store = query.store
    importer = Importer(
        name=device,
        spaces=partial(_possible_spaces, query),
        runtime_called=lambda name: get_runtime(name).name,
        classes=query.classes,
        conditions=query.conditions,
        created=now(),
    )
    drafts = importer.read(file)
    identities = Counter(header.identity for header, _ in drafts)
    tables = []
    for header, records in drafts:
        if identities[header.identity] > 1:
            raise InputError(f"{file} holds two tables of {header.contents}. Import each apart.")
        check_choice("precision", header.conditions.precision, ["fp32", "fp16", "int8"])
        table = Table.of(store.path_for(header), header, records)
        if isinstance(table, BlockTable):
            _check_blocks(table, file, query, options)
            table = _with_priors(table, store)
        else:
            refuse_options(
                options, NETWORK_OPTIONS, f"{file} holds operators, which have no space."
            )
        earlier = _earlier_import(table, store)
        if earlier and not force and _figures(earlier) != _figures(table):
            raise InputError(
                f"{earlier.path} already holds other figures for {device}. Choose another "
                "--device, or add --force to replace them."
            )
        tables.append(replace(table, path=earlier.path) if earlier else table)
    results = [_result(table) for table in tables]  # This refuses a table that cannot predict.
    write_whole({table.path: journal.serialised(table.header, table.records) for table in tables})
    return results


def _possible_spaces(query: TableQuery, name: str | None) -> Sequence[Space]:
    """Return the spaces that a file may be for, given the name that it states, if any."""
    if query.spaces:
        return query.spaces
    if name:
        return spaces_called(name, query.store)
    stored = (entry.header.space for entry in query.store.entries(BlockHeader))
    known = dict.fromkeys([*map(load_space, builtin_names()), *stored])
    # Spaces of donors are left out, since they look too like the rest.
    return [space for space in known if not isinstance(space, DonorSpace)]


def _check_blocks(table: BlockTable, file: Path, query: TableQuery, options: Options) -> None:
    """Refuse a table that the options contradict, or that has only part of its space."""
    header = table.header
    if query.resolution and not query.fits(header):
        sized_by = "--supernet" if query.run_folder else "--resolution"
        raise InputError(f"{file} is for {header.resolution} px. Leave out {sized_by}.")
    if options.get("classes") not in (None, header.classes):
        raise InputError(f"{file} is for {header.classes} classes. Leave out --classes.")
    space = header.space
    if isinstance(space, DonorSpace) and table.kind is TableKind.IMPORTED_BLOCKS:
        blocks = [Block.from_key(each.model) for each in table.given]
        stem_sizes = {block.size for block in blocks if block.in_channels == 3}
        if len(stem_sizes) == 1 and len(space.resolutions) > 1:
            raise InputError(
                f"{file} holds {space.name} at one resolution, and a table needs them all. "
                "Export it again with no --resolution."
            )


def _with_priors(table: BlockTable, store: Store) -> BlockTable:
    """Give a table of whole networks the other devices' costs, which it predicts with."""
    if table.kind is not TableKind.IMPORTED_NETWORKS:
        return table
    priors = priors_for(table.header, store, table.resolutions)
    return replace(table, records=[*table.records, *priors])


def _earlier_import(table: Table, store: Store) -> Table | None:
    """Return the import that this one would replace, if there is one.

    Whole networks make one table, whatever their resolutions.
    """
    if table.path.exists():
        return Table.read(table.path)
    if not isinstance(table, BlockTable) or table.kind is not TableKind.IMPORTED_NETWORKS:
        return None
    for entry in store.entries(BlockHeader):
        at_same_resolution = replace(entry.header, resolution=table.header.resolution)
        if at_same_resolution.identity == table.header.identity:
            other = Table.read(entry.path)
            if other.kind is table.kind:
                return other
    return None


def _figures(table: Table) -> list[Record]:
    return [record for record in table.records if isinstance(record, Given | Traced)]


def _result(table: Table) -> ImportResult:
    errors = assess_table(table)
    contents = Contents.of(table)
    blocks = len(table.given)
    networks = errors.networks
    resolutions = []
    is_calibrated = True
    if isinstance(table, BlockTable):
        networks = len(table.network_timings)
        blocks -= networks
        resolutions = table.resolutions
        is_calibrated = table.is_calibrated
    return ImportResult(
        table=str(table.header),
        path=table.path,
        blocks=blocks,
        networks=networks,
        resolutions=resolutions,
        calibrated=is_calibrated,
        mape=errors.mape,
        macs_baseline_mape=errors.macs_baseline_mape,
        fastest_ms=contents.fastest_ms,
        slowest_ms=contents.slowest_ms,
        notes=contents.notes,
    )
