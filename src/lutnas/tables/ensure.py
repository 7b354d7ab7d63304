"""Finding a device's table, and first profiling an attached device that has none."""

from dataclasses import replace
from typing import Any

from lutnas import devices
from lutnas.errors import InputError, RunError
from lutnas.lut_data.records import Header
from lutnas.lut_data.table import BlockTable, TableKind
from lutnas.predictors.table import TablePredictor
from lutnas.profiler.bench import Setup
from lutnas.profiler.fill import fill_table
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Space
from lutnas.tables.attach import setup_for
from lutnas.tables.build import Coverage, Profile, plan_table
from lutnas.tables.lookup import Query
from lutnas.tables.query import TableQuery

_EARLIER_DEFAULT = "mbv3-large"  # the user may have a table of this space without choosing it


def exact_setup(header: Header, query: Query[Any]) -> tuple[Setup | None, str | None]:
    """Return a setup with exactly the table's conditions, or None and why there is none."""
    wanted = header.conditions
    if not wanted.hardware.is_known:
        return None, "its table was imported"
    try:
        if not devices.find_matching(wanted.hardware, query.unit):
            return None, f"no attached device is {wanted.hardware}"
    except RunError as error:
        return None, str(error).rstrip(".")
    try:
        setup = setup_for(header, query)
    except InputError as error:
        if query.tools.runner or query.tools.runtime_lib:
            raise
        return None, str(error).rstrip(".")
    if setup.conditions.hardware != wanted.hardware:
        return None, f"no attached device is {wanted.hardware}"
    if setup.conditions != wanted:
        return None, f"{wanted.runtime} {wanted.runtime_version} is not installed"
    return setup, None


def predictor_or_profile(query: TableQuery, on_progress: OnProgress) -> TablePredictor:
    """Return the predictor of the device's table.

    What the table lacks is measured if the device is attached, and estimated if it is not.
    With no space named, the default one is preferred, since its networks have weights.
    """
    query = _preferring_default_space(query)
    if entry := query.stored():
        table = BlockTable.read(entry.path)
        setup = None
        if table.kind is TableKind.UNFINISHED:
            setup, _ = exact_setup(entry.header, query)
        if setup:
            on_progress(Progress(f"Measuring what the table {entry.header.name} lacks."))
            with query.store.writing(setup.device.hardware):
                if not table.planned:
                    Coverage().write_plan(table.path, query.store)
                fill_table(table.path, setup, query.classes, on_progress)
            table = BlockTable.read(entry.path)
        return TablePredictor(table, query.classes)
    if _is_away(query):
        return query.predictor()
    setup, header = plan_table(query, name=None)
    wanted = f"{header.space.name} in {header.conditions.precision}"
    on_progress(
        Progress(f"{query.name} has no latency table of {wanted}, so it is profiled first.")
    )
    result = Profile(query, setup, header, Coverage()).run(on_progress)
    for note in result.notes:
        on_progress(Progress(note))
    return TablePredictor(BlockTable.read(result.path), query.classes)


def space_to_search(query: TableQuery) -> Space:
    """Return the space of the table that `predictor_or_profile` will give."""
    if not query.name:
        return query.new_domain().space
    query = _preferring_default_space(replace(query, say=lambda remark: None))
    entry = query.stored() or query.nearest()
    return entry.header.space if entry else query.new_domain().space


def _preferring_default_space(query: TableQuery) -> TableQuery:
    default = query.in_default_space()
    if default is None:
        return query
    if default.candidates():
        return default
    if any(entry.header.space.name != _EARLIER_DEFAULT for entry in query.candidates()):
        return query  # the user chose that space when profiling
    # A table's own name or path stands for that table, and not for its hardware.
    if query.names_a_device and not _is_away(query):
        return replace(default, follows=True)
    return query


def _is_away(query: TableQuery) -> bool:
    """Return whether there are tables by this name, and none of their hardware is attached."""
    if query.only_on or not query.named:
        return False
    hardware = [entry.header.conditions.hardware for entry in query.named]
    return not any(devices.find_matching(each, query.unit) for each in hardware)
