"""Finding a device and describing it. Nothing here knows about networks."""

from lutnas.devices.local import (
    Device,
    attached,
    find,
    find_matching,
    is_device_name,
    normalise_cores,
)

__all__ = ["Device", "attached", "find", "find_matching", "is_device_name", "normalise_cores"]
