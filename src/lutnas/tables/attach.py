"""Finding the attached device for a query or a stored table, and preparing its runtime."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from lutnas import devices
from lutnas.backends import usual_conditions
from lutnas.devices import Device
from lutnas.errors import InputError, LutnasError
from lutnas.lut_data.records import Header
from lutnas.options import Options, StrPath, refuse_options
from lutnas.profiler.bench import Setup, with_gpu_name
from lutnas.profiler.engine import find_engine
from lutnas.progress import OnProgress, ignore
from lutnas.tables.lookup import Query
from lutnas.tables.query import TableQuery

Q = TypeVar("Q", bound=Query[Any])


def new_setup(query: Query[Any]) -> Setup:
    """Return the setup that the options ask for, with defaults for the rest.

    A setup that cannot run is refused here, before any work.
    """
    device = attached_device(query)
    given = query.conditions
    wanted = replace(usual_conditions(device.hardware, given), **given)
    engine = find_engine(wanted, query.tools)
    cores = device.choose_cores(given.get("cores"), wanted.threads)
    if given.get("runtime_version", engine.version) != engine.version:
        raise InputError(
            f"{wanted.runtime} {engine.version} is installed, not {given['runtime_version']}. "
            "Install that version, or leave out --runtime-version."
        )
    conditions = replace(wanted, runtime_version=engine.version, cores=cores)
    engine.check(device)
    setup = Setup(device, engine, conditions)
    check_tools(query, setup)
    return with_gpu_name(setup)


def check_tools(query: Query[Any], setup: Setup) -> None:
    """Refuse a library or an agent that this setup would not load. Engines check a runner."""
    if not setup.device.is_remote:
        cause = f"{setup.device.name} runs the {setup.conditions.runtime} that is installed here."
    elif setup.engine.launches_each_visit:
        cause = f"On {setup.device.name}, the --runner has its own {setup.conditions.runtime}."
    else:
        return
    refuse_options(dict.fromkeys(query.given_tools, True), ["runtime_lib", "agent"], cause)


def setup_for(header: Header, query: Query[Any]) -> Setup:
    """Return a setup with a table's hardware and conditions, but the installed runtime version."""
    conditions = header.conditions
    device = devices.find_matching(conditions.hardware, query.unit)
    if not device:
        raise _away(header)
    engine = find_engine(conditions, query.tools)
    engine.check(device)
    return with_gpu_name(Setup(device, engine, replace(conditions, runtime_version=engine.version)))


def select(device: StrPath, options: Options, on_progress: OnProgress = ignore) -> TableQuery:
    """Return the query for a command that measures."""
    return with_device_name(TableQuery.of(device, options, on_progress))


def with_device_name(query: Q) -> Q:
    """Return the query with a serial, an address or a model replaced by that device's name."""
    name = query.name
    hardware = {entry.header.conditions.hardware.host for entry in query.namesakes}
    if len(hardware) > 1 and all(map(devices.is_remote, hardware)):
        with suppress(LutnasError):  # one name covers several chips, and the attached one decides
            found = devices.find(name)
            if found and found.hardware in hardware:
                return replace(query, name=found.name, only_on=found.hardware)
    by_own_name = any(name == e.header.name or Path(name) == e.path for e in query.namesakes)
    if by_own_name or devices.is_table_name(name):
        return query
    if found := devices.find(name):
        return replace(query, name=found.name, only_on=found.hardware)
    if not hardware:
        raise query.unknown_device()
    return query


def attached_device(query: Query[Any]) -> Device:
    """Return the device that the query names, or one with the hardware of a table that it names."""
    if query.names_a_device:
        found = devices.find(query.unit)
        if not found:
            raise query.unknown_device()
        return found
    for entry in query.namesakes:
        if device := devices.find_matching(entry.header.conditions.hardware):
            return device
    raise _away(query.namesakes[0].header)


def _away(header: Header) -> InputError:
    """Return the error for a table whose hardware is unknown or not attached."""
    if not header.conditions.hardware.is_known:
        return InputError(
            f"The table {header.name} was imported, and names no hardware to measure on. "
            "Profile a device that `lutnas devices` lists."
        )
    return InputError(
        f"The table {header.name} was made on {header.conditions.hardware}, which is not attached. "
        "Attach that hardware, or profile a device that `lutnas devices` lists."
    )
