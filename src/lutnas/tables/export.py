"""Choosing the tables of an export, and writing their rows as CSV or YAML."""

from collections.abc import Sequence
from pathlib import Path

from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import write_outputs
from lutnas.errors import InputError
from lutnas.lut_data.table import OperatorTable
from lutnas.options import NETWORK_OPTIONS, Options, StrPath, refuse_options
from lutnas.predictors.table import TablePredictor
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Block
from lutnas.spaces.donors import DonorSpace
from lutnas.tables.collect import gather, no_table
from lutnas.tables.lookup import OperatorQuery
from lutnas.tables.query import TableQuery
from lutnas.tables.rows import KINDS, OPERATOR_ROW, Cells, operator_rows

_QUARTILES_APART = 1.349  # standard deviations
_WHY_NONE = {
    "networks": "the table was imported as blocks",
    "samples": "nothing in the table was timed by lutnas",
    "candidates": "no search that wrote a result has used the table",
}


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
        columns = OPERATOR_ROW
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
    return [row for entry in entries for row in operator_rows(OperatorTable.read(entry.path))]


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
