"""Finding a device and describing it. Nothing here knows about networks."""

from lutnas.conditions import Hardware
from lutnas.devices import local
from lutnas.devices.android import finding, names
from lutnas.devices.base import Device, normalise_cores

__all__ = ["Device", "attached", "find", "find_matching", "is_device_name", "normalise_cores"]


def is_device_name(name: str) -> bool:
    """Whether the name alone shows that it is a device's. A serial or a model code does not."""
    return (
        bool(local.NAME.fullmatch(name) or names.ADDRESS.fullmatch(name)) or name in names.aliases()
    )


def attached() -> list[Device]:
    """This computer's processors. Phones take a survey, which touches adb."""
    return [processor for kind in local.KINDS for processor in local.attached(kind)]


def find(name: str) -> Device | None:
    """None for a name that means nothing; an error, with advice, for a device that is not ready."""
    if local.NAME.fullmatch(name):
        return local.find(name)
    found = finding.survey(name)
    phone = finding.pick(name, found)
    if not phone and (is_device_name(name) or found.problems):
        raise finding.absent(name, found)
    return phone


def find_matching(hardware: Hardware, name: str = "") -> Device | None:
    """An attached device with this hardware; among several, the one called `name`.

    A phone that is attached but not ready may be the one, so that is an error with advice.
    """
    by_name: dict[str, Device] = {}
    if hardware.kind == "android":
        found = finding.survey(name)
        by_name = dict(found.phones)
        if found.problems and all(phone.hardware != hardware for phone in by_name.values()):
            raise finding.absent(hardware.model, found)
    elif hardware.kind in local.KINDS:
        by_name = {processor.name: processor for processor in local.attached(hardware.kind)}
    matching = {key: device for key, device in by_name.items() if device.hardware == hardware}
    return matching.get(name) or next(iter(matching.values()), None)
