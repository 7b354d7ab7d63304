"""Tables and searches as tidy rows, CSV and YAML. docs/formats.md documents the columns."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import write_outputs
from lutnas.conditions import DEFAULTS
from lutnas.errors import InputError
from lutnas.graph.operator import Operator
from lutnas.lut_data.importers.importer import OPERATOR_COLUMNS
from lutnas.lut_data.records import CSV_VERSION, CUTOUT_ROLE, Cutout, Reading
from lutnas.lut_data.searches import Candidate
from lutnas.lut_data.table import OperatorTable, Table
from lutnas.options import NETWORK_OPTIONS, Options, StrPath, refuse_options
from lutnas.predictors.operators.predictor import fit_of
from lutnas.predictors.table import TablePredictor
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import ArchPrefix, Block
from lutnas.spaces.donors import DonorSpace
from lutnas.tables.assess import held_out_of_blocks
from lutnas.tables.collect import Source, gather, no_table
from lutnas.tables.lookup import OperatorQuery
from lutnas.tables.query import TableQuery

_QUARTILES_APART = 1.349  # standard deviations
_WHY_NONE = {
    "networks": "the table was imported as blocks",
    "samples": "nothing in the table was timed by lutnas",
    "candidates": "no search that wrote a result has used the table",
}
Cells = dict[str, object]

_BLOCK = [field.name for field in fields(Block) if field.name != "layers"]  # its key has those
_CANDIDATE = [field.name for field in fields(Candidate)]
_HEALTH = ["thermal_status", "hottest_c", "battery_c", "battery_percent"]
_CONDITIONS = [
    *["space", "resolution", "hardware", "runtime_version", "backend", "accelerator", "threads"],
    *["cores", "precision", "batch", "format_version"],
]
_OPERATOR_ROW = [
    *["device", "runtime", "probe", "role", "probe_ms", "latency_ms", *OPERATOR_COLUMNS],
    *["hardware", "hardware_kind", "platform", "backend", "format_version"],
    *[name for name in DEFAULTS if name != "runtime"],
]


class RowKind(NamedTuple):
    own_columns: list[str]
    cells: Callable[[Source], Iterator[Cells]]
    last_columns: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The column names. A new condition comes last, so that no released column moves."""
        columns = ["device", "runtime", *self.own_columns, *_CONDITIONS, *self.last_columns]
        return list(dict.fromkeys([*columns, *DEFAULTS]))

    def rows(self, source: Source) -> list[Cells]:
        """Return the source's rows. A cell that has no value is None."""
        header = source.table.header
        shared = _conditions(source.table)
        shared |= {"space": header.space.name, "resolution": header.resolution}
        return _in_columns(self.columns, shared, self.cells(source))


def export_rows(
    devices: Sequence[StrPath],
    rows: str,
    all_tables: bool,
    csv: StrPath | None,
    yaml: StrPath | None,
    options: Options,
    on_progress: OnProgress,
) -> list[Cells]:
    """Return one kind of row of the chosen tables, and write the files that are asked for."""
    query = TableQuery.of("", options, on_progress)
    queries = [query.on(each) for each in devices] or [query]
    texts = {}
    if rows == "operators" or (rows == "blocks" and all(map(_has_only_operators, queries))):
        refuse_options(options, NETWORK_OPTIONS, "A table of operators has no space.")
        if yaml:
            raise InputError("Once-for-All's form cannot hold operators. Use --csv.")
        columns = _OPERATOR_ROW
        found = [row for each in queries for row in _operator_rows(each, all_tables)]
    else:
        kind = KINDS[rows]
        columns = kind.columns
        parts, notes = gather(devices, all_tables, query, lambda each: (each, kind.rows(each)))
        if not parts:
            raise no_table(query, notes)
        if yaml and (rows != "blocks" or len(parts) > 1):
            raise InputError(
                "--yaml holds one table's blocks. Give one --device, and no other rows."
            )
        found = [row for _, part in parts for row in part]
        if not found and query.resolution:
            notes.append(f"There are no {rows} at {query.resolution} px.")
        elif not found:
            notes.append(f"There are no {rows}: {_WHY_NONE[rows]}.")
        for note in notes:
            on_progress(Progress(note))
        if yaml:
            source, _ = parts[0]
            texts[Path(yaml)] = _as_yaml(source.predictor)
    if csv:
        texts = {Path(csv): to_csv(found, columns)} | texts
    contents = {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    write_outputs(contents, on_progress)
    return found


def _has_only_operators(query: TableQuery) -> bool:
    """Return whether a table of operators fits the query, and no table of blocks does.

    A bundled table counts only if the query names its device.
    """
    has_blocks = any(query.name or not entry.is_bundled for entry in query.fitting())
    return bool(query.fitting_operator_tables()) and not has_blocks


def _operator_rows(query: TableQuery, all_tables: bool) -> list[Cells]:
    wanted = OperatorQuery.of(query)
    if query.name:
        entries = wanted.all_required() if all_tables else [wanted.required()]
    else:
        entries = wanted.fitting()
    if not entries:
        raise InputError("No table of operators fits. `lutnas profile --operators` makes one.")
    return [row for entry in entries for row in _probe_rows(OperatorTable.read(entry.path))]


def _as_yaml(predictor: TablePredictor) -> str:
    from lutnas.lut_data.importers.ofa import to_yaml

    if isinstance(predictor.space, DonorSpace):
        raise InputError("Once-for-All's form cannot name the blocks of donors. Use --csv.")

    def entry(block: Block) -> tuple[Block, int, float, float]:
        """Return the block, its visit count, its latency and its standard deviation."""
        ms = predictor.block_ms(block)
        if predictor.costs[block].source != "measured":
            return block, 0, ms, 0.0
        timing = predictor.table.summary.timings[block.key]
        return block, timing.visits, ms, ms * timing.spread / _QUARTILES_APART

    return to_yaml(map(entry, predictor.costs))


def _probe_rows(table: OperatorTable) -> list[Cells]:
    """Return a row for each operator of each timed probe, and for each cutout."""

    def row(key: str, role: str, probe_ms: float, op: Operator, ms: float) -> Cells:
        cells = {"probe": key, "role": role, "probe_ms": probe_ms, "latency_ms": ms}
        return cells | {name: getattr(op, name) for name in OPERATOR_COLUMNS}

    costs = fit_of(table).costs
    rows = []
    for probe, probe_ms in table.timed:
        for op, ms in zip(probe.operators, costs.each_ms(probe.operators), strict=True):
            rows.append(row(probe.model, probe.role, probe_ms, op, ms))
    for each in table.all(Cutout):
        rows.append(row(each.model, CUTOUT_ROLE, each.ms, each.operator, each.ms))
    return _in_columns(_OPERATOR_ROW, _conditions(table), rows)


def _in_columns(columns: list[str], shared: Cells, rows: Iterable[Cells]) -> list[Cells]:
    """Return the rows in the order of `columns`, with the `shared` cells where they have none."""
    blank = {name: shared.get(name) for name in columns}
    return [blank | row for row in rows]


def _conditions(table: Table) -> Cells:
    header = table.header
    hardware = header.conditions.hardware
    return vars(header.conditions) | {
        "device": header.name,
        "hardware": str(hardware),
        "hardware_kind": hardware.kind,
        "platform": hardware.platform,
        "backend": table.backend,
        "format_version": CSV_VERSION,
    }


def _blocks(source: Source) -> Iterator[Cells]:
    predictor = source.predictor
    domain = source.domain
    wanted = set(domain.layout.blocks)
    for block, cost in predictor.costs.items():
        if block not in wanted:
            continue
        timing = source.table.summary.timings[block.key] if cost.source == "measured" else None
        yield {
            "block": block.key,
            **vars(cost),
            **{name: getattr(block, name) for name in _BLOCK},
            "macs": block.graph.macs,
            "params": block.graph.params,
            "spread_ms": timing.spread * timing.latency_ms if timing else None,
            "visits": timing.visits if timing else 0,
            "resolution": domain.resolution,
            "interval_percent": predictor.half_width and 100 * predictor.half_width,
            "interval_ms": predictor.doubt_ms or None,
            "fastest_pace": predictor.pace.fastest,
            "slowest_pace": predictor.pace.slowest,
        }


def _networks(source: Source) -> Iterator[Cells]:
    table = source.table
    classes = table.header.classes
    tested = TablePredictor(table, hold_out=True)
    test = held_out_of_blocks(tested)
    timings = zip(test.keys, test.measured_ms, strict=True)
    unseen = dict(zip(timings, test.predicted_ms.tolist(), strict=True))
    roles = {network.arch: network.role for network in table.planned}
    timed = table.timed_networks
    by_macs = tested.by_macs([arch for arch, _ in timed])
    predictor_at = cache(lambda resolution: TablePredictor(table, resolution=resolution))
    for number, (arch, measured_ms) in enumerate(timed):
        if source.query.resolution not in (None, arch.resolution):
            continue
        assert by_macs is not None
        key = str(arch)
        predictor = predictor_at(arch.space.table_resolution(arch.resolution))
        cells: Cells = {
            "arch": key,
            "role": roles.get(key, "imported"),
            "measured_ms": measured_ms,
            "predicted_ms": predictor.latency_ms(arch),
            "held_out_ms": unseen.get((key, measured_ms)),
            "macs_line_ms": float(by_macs[number]),
            "visits": 0,
            "macs": arch.macs(classes),
            "params": arch.params(classes),
            "classes": classes,
            "resolution": arch.resolution,
        }
        if timing := table.summary.timings.get(key):
            cells["p50_ms"], cells["p90_ms"] = timing.percentiles_ms
            cells |= {"spread_ms": timing.spread * measured_ms, "visits": timing.visits}
        yield cells


def _samples(source: Source) -> Iterator[Cells]:
    table = source.table
    sittings = {sitting.sitting: sitting for sitting in table.sittings}
    readings: dict[int, list[Reading]] = defaultdict(list)
    for reading in table.readings:
        readings[reading.sitting].append(reading)
    wanted = _timed_models(source)
    for number, visit in enumerate(table.visits):
        if visit.model not in wanted:
            continue
        own = readings[visit.sitting]
        sitting = sittings.get(visit.sitting)
        taken = bisect_right(own, visit.at, key=lambda reading: reading.at)
        health = {name: getattr(own[taken - 1], name) for name in _HEALTH} if taken else {}
        cells: Cells = {
            "model": visit.model,
            "model_kind": "network" if "/" in visit.model else "block",
            "sitting": visit.sitting,
            "started": sitting and sitting.started,
            "visit": number,
            "at_s": visit.at,
            "core": visit.core,
            **health,
        }
        for call, ms in enumerate(visit.ms):
            yield cells | {"call": call, "latency_ms": ms}


def _timed_models(source: Source) -> set[str]:
    """Return the keys of the timed blocks and networks, at the resolution asked for, if any."""
    header = source.table.header
    resolution = source.query.resolution
    models = {visit.model for visit in source.table.visits}
    if not source.is_at_resolution:
        return set()
    if resolution is None or not isinstance(header.space, DonorSpace):
        return models
    blocks = header.space.only_at(resolution).blocks(resolution, header.classes)
    networks = {key for key in models if "/" in key and ArchPrefix.of(key).resolution == resolution}
    return networks | {block.key for block in blocks}


def _candidates(source: Source) -> Iterator[Cells]:
    for search in source.searches:
        for candidate in [search.winner, *search.others]:
            yield vars(candidate) | {
                "search": search.label,
                "created": search.created,
                "is_winner": candidate is search.winner,
                "score_name": search.score_name,
                "budget_ms": search.budget_ms,
                "classes": search.classes,
                "resolution": search.resolution,
            }


KINDS = {
    "blocks": RowKind(
        [
            *["block", "latency_ms", "raw_ms", "source", *_BLOCK],
            *["macs", "params", "spread_ms", "visits"],
        ],
        _blocks,
        (
            *("hardware_kind", "platform", "interval_percent", "interval_ms"),
            *("fastest_pace", "slowest_pace", "uncertainty_ms"),
        ),
    ),
    "networks": RowKind(
        [
            *["arch", "role", "measured_ms", "predicted_ms", "held_out_ms", "macs_line_ms"],
            *["p50_ms", "p90_ms", "spread_ms", "visits", "macs", "params", "classes"],
        ],
        _networks,
    ),
    "samples": RowKind(
        [
            *["model", "model_kind", "latency_ms", "sitting", "started", "visit", "at_s", "call"],
            *["core", *_HEALTH],
        ],
        _samples,
    ),
    "candidates": RowKind(
        ["search", "created", "budget_ms", "score_name", "is_winner", *_CANDIDATE, "classes"],
        _candidates,
    ),
}
