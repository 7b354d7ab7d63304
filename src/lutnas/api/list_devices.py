"""What is attached, and what is stored."""

from lutnas import devices
from lutnas.api.options import StrPath
from lutnas.api.results import AttachedDevice, Inventory, StoredTable
from lutnas.lut_data.store import Entry, Store


def list_devices(*, store: StrPath | None = None) -> Inventory:
    """The attached devices and the stored tables."""
    entries, unreadable = Store.at(store).listing
    ready, complaints = devices.survey()
    return Inventory(
        devices=[
            AttachedDevice(name=d.name, hardware=str(d.hardware), system=d.system, **d.details)
            for d in ready
        ],
        tables=[*map(stored_table, entries)],
        notes=[*complaints, *unreadable],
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
