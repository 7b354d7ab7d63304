"""Finding a device and describing it. Nothing here knows about networks."""

from lutnas.conditions import Hardware
from lutnas.devices.base import Device, DeviceFinder, Finding, normalise_cores
from lutnas.devices.board import Boards
from lutnas.devices.local import Processors
from lutnas.devices.phone import Phones

__all__ = ["Device", "normalise_cores"]

_LOCAL = Processors()
# A name goes to the first finder that knows it.
FAMILIES: list[DeviceFinder] = [_LOCAL, Boards(), Phones()]


def is_device_name(name: str) -> bool:
    """Return whether the name alone identifies a device. A serial or a model code does not."""
    return any(family.is_table_name(name) or family.is_address(name) for family in FAMILIES)


def is_table_name(name: str) -> bool:
    """Return whether this is a device name that the device's tables are also stored under."""
    return any(family.is_table_name(name) for family in FAMILIES)


def table_name(hardware: Hardware, name: str) -> str:
    """Return the name for tables of this hardware, on a device that the user calls `name`."""
    family = _family(hardware)
    return family.table_name(name) if family else name


def is_remote(hardware: Hardware) -> bool:
    return _family(hardware) not in (None, _LOCAL)


def usual_names() -> list[str]:
    """Return the device names that are known without looking for any device."""
    return [name for family in FAMILIES for name in family.usual_names]


def other_names() -> str:
    """Return advice on naming other devices, for a message that lists the attached ones."""
    return " ".join(filter(None, (family.advice for family in FAMILIES)))


def attached() -> list[Device]:
    """Return this computer's processors. Other devices need `survey`, which uses the network."""
    return _LOCAL.survey()[0]


def survey() -> tuple[list[Device], list[str]]:
    """Return the devices that are ready, and a message for each device that is not."""
    devices: list[Device] = []
    problems: list[str] = []
    for family in FAMILIES:
        ready, messages = family.survey()
        devices += ready
        problems += messages
    return devices, problems


def find(name: str) -> Device | None:
    """Return the device with this name, or None if the name means nothing.

    A device that is not ready raises an error with advice.
    """
    for family in FAMILIES:
        if device := family.find(name):
            return device
    return None


def find_matching(hardware: Hardware, name: str = "") -> Device | None:
    """Return an attached device with this hardware, preferring the one called `name`."""
    hardware = hardware.host
    family = _family(hardware)
    by_name = family.like(hardware, name) if family else {}
    matching = {key: device for key, device in by_name.items() if device.hardware == hardware}
    return matching.get(name) or next(iter(matching.values()), None)


def examine(name: str) -> list[Finding]:
    """Check the tools that this computer has for reaching the named device."""
    return [finding for family in _may_know(name) for finding in family.examine(name)]


def private_words(name: str) -> list[str]:
    """Return the serials and addresses that a message about the named device may contain."""
    words = [word for family in _may_know(name) for word in family.private_words(name)]
    return words if is_table_name(name) else [name, *words]


def _may_know(name: str) -> list[DeviceFinder]:
    """Return the finders that recognise the name, or all of them if none does."""
    return [f for f in FAMILIES if f.is_table_name(name) or f.is_address(name)] or FAMILIES


def _family(hardware: Hardware) -> DeviceFinder | None:
    return next((family for family in FAMILIES if hardware.kind in family.kinds), None)
