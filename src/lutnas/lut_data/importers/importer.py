"""Files of latencies from elsewhere, as the headers and records of new tables."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

from lutnas._util.files import read_text
from lutnas._util.impostors import refuse_impostor
from lutnas.conditions import COUNTS, DEFAULTS, IMPORTED, UNKNOWN, Conditions, Hardware
from lutnas.errors import InputError, about
from lutnas.graph.operator import Operator
from lutnas.graph.probes import FEWEST_PROBES, Role
from lutnas.lut_data.importers import ofa
from lutnas.lut_data.importers.sheets import Row, Sheet
from lutnas.lut_data.records import (
    CSV_VERSION,
    CUTOUT_ROLE,
    DEFAULT_CLASSES,
    BlockHeader,
    Cutout,
    Given,
    Header,
    Interval,
    OperatorHeader,
    ProbeCount,
    Record,
    Traced,
)
from lutnas.spaces import Architecture, ArchPrefix, Block, Space

FEWEST_NETWORKS = 5
_YAML = (".yaml", ".yml")
_PER_DEVICE = ("device", "hardware", *DEFAULTS)
_PER_TABLE = (*_PER_DEVICE, "space", "resolution")
OPERATOR_COLUMNS = [name for name in Operator._fields if name != "name"]
_OPERATOR_TEXTS = ("kind", "family", "fused")
_HEADER_WITHIN = 20_000  # characters

Draft = tuple[Header, list[Record]]


class _Timing(NamedTuple):
    place: str
    name: str
    ms: float
    is_estimated: bool = False


@dataclass(frozen=True)
class Importer:
    """Turns a file of latencies into drafts of tables.

    `spaces` returns the spaces of a name or, given None, all that a file might be for.
    """

    name: str
    spaces: Callable[[str | None], Sequence[Space]]
    runtime_called: Callable[[str], str]
    classes: int | None
    conditions: Mapping[str, Any]
    created: str

    def read(self, path: Path) -> list[Draft]:
        """Return a draft of each table in a file or a folder."""
        if path.is_dir():
            files = sorted(f for f in path.glob("[!.]*") if f.suffix.lower() in _YAML)
            if not files:
                raise InputError(f"{path} holds no YAML file. Give the file to import.")
            return [self._ofa(read_text(file), file) for file in files]
        text = read_text(path)
        if re.search(r"\bprobe[\W_]+ms\b", text[:_HEADER_WITHIN], re.IGNORECASE):
            return self._operator_tables(text, path)
        refuse_impostor(path)
        if path.suffix.lower() in _YAML or "expanded_conv-input:" in text:
            return [self._ofa(text, path)]
        sheet = Sheet.parse(text, path, keys=("arch", "block"), value="latency_ms")
        _check_sheet(sheet, path)
        if "arch" in sheet.columns and "block" in sheet.columns:
            raise InputError(f"{path} has both an arch and a block column. Remove one.")
        if "block" in sheet.columns:
            return [
                self._block_table(rows, sheet, path)
                for rows in self._groups(sheet, _PER_TABLE, path)
            ]
        drafts = []
        for rows in self._groups(sheet, _PER_DEVICE, path):
            drafts += self._networks(rows, path)
        return drafts

    def _ofa(self, text: str, path: Path) -> Draft:
        entries = ofa.parse(text, path)
        resolution, classes = ofa.resolution_and_classes(entries, path)
        timings = [_Timing(*entry) for entry in entries]
        space, records = _placed(timings, ofa.name_of, self.spaces(None), resolution, classes)
        return self._header(space, resolution, classes), records

    def _groups(
        self, sheet: Sheet, columns: Sequence[str], path: Path, value: str = "latency_ms"
    ) -> list[list[tuple[Row, float]]]:
        """Group this device's rows and latencies by `columns`, so that conditions never mix."""
        groups = defaultdict(list)
        for row, ms in zip(sheet.rows, sheet.positive_numbers(value), strict=True):
            groups[tuple(row.cells.get(column) for column in columns)].append((row, ms))
        names = {identity[0] for identity in groups}
        if len(names) > 1 and self.name not in names:
            shown = ", ".join(sorted(map(repr, names))[:5])
            raise InputError(f"{path} holds several devices: {shown}. Give one as --device.")
        return [rows for (name, *_), rows in groups.items() if len(names) == 1 or name == self.name]

    def _block_table(self, rows: list[tuple[Row, float]], sheet: Sheet, path: Path) -> Draft:
        """Return the draft of a table of blocks, from rows with the same conditions."""
        first = rows[0][0]
        timings = []
        blocks = []
        for row, ms in rows:
            with about(row.place):
                block = Block.from_key(row.cells["block"].lower())
            blocks.append(block)
            is_estimated = row.cells.get("source", "").lower() == "estimated"
            timings.append(_Timing(row.place, block.key, ms, is_estimated))
        stems = [block.size for block in blocks if block.in_channels == 3]
        outputs = [block.out_channels for block in blocks if block.kind == "classifier"]
        if not (stems and outputs):
            raise InputError(
                f"{first.place}: the rows with its device and conditions lack a stem or a "
                "classifier. Add that row, or correct this one."
            )
        spaces = self.spaces(first.cells.get("space") or None)
        space, records = _placed(timings, lambda block: block.key, spaces, stems[0], outputs[0])
        if first.cells.get("interval_percent"):
            records.append(_interval(sheet, first))
        return self._header(space, space.table_resolution(stems[0]), outputs[0], first), records

    def _networks(self, rows: list[tuple[Row, float]], path: Path) -> list[Draft]:
        """Return a draft of a table of networks for each space that the rows name."""
        by_space: dict[str, list[tuple[Architecture, float]]] = defaultdict(list)
        spaces: dict[str, Space] = {}
        firsts: dict[str, Row] = {}
        for row, ms in rows:
            with about(row.place):
                name = ArchPrefix.of(row.cells["arch"]).space
                firsts.setdefault(name, row)
                spaces[name] = spaces.get(name) or self.spaces(name)[0]
                by_space[name].append((Architecture.parse(row.cells["arch"], spaces[name]), ms))
        drafts: list[Draft] = []
        for name, timed in by_space.items():
            count = len({arch for arch, _ in timed})
            if count < FEWEST_NETWORKS:
                raise InputError(
                    f"{path} times {count} networks of {name}. Give {FEWEST_NETWORKS} or more; "
                    "20 do well."
                )
            resolution = spaces[name].table_resolution(max(arch.resolution for arch, _ in timed))
            first = firsts[name]
            is_ours = first.cells.get("classes") and first.cells.get("format_version")
            if self.classes:
                classes = self.classes
            elif is_ours:
                classes = _whole_number(first, "classes")
            else:
                classes = DEFAULT_CLASSES
            header = self._header(spaces[name], resolution, classes, first)
            drafts.append((header, [Given(str(arch), ms) for arch, ms in timed]))
        return drafts

    def _operator_tables(self, text: str, path: Path) -> list[Draft]:
        """Return a draft of each table in our own CSV of operators."""
        sheet = Sheet.parse(text, path, keys=("probe",), value="probe_ms")
        _check_sheet(sheet, path)
        if missing := [name for name in ["role", *OPERATOR_COLUMNS] if name not in sheet.columns]:
            raise InputError(f"{path} lacks the column {missing[0]}. Export the table again.")
        drafts: list[Draft] = []
        for rows in self._groups(sheet, _PER_DEVICE, path, "probe_ms"):
            records = _probe_records(rows, path)
            conditions = self._conditions_in(rows[0][0])
            header = OperatorHeader(self.name, conditions, created=self.created, imported=True)
            drafts.append((header, records))
        return drafts

    def _header(
        self, space: Space, resolution: int, classes: int, row: Row | None = None
    ) -> Header:
        conditions = self._conditions_in(row)
        return BlockHeader(
            self.name, conditions, space, resolution, classes, created=self.created, imported=True
        )

    def _conditions_in(self, row: Row | None) -> Conditions:
        """Return the conditions that a row and the user's options state, if they agree."""
        conditions = Conditions(Hardware(IMPORTED, self.name, "imported"))
        stated: dict[str, Any] = {}
        if row:
            stated = {key: row.cells[key] for key in DEFAULTS if row.cells.get(key)}
            stated |= {key: _whole_number(row, key) for key in COUNTS if key in stated}
            if stated.get("runtime", UNKNOWN) == UNKNOWN:
                stated.pop("runtime", None)
            else:
                with about(row.place):
                    stated["runtime"] = self.runtime_called(stated["runtime"].lower())
            for key in stated.keys() & self.conditions.keys():
                if stated[key] != self.conditions[key]:
                    option = key.replace("_", "-")
                    raise InputError(f"{row.place}: {key} is {stated[key]}. Leave out --{option}.")
            if kind := row.cells.get("hardware_kind"):
                platform = row.cells.get("platform", "")
                model = row.cells.get("hardware", "").removesuffix(f", {platform}")
                stated["hardware"] = Hardware(kind, model, platform)
        stated.update(self.conditions)
        return replace(conditions, **stated)


def _check_sheet(sheet: Sheet, path: Path) -> None:
    """Refuse a sheet that has no rows, or has a newer format than we can read."""
    if not sheet.rows:
        raise InputError(f"{path} has a header and no rows. Check that it was saved whole.")
    if _whole_number(sheet.rows[0], "format_version") > CSV_VERSION:
        raise InputError(f"{path} has a format newer than {CSV_VERSION}. Upgrade lutnas.")


def _interval(sheet: Sheet, row: Row) -> Interval:
    """Return the interval that a row of exported blocks states."""
    one_row = replace(sheet, rows=[row])

    def number(column: str, default: float) -> float:
        return one_row.positive_numbers(column)[0] if row.cells.get(column) else default

    return Interval(
        half_width=number("interval_percent", 0) / 100,
        doubt_ms=number("interval_ms", 0),
        fastest_pace=number("fastest_pace", 1),
        slowest_pace=number("slowest_pace", 1),
    )


def _placed(
    timings: Sequence[_Timing],
    name_of: Callable[[Block], str],
    spaces: Sequence[Space],
    resolution: int,
    classes: int,
) -> tuple[Space, list[Record]]:
    """Return the space that these blocks belong to, and a record for each block."""
    names = {timing.name for timing in timings}
    offers = {}
    small_first = sorted(spaces, key=lambda each: each.trained_by != "train")
    for space in small_first:
        offers[space] = {name_of(block): block for block in space.blocks(resolution, classes)}
        if names == offers[space].keys():
            break
    # Choose the space that has the most of these blocks, and of those the smallest.
    space = max(offers, key=lambda s: (len(names & offers[s].keys()), -len(offers[s])))
    records: dict[str, Given] = {}
    for place, name, ms, is_estimated in timings:
        block = offers[space].get(name)
        if not block:
            raise InputError(
                f"{place}: {name} is no block of {space.name} at {resolution} px. Remove it, or "
                "give the table's own space as --space."
            )
        record = records.setdefault(name, Given(block.key, ms, is_estimated or None))
        if record.ms != ms:
            raise InputError(f"{place}: {name} already has another latency. Keep one.")
    return space, list(records.values())


def _probe_records(rows: list[tuple[Row, float]], path: Path) -> list[Record]:
    """Return the records of a table of operators, from rows with the same conditions."""
    probes = defaultdict(list)
    cutouts = []
    for row, ms in rows:
        if row.cells["role"].lower() == CUTOUT_ROLE:
            cutouts.append(Cutout(row.cells["probe"], _operator(row), ms))
        else:
            probes[row.cells["probe"]].append((row, ms))
    if len(probes) < FEWEST_PROBES:
        raise InputError(
            f"{rows[0][0].place}: there are {len(probes)} probes with its device and "
            f"conditions, and a table needs {FEWEST_PROBES}. Correct it, or export again."
        )
    records: list[Record] = [ProbeCount(len(probes))]
    roles = set()
    for key, own in probes.items():
        first, ms = own[0]
        operators = [_operator(row) for row, _ in own]
        if others := [row for row, other in own if other != ms]:
            raise InputError(f"{others[0].place}: {key} already has another probe_ms. Keep one.")
        role = first.cells["role"].lower()
        if role not in get_args(Role):
            raise InputError(f"{first.place}: role is {role[:40]!r}. Export the table again.")
        roles.add(role)
        records += [Traced(key, cast(Role, role), operators), Given(key, ms)]
    if not roles.issuperset(["test", "calibration"]):
        raise InputError(f"{path} lacks the whole networks of a table. Export it again.")
    return [*records, *cutouts]


def _operator(row: Row) -> Operator:
    fields: dict[str, Any] = {name: row.cells[name] for name in _OPERATOR_TEXTS}
    for name in OPERATOR_COLUMNS:
        if name in _OPERATOR_TEXTS:
            continue
        match = re.fullmatch(r"([0-9]{1,12})([.,]0+)?", row.cells[name])
        if not match:
            raise InputError(
                f"{row.place}: {name} is {row.cells[name][:40]!r}. Give a whole number."
            )
        fields[name] = int(match[1])
    return Operator(**fields)


def _whole_number(row: Row, column: str) -> int:
    """Return a cell's whole number, which must be above zero. An empty cell means 1."""
    text = (row.cells.get(column) or "1").removesuffix(".0").removesuffix(",0")
    if not (text.isascii() and text.isdigit() and len(text) < 9 and int(text)):
        raise InputError(f"{row.place}: {column} is {text[:40]!r}. Give a whole number above zero.")
    return int(text)
