"""Finding a device and describing it. Nothing here knows about networks."""

from lutnas.conditions import Hardware
from lutnas.devices import local
from lutnas.devices.base import Device, normalise_cores

__all__ = ["Device", "attached", "find", "find_matching", "is_device_name", "normalise_cores"]


def is_device_name(name: str) -> bool:
    return bool(local.NAME.fullmatch(name))


def attached() -> list[Device]:
    return [processor for kind in local.KINDS for processor in local.attached(kind)]


def find(name: str) -> Device:
    return local.find(name)


def find_matching(hardware: Hardware, name: str = "") -> Device | None:
    """An attached device with this hardware; among several, the one called `name`."""
    matching = [device for device in local.attached(hardware.kind) if device.hardware == hardware]
    return min(matching, key=lambda device: device.name != name, default=None)
