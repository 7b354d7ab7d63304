"""Listing the attached devices and the stored tables."""

from lutnas import devices
from lutnas.lut_data.store import Store
from lutnas.options import StrPath
from lutnas.results import AttachedDevice, Inventory
from lutnas.tables.manage import stored_table


def list_devices(*, store: StrPath | None = None) -> Inventory:
    """Return the attached devices and the stored tables."""
    entries, unreadable = Store.at(store).listing
    ready, complaints = devices.survey()
    return Inventory(
        devices=[
            AttachedDevice(name=d.name, hardware=str(d.hardware), system=d.system, **d.details)
            for d in ready
        ],
        tables=[stored_table(entry) for entry in entries],
        notes=[*complaints, *unreadable],
    )
