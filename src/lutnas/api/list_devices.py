"""What is attached, and what is stored."""

from lutnas import devices
from lutnas.api.operators.manage import stored_operators
from lutnas.api.options import StrPath
from lutnas.api.results import AttachedDevice, Inventory, StoredTable
from lutnas.lut_data.operator_table import operator_tables
from lutnas.lut_data.store import Entry, Store


def list_devices(*, store: StrPath | None = None) -> Inventory:
    """The attached devices and the stored tables."""
    entries, unreadable = Store.at(store).listing
    of_operators, damaged = operator_tables(Store.at(store))
    ready, complaints = devices.survey()
    return Inventory(
        devices=[
            AttachedDevice(name=d.name, hardware=str(d.hardware), system=d.system, **d.details)
            for d in ready
        ],
        tables=[*map(stored_table, entries), *map(stored_operators, of_operators)],
        notes=[*complaints, *unreadable, *damaged],
    )


def stored_table(entry: Entry) -> StoredTable:
    header = entry.header
    return StoredTable(
        name=header.name,
        hardware=str(header.conditions.hardware),
        space=header.space.name,
        resolution=header.resolution,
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
