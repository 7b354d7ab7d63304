"""Finding a device's stored tables of one kind, and choosing the obvious one among them."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from lutnas import devices
from lutnas._util.shell import command
from lutnas.backends import DEFAULT_RUNTIME, backend_of
from lutnas.conditions import Conditions, Hardware
from lutnas.errors import InputError
from lutnas.lut_data import journal
from lutnas.lut_data.records import BlockHeader, Header, OperatorHeader, now
from lutnas.lut_data.store import SUFFIX, Entry, H, Store, of_kind
from lutnas.lut_data.table import TableKind
from lutnas.options import StrPath
from lutnas.profiler.engine import Tools, find_engine
from lutnas.runtimes import RUNTIMES, get_runtime

K = TypeVar("K", bound=Header)


@dataclass(frozen=True, kw_only=True)
class Query(ABC, Generic[H]):
    """A device's name and conditions, which choose a stored table or describe a new one."""

    name: str  # of the tables
    unit: str  # as the user gave it, which may single out one of several like devices
    store: Store
    conditions: dict[str, Any]
    tools: Tools
    given_tools: tuple[str, ...] = ()  # the names of those that are options, and not defaults
    only_on: Hardware | None = None
    say: Callable[[str], None] = field(default=lambda remark: None, compare=False)

    @property
    @abstractmethod
    def kind(self) -> type[H]:
        """The kind of table that is wanted."""

    @abstractmethod
    def new_header(self, name: str, conditions: Conditions) -> H:
        """Return the header of a new table, or refuse one that cannot be made."""

    @abstractmethod
    def _absence(self) -> str:
        """Return a sentence which says that no table fits."""

    @abstractmethod
    def _profile_command(self) -> str:
        """Return the command that makes a table which fits."""

    def on(self, device: StrPath) -> Self:
        """Return the same query for another device."""
        return replace(self, name=os.fspath(device), unit=os.fspath(device))

    def like(self, header: H) -> Self:
        """Return the query with a stored table's settings in place of the defaults."""
        return replace(self, conditions=header.conditions.settings | self.conditions)

    def for_new_table(self) -> Self:
        """Return the query whose conditions a new table takes."""
        return self

    def fits(self, header: H) -> bool:
        return self.allows(header.conditions)

    def allows(self, conditions: Conditions) -> bool:
        if self.only_on not in (None, conditions.hardware.host):
            return False
        return all(getattr(conditions, key) == value for key, value in self.conditions.items())

    @property
    def named(self) -> list[Entry[H]]:
        """The tables of the wanted kind that go by this name, or the one whose path it is."""
        return self._called(self.kind)

    @property
    def namesakes(self) -> Sequence[Entry[Header]]:
        """The named tables, or else those of the other kind. They tell which hardware is meant."""
        return self.named or self._called(BlockHeader) or self._called(OperatorHeader)

    def _called(self, kind: type[K]) -> list[Entry[K]]:
        entries = self.store.entries(kind)
        exact = [entry for entry in entries if entry.header.name == self.name]
        if not exact and self.name.endswith(SUFFIX) and os.path.isfile(self.name):
            path = Path(self.name)
            return of_kind([Entry(path, journal.read_header(path))], kind)
        return exact or [
            entry
            for entry in entries
            if entry.header.name == devices.table_name(entry.header.conditions.hardware, self.name)
        ]

    @property
    def names_a_device(self) -> bool:
        return self.only_on is not None or devices.is_device_name(self.name)

    def fitting(self) -> list[Entry[H]]:
        """Return the named tables that fit. With no name, return every device's."""
        entries = self.named if self.name else self.store.entries(self.kind)
        return [entry for entry in entries if self.fits(entry.header)]

    def candidates(self) -> list[Entry[H]]:
        """Return the named tables that fit the options.

        Of tables that no option tells apart, prefer the measured ones, then those of attached
        hardware, then those of the installed runtime version.
        """
        entries = [entry for entry in self.named if self.fits(entry.header)]
        entries = _prefer(entries, lambda header: not header.imported)
        here = [device.hardware for device in devices.attached()]
        entries = _prefer(entries, lambda header: header.conditions.hardware.host in here)
        return _prefer(entries, lambda header: self._is_installed(header.conditions))

    def stored(self) -> Entry[H] | None:
        """Return the table that the query chooses, or None if none fits."""
        entries = self.candidates()
        return self.obvious(entries) if entries else None

    def obvious(self, entries: list[Entry[H]]) -> Entry[H]:
        """Choose a table: a whole one, then one with the default runtime, then the newest."""
        if len(entries) == 1:
            return entries[0]

        def merit(entry: Entry[H]) -> tuple[bool, bool, str]:
            conditions = entry.header.conditions
            is_whole = False
            with suppress(InputError):
                is_whole = self.store.read(entry.path).kind is not TableKind.UNFINISHED
            is_default = conditions.runtime == DEFAULT_RUNTIME.get(conditions.hardware.kind)
            return is_whole, is_default, entry.header.created

        best = max(map(merit, entries))
        first, *tied = (entry for entry in entries if merit(entry) == best)
        if tied:
            raise self.ambiguous([first, *tied])
        self.say(
            f"Of {len(entries)} tables that fit, this takes {first.header}. "
            "Options such as --space, --runtime and --threads choose another."
        )
        return first

    def required(self) -> Entry[H]:
        """Return the table that the query chooses, or raise an error that says how to make one."""
        if entry := self.stored():
            return entry
        namesakes = self.namesakes
        if not namesakes and not self.names_a_device:
            raise self.unknown_device()
        others = f" It has tables for other conditions:{_lines(namesakes)}\n" if namesakes else " "
        raise InputError(
            f"{self._absence()}{others}To make one, run: {self._profile_command()}"
            + _lines(self.store.listing.unreadable)
        )

    def all_required(self) -> list[Entry[H]]:
        """Return every table that fits, or raise an error that says how to make one."""
        return self.fitting() or [self.required()]

    def ambiguous(self, candidates: Sequence[object], place: str = "as --device") -> InputError:
        return InputError(
            f"Several tables of {self.name} fit:{_lines(candidates)}\nChoose one with options "
            f"such as --space, --resolution or --runtime, or give its path {place}."
        )

    def _is_installed(self, conditions: Conditions) -> bool:
        try:
            return find_engine(conditions, self.tools).version == conditions.runtime_version
        except InputError:
            return False

    def unknown_device(self) -> InputError:
        entries, unreadable = self.store.listing
        attached = ", ".join(device.name for device in devices.attached())
        stored = ", ".join(sorted({entry.header.name for entry in entries})) or "none"
        return InputError(
            f"Unknown device {self.name!r}. Attached: {attached}. "
            f"{devices.other_names()} "
            f"Stored tables ({self.store.folder}): {stored}.{_lines(unreadable)}"
        )


@dataclass(frozen=True, kw_only=True)
class OperatorQuery(Query[OperatorHeader]):
    """A query for a table of operators, which serves every model and shape."""

    @classmethod
    def of(cls, query: Query[Any]) -> "OperatorQuery":
        """Return the query for the same device and conditions. A batch is only a shape here."""
        shared = {each.name: getattr(query, each.name) for each in fields(Query)}
        shared["conditions"] = {k: value for k, value in query.conditions.items() if k != "batch"}
        return cls(**shared)

    @property
    def kind(self) -> type[OperatorHeader]:
        return OperatorHeader

    def new_header(self, name: str, conditions: Conditions) -> OperatorHeader:
        runtime = get_runtime(conditions.runtime)
        backend = backend_of(conditions)
        if not (backend and backend.adds_up):
            raise InputError(
                "A GPU's operators do not add up, so only a CPU's are timed. Use `measure`."
            )
        if conditions.precision == "fp16":
            raise InputError("The fp32 table serves fp16 files too. Leave out --precision.")
        if not runtime.is_traced:
            others = " or ".join(each.name for each in RUNTIMES.values() if each.is_traced)
            raise InputError(
                f"There is no table of operators for {runtime.name}. Use --runtime {others}."
            )
        runtime.module("tracer")  # this computer needs the tracer, even for a phone
        return OperatorHeader(name, conditions, created=now())

    def _absence(self) -> str:
        wanted = [
            self.conditions[key] for key in ("runtime", "precision") if key in self.conditions
        ]
        purpose = f" for {' in '.join(wanted)}" if wanted else ""
        return f"{self.name} has no table of operators{purpose}."

    def _profile_command(self) -> str:
        return f"{command('profile', {'device': self.name} | self.conditions)} --operators"


def check_table_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= 100):
        raise InputError(f"{name!r} cannot name a table. Use 1 to 100 printable characters.")


def _prefer(entries: list[Entry[H]], test: Callable[[Header], bool]) -> list[Entry[H]]:
    """Among tables that no option could tell apart, keep those that pass, if any does."""

    def settings(entry: Entry[H]) -> tuple[object, ...]:
        header = entry.header
        space = header.space if isinstance(header, BlockHeader) else None
        return (space, header.contents, *header.conditions.settings.values())

    rivals = Counter(map(settings, entries))
    passing = [e for e in entries if rivals[settings(e)] > 1 and test(e.header)]
    covered = {settings(entry) for entry in passing}
    return [entry for entry in entries if entry in passing or settings(entry) not in covered]


def _lines(items: Sequence[object]) -> str:
    return "".join(f"\n  {item}" for item in items)
