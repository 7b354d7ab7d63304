"""Checking, in one go, all that a profile needs."""

import getpass
import platform
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from lutnas import devices
from lutnas._util.files import check_writable
from lutnas.conditions import Conditions, Hardware
from lutnas.devices.base import Finding
from lutnas.errors import InputError, LutnasError
from lutnas.options import NETWORK_OPTIONS, Options, StrPath, refuse_options
from lutnas.profiler.checkup import check_up
from lutnas.profiler.engine import Tools, find_engine
from lutnas.progress import OnProgress, ignore
from lutnas.results import Check
from lutnas.runtimes import RUNTIMES
from lutnas.tables.attach import attached_device, select
from lutnas.tables.build import plan_table
from lutnas.tables.query import TableQuery
from lutnas.version import __version__

_TEMPORARY_BYTES = 5 * 10**8


def doctor(
    device: StrPath | None = None, *, on_progress: OnProgress = ignore, **options: Unpack[Options]
) -> list[Check]:
    """Try what a profile of the device needs; by default, of this computer's processor.

    The result is for a bug report, so it holds no serial number, address or user name.
    """
    refuse_options(options, NETWORK_OPTIONS, "The checks use a small network of their own.")
    query = TableQuery.of(device or "cpu", options)
    name = query.name if device else ""
    here = devices.attached()[0]
    versions = f"{__version__}, Python {platform.python_version()}, {here.system}, {here.hardware}"
    findings = [Finding("lutnas", versions), *_runtimes(here.hardware), *_folders(query)]
    findings += devices.examine(name)
    findings += _device(query.name, options, on_progress)
    private = devices.private_words(name)
    return [
        Check(
            check=each.name,
            ok=not (each.fix and each.is_fatal),
            detail=_without(private, each.detail),
            fix=_without(private, each.fix) or None,
        )
        for each in findings
    ]


def _runtimes(hardware: Hardware) -> Iterator[Finding]:
    """Yield each runtime's version on this computer. The wanted runtime is checked later."""
    for name, runtime in RUNTIMES.items():
        if not runtime.is_runnable:
            continue
        try:
            yield Finding(name, find_engine(Conditions(hardware, name), Tools()).version)
        except InputError:
            yield Finding(name, "not installed on this computer")


def _folders(query: TableQuery) -> Iterator[Finding]:
    """Check that the tables' folder is writable, and that there is enough temporary space."""
    try:
        check_writable(query.store.folder / "table.jsonl")
        unreadable = " ".join(query.store.listing.unreadable)
        yield Finding("tables", "their folder is writable", unreadable, is_fatal=False)
    except LutnasError as error:
        yield Finding("tables", "their folder is not writable", str(error))
    free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    yield Finding.of_storage(free_bytes, _TEMPORARY_BYTES)._replace(name="temporary space")


def _device(name: str, options: Options, on_progress: OnProgress) -> Iterator[Finding]:
    """Check the device, then its runtime, and stop at the first that is not ready."""
    step = "device"
    try:
        query = select(name, options)
        device = attached_device(query)
        yield Finding(step, f"{device.name}: {device.hardware}, {device.system}")
        yield from device.examine()
        step = "runtime"
        setup, _ = plan_table(query, query.name)  # a named table brings its own conditions
    except LutnasError as error:
        yield Finding(step, "not ready", str(error))
    else:
        if setup.conditions.hardware != device.hardware:
            yield Finding("gpu", setup.conditions.hardware.model)
        yield from check_up(setup, on_progress)


def _without(private: Iterable[str], text: str) -> str:
    """Mask the private words, the host name, the user name and the home folder in `text`."""
    words = {*private, platform.node()}
    with suppress(KeyError, OSError, RuntimeError):  # a container's user may have no name or home
        words.add(getpass.getuser())
        text = re.sub(rf"(?<![\w/]){re.escape(str(Path.home()))}(?=[/\\])", "~", text)
    for word in sorted(filter(None, words), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "***", text)
    return text
