"""Android phones: which one a name means, what it is, and its heat and battery."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from lutnas.conditions import Hardware
from lutnas.devices import adb
from lutnas.devices.adb import ADDRESS, Sighting
from lutnas.devices.base import Device, DeviceFinder, Finding, Health, LostError
from lutnas.devices.link import Link
from lutnas.devices.remote import (
    LOW_BATTERY_PERCENT,
    QUESTIONS,
    RemoteMachine,
    label,
    read_clusters,
    room_for_models,
)
from lutnas.errors import InputError, RunError

MEMORY_BYTES = 800 * 2**20  # of loaded models, which also bounds the storage that they take

AUTO_BLOCKER = (
    "On a Samsung, first turn off Auto Blocker under Settings, Security and privacy: it blocks USB "
    "and wireless debugging."
)

_NOT_DEGREES = {"6", "7", "8"}  # sensor types for the battery's volts, amperes and percent

# Each alias has patterns for the model codes that it covers. One name can cover two chips, so a
# table also records the chip.
ALIASES = {
    "s23": ["SM-S911*"],
    "s23-plus": ["SM-S916*"],
    "s23-ultra": ["SM-S918*"],
    "s23-fe": ["SM-S711*"],
    "s22": ["SM-S901*"],
    "note20": ["SM-N980*", "SM-N981*"],
    "a12": ["SM-A125*", "SM-A127*"],
}


@dataclass
class Phone(RemoteMachine):
    model: str
    soc: str
    how_to_cool = "Take off its case, turn off its screen"

    @classmethod
    def describe(cls, link: Link) -> "Phone":
        """Ask the phone behind a link for its model, cores and memory."""
        listed, cpuinfo, clocks, meminfo, boot = link.ask("getprop", *QUESTIONS)
        properties = read_properties(listed)

        def first(*keys: str) -> str:
            value = next(filter(None, map(properties.get, keys)), "unknown")
            return label(value)

        model = first("ro.product.model", "ro.product.vendor.model")
        soc = first("ro.soc.model", "ro.hardware.chipname", "ro.board.platform")
        abi = first("ro.product.cpu.abi")
        return cls(
            name=short_name(model),
            unit=f"{properties.get('ro.serialno') or link.serial} {boot.strip()}",
            # Without the release, so that `validate` can tell whether an update changed anything.
            hardware=Hardware("android", f"{model} ({soc})", f"Android {abi}"),
            system=f"Android {first('ro.build.version.release')}",
            memory_bytes=room_for_models(meminfo, MEMORY_BYTES),
            link=link,
            clusters=read_clusters(cpuinfo, clocks),
            scratch_prefix="/data/local/tmp/lutnas-",
            model=model,
            soc=soc,
        )

    @property
    def details(self) -> dict[str, Any]:
        return super().details | {"serial": self.link.serial, "soc": self.soc}

    def health(self) -> Health:
        return read_health(*self.link.ask("dumpsys thermalservice", "dumpsys battery"))

    def examine(self) -> list[Finding]:
        saver = Finding("battery saver", "off")
        if self.run("settings get global low_power").output.strip() == "1":
            saver = saver._replace(
                detail="on, which holds the clocks down", fix="Turn it off in Settings, Battery."
            )
        percent = self.health().battery_percent
        is_low = percent is not None and percent <= LOW_BATTERY_PERCENT
        charge = "it tells no charge" if percent is None else f"{percent}%"
        fix = "Charge it first." if is_low else ""
        battery = Finding("battery", charge, fix, is_fatal=False)
        return [*super().examine(), saver, battery]


def read_properties(text: str) -> dict[str, str]:
    """Parse the output of `getprop`."""
    return dict(re.findall(r"^\[([^\]\n]+)\]: \[(.*)\]\s*$", text, re.MULTILINE))


def read_health(thermal: str, battery: str) -> Health:
    """Parse the output of `dumpsys thermalservice` and `dumpsys battery`, whole lines only."""
    # The cached temperatures, which come first, can be 20 degrees off.
    current = re.search(r"^Current temperatures from HAL:\s*?\n((?:[ \t]+.*\n?)*)", thermal, re.M)
    sensors = re.findall(
        r"Temperature\{mValue=([^,]+), mType=(-?\d+)[,}]", current[1] if current else ""
    )
    temperatures = []
    for value, kind in sensors:
        if kind in _NOT_DEGREES:
            continue
        with suppress(ValueError):
            degrees = float(value)
            if 0 < degrees < 150:
                temperatures.append(degrees)
    tenths = _whole_number(r"^ +temperature: (-?\d+)\s*\n", battery)
    return Health(
        thermal_status=_whole_number(r"^Thermal Status: (\d+)\s*\n", thermal),
        hottest_c=max(temperatures, default=None),
        battery_c=tenths / 10 if tenths else None,
        battery_percent=_whole_number(r"^ +level: (\d+)\s*\n", battery),
    )


def _whole_number(pattern: str, text: str) -> int | None:
    match = re.search(pattern, text, re.MULTILINE)
    return int(match[1]) if match else None


def short_name(model: str) -> str:
    """Return the model's alias, or else its name in lower case with hyphens.

    That form is the same however adb changes underscores and capitals.
    """
    code = re.sub(r"[^A-Z0-9]+", "-", model.upper()).strip("-")
    for alias, patterns in ALIASES.items():
        if any(fnmatchcase(code, pattern) for pattern in patterns):
            return alias
    return code.lower() or "phone"


def names_model(name: str, model: str) -> bool:
    """Return whether `name` is the model or its alias, ignoring case and punctuation."""

    def bare(text: str) -> str:
        return re.sub(r"[^a-z0-9]", "", text.lower())

    return bool(bare(name)) and bare(name) in (bare(model), bare(short_name(model)))


class Survey(NamedTuple):
    phones: dict[str, Phone]  # by serial; one phone may have several
    problems: dict[str, str]

    @property
    def distinct(self) -> list[Phone]:
        """The phones, each listed once, with the first of its links."""
        by_unit = {phone.unit: phone for phone in reversed(self.phones.values())}
        return list(reversed(by_unit.values()))

    @property
    def complaints(self) -> list[str]:
        return [f"{serial} {problem}" for serial, problem in self.problems.items()]


class Phones(DeviceFinder):
    kinds = ("android",)
    usual_names = tuple(ALIASES)
    advice = f"Phones: {', '.join(ALIASES)}, a model, a serial or HOST:PORT."

    def is_address(self, name: str) -> bool:
        return bool(ADDRESS.fullmatch(name))

    def table_name(self, name: str) -> str:
        return short_name(name)

    def survey(self) -> tuple[list[Device], list[str]]:
        found = survey()
        return [*found.distinct], found.complaints

    def find(self, name: str) -> Phone | None:
        found = survey(name)
        phone = pick(name, found)
        if not phone and (self.is_table_name(name) or self.is_address(name) or found.problems):
            raise absent(name, found)
        return phone

    def like(self, hardware: Hardware, name: str) -> Mapping[str, Device]:
        """Return the ready phones, by serial.

        If none has this hardware and another phone is not ready, raise: it may be the wanted one.
        """
        found = survey(name)
        if found.problems and all(phone.hardware != hardware for phone in found.phones.values()):
            raise absent(hardware.model, found)
        return found.phones

    def examine(self, name: str) -> list[Finding]:
        if forbidden():
            return []
        try:
            version = adb.version() if adb.find_adb() else "not found, so adb-shell connects"
            found = survey(name)
        except RunError as error:
            return [Finding("adb", "failed", str(error), is_fatal=bool(name))]
        ready = ", ".join(phone.name for phone in found.distinct) or "none"
        problems = [f"A phone {problem}" for problem in found.problems.values()]
        if problems and not found.phones:
            problems.append(AUTO_BLOCKER)
        return [
            Finding("adb", version),
            Finding("phones", f"{ready} ready", " ".join(problems), is_fatal=False),
        ]

    def private_words(self, name: str) -> list[str]:
        serials = [name] if self.is_address(name) else []
        with suppress(RunError):
            found = survey(name)
            serials += [*found.phones, *found.problems]
        hosts = [serial.rpartition(":")[0] for serial in serials]
        return serials + hosts


def forbidden() -> bool:
    return os.environ.get("LUTNAS_NO_ADB", "0") not in ("", "0")


def survey(name: str = "") -> Survey:
    """Return the attached phones and the problems of those that are not ready.

    The addresses in LUTNAS_PHONES are connected first, and so is `name` if it is an address.
    """
    found = Survey({}, {})
    if forbidden():
        return found
    listed = [name, *os.environ.get("LUTNAS_PHONES", "").replace(",", " ").split()]
    addresses = [each for each in dict.fromkeys(listed) if ADDRESS.fullmatch(each)]
    for serial, link, problem in _sightings(addresses):
        try:
            if link:
                found.phones[serial] = Phone.describe(link)
            else:
                found.problems[serial] = problem
        except LostError as error:
            found.problems[serial] = f"does not answer ({error}). Plug it in again."
    return found


def _sightings(addresses: list[str]) -> list[Sighting]:
    """List the phones through adb if it is installed, and otherwise through adb-shell."""
    if adb.find_adb():
        return adb.sightings(addresses)
    from lutnas.devices import adb_direct

    return adb_direct.sightings(addresses)


def pick(name: str, found: Survey) -> Phone | None:
    """Return the one phone whose serial or model is `name`, or None if there is none."""
    if name in found.phones:
        return found.phones[name]
    if name in found.problems:
        raise RunError(f"{name} {found.problems[name]}")
    matching = [phone for phone in found.distinct if names_model(name, phone.model)]
    if len(matching) > 1:
        serials = " or ".join(phone.link.serial for phone in matching)
        raise InputError(f"Several phones are {name}. Give a serial as --device: {serials}.")
    return matching[0] if matching else None


def absent(name: str, found: Survey) -> InputError | RunError:
    """Return the error, with advice, for a phone that was not found."""
    if forbidden():
        return InputError(
            f"{name} is a phone, and LUTNAS_NO_ADB forbids looking for one. Unset it."
        )
    if found.problems:
        return RunError(f"No {name} is ready. " + " ".join([*found.complaints, AUTO_BLOCKER]))
    if found.phones:
        others = ", ".join(f"{phone.name} ({phone.link.serial})" for phone in found.distinct)
        return InputError(f"No {name} is attached. These phones are: {others}. {AUTO_BLOCKER}")
    return RunError(
        f"No {name} is attached. Plug it in with a data cable, and turn on USB debugging under "
        f"Developer options. {AUTO_BLOCKER} If it is still not seen, install adb, or else libusb. "
        "For a phone on the network, give --device HOST:PORT."
    )
