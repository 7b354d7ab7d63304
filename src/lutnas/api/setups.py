"""From a selection or a stored table to an attached device with its runtime ready."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lutnas import devices
from lutnas.api.options import Options, StrPath
from lutnas.api.selection import Selection
from lutnas.conditions import IMPORTED, Conditions
from lutnas.devices import Device
from lutnas.devices.android.names import ADDRESS
from lutnas.errors import InputError, LutnasError
from lutnas.lut_data.records import Header
from lutnas.profiler.bench import Setup
from lutnas.profiler.engines import find_engine
from lutnas.runtimes import DEFAULT_RUNTIME, get_runtime


def new_setup(selection: Selection) -> Setup:
    """The options, with defaults for the rest. What cannot run is refused here, before any work."""
    device, given = _device(selection), selection.conditions
    kind = device.hardware.kind
    runtime = get_runtime(given.get("runtime", DEFAULT_RUNTIME[kind]))
    accelerator = given.get("accelerator", device.accelerators[0])
    if accelerator not in device.accelerators:
        raise InputError(
            f"{selection.name} has no accelerator {accelerator!r}. "
            f"Use --accelerator {' or '.join(device.accelerators)}."
        )
    place = "android gpu" if (kind, accelerator) == ("android", "gpu") else kind
    runtime.check(place, precision := given.get("precision", "fp32"))
    cores = device.choose_cores(given.get("cores"), threads := given.get("threads", 1))
    engine = find_engine(kind, runtime.name, accelerator, selection.tools)
    if given.get("runtime_version", engine.version) != engine.version:
        raise InputError(
            f"{runtime.name} {engine.version} is installed, not {given['runtime_version']}. "
            "Install that version, or leave out --runtime-version."
        )
    conditions = Conditions(
        hardware=device.hardware,
        runtime=runtime.name,
        runtime_version=engine.version,
        accelerator=accelerator,
        threads=threads,
        cores=cores,
        precision=precision,
        batch=given.get("batch", 1),
    )
    engine.check(device, conditions)
    return Setup(device, engine, conditions)


def setup_for(header: Header, selection: Selection) -> Setup:
    """A table's own hardware and conditions, though with the runtime version that is installed."""
    conditions = header.conditions
    if not (device := devices.find_matching(conditions.hardware, selection.unit)):
        raise _away(header)
    engine = selection.engine(conditions)
    engine.check(device, conditions)
    return Setup(device, engine, replace(conditions, runtime_version=engine.version))


def select(device: StrPath, options: Options) -> Selection:
    """For commands that measure: a serial, an address or a model becomes the phone's name."""
    selection = Selection.of(device, options)
    name = selection.name
    tables = {entry.header.conditions.hardware for entry in selection.named}
    if len(tables) > 1 and all(hardware.kind == "android" for hardware in tables):
        with suppress(LutnasError):  # one name covers several chips, and the attached one decides
            if (found := devices.find(name)) and found.hardware in tables:
                return replace(selection, name=found.name, only_on=found.hardware)
    by_own_name = any(name == e.header.name or Path(name) == e.path for e in selection.named)
    if by_own_name or (devices.is_device_name(name) and not ADDRESS.fullmatch(name)):
        return selection
    if found := devices.find(name):
        return replace(selection, name=found.name, only_on=found.hardware)
    if not tables:
        raise selection.unknown_device()
    return selection


def _device(selection: Selection) -> Device:
    if selection.names_a_device:
        found = devices.find(selection.unit)
        if not found:
            raise selection.unknown_device()
        return found
    for entry in selection.named:
        if device := devices.find_matching(entry.header.conditions.hardware):
            return device
    raise _away(selection.named[0].header)


def _away(header: Header) -> InputError:
    if header.conditions.hardware.kind == IMPORTED:
        return InputError(
            f"The table {header.name} was imported, and names no hardware to measure on. "
            "Profile a device that `lutnas devices` lists."
        )
    return InputError(
        f"The table {header.name} was made on {header.conditions.hardware}, which is not attached. "
        "Attach that hardware, or profile a device that `lutnas devices` lists."
    )
