"""From a selection or a stored table to an attached device with its runtime ready."""

from dataclasses import replace

from lutnas import devices
from lutnas.api.selection import Selection
from lutnas.conditions import Conditions
from lutnas.devices import Device
from lutnas.errors import InputError
from lutnas.lut_data.records import Header
from lutnas.profiler.bench import Setup
from lutnas.profiler.engines import find_engine
from lutnas.runtimes import DEFAULT_RUNTIME, get_runtime


def new_setup(selection: Selection) -> Setup:
    """The options, with defaults for the rest. What cannot run is refused here, before any work."""
    device, given = _device(selection), selection.conditions
    kind = device.hardware.kind
    runtime = get_runtime(given.get("runtime", DEFAULT_RUNTIME[kind]))
    runtime.check(kind, precision := given.get("precision", "fp32"))
    accelerator = given.get("accelerator", device.accelerators[0])
    if accelerator not in device.accelerators:
        raise InputError(
            f"{selection.name} has no accelerator {accelerator!r}. "
            f"Use --accelerator {' or '.join(device.accelerators)}."
        )
    cores = device.choose_cores(given.get("cores"))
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
        threads=given.get("threads", 1),
        cores=cores,
        precision=precision,
        batch=given.get("batch", 1),
    )
    return Setup(device, engine, conditions)


def setup_for(header: Header, selection: Selection) -> Setup:
    """A table's own hardware and conditions, though with the runtime version that is installed."""
    conditions = header.conditions
    if not (device := devices.find_matching(conditions.hardware, selection.name)):
        raise _away(header)
    engine = selection.engine(conditions)
    return Setup(device, engine, replace(conditions, runtime_version=engine.version))


def _device(selection: Selection) -> Device:
    if devices.is_device_name(selection.name):
        return devices.find(selection.name)
    if not selection.named:
        raise selection.unknown_device()
    for entry in selection.named:
        if device := devices.find_matching(entry.header.conditions.hardware):
            return device
    raise _away(selection.named[0].header)


def _away(header: Header) -> InputError:
    return InputError(
        f"The table {header.name} was made on {header.conditions.hardware}, which is not attached. "
        "Run this on that hardware, or profile a device that `lutnas devices` lists."
    )
