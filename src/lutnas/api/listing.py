"""What is attached, and what is stored."""

from lutnas import devices
from lutnas.api.options import StrPath
from lutnas.api.results import AttachedDevice, Inventory, StoredTable
from lutnas.devices.android.finding import survey
from lutnas.devices.android.phone import Phone
from lutnas.lut_data.store import Entry, Store


def list_devices(*, store: StrPath | None = None) -> Inventory:
    """The attached devices and the stored tables."""
    entries, unreadable = Store.at(store).listing
    phones = survey()
    return Inventory(
        devices=[
            *(
                AttachedDevice(name=d.name, hardware=str(d.hardware), system=d.system)
                for d in devices.attached()
            ),
            *map(_describe, phones.distinct),
        ],
        tables=[
            StoredTable(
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
                bundled=Entry(path, header).is_bundled,
                imported=header.imported,
                path=path,
            )
            for path, header in entries
        ],
        notes=[*phones.complaints, *unreadable],
    )


def _describe(phone: Phone) -> AttachedDevice:
    return AttachedDevice(
        name=phone.name,
        hardware=str(phone.hardware),
        system=phone.system,
        serial=phone.link.serial,
        soc=phone.soc,
        clusters=[list(cluster.cores) for cluster in phone.clusters],
    )
