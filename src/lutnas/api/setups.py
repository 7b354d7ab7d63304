"""From a selection or a stored table to an attached device with its runtime ready."""

from dataclasses import replace

from lutnas import devices
from lutnas.api.selection import Options, Selection, StrPath
from lutnas.conditions import Conditions
from lutnas.devices import Device
from lutnas.devices.android.names import ADDRESS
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
    if selection.named or (devices.is_device_name(name) and not ADDRESS.fullmatch(name)):
        return selection
    if not (found := devices.find(name)):
        raise selection.unknown_device()
    return replace(selection, name=found.name, only_on=found.hardware)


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
    return InputError(
        f"The table {header.name} was made on {header.conditions.hardware}, which is not attached. "
        "Attach that hardware, or profile a device that `lutnas devices` lists."
    )
