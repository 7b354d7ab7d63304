"""Tables and searches as CSV, YAML and dictionaries."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Unpack

from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import check_outputs, write_outputs
from lutnas._util.units import check_choice
from lutnas.api.export.rows import KINDS
from lutnas.api.options import Options, StrPath, listed
from lutnas.api.tables.collect import gather, no_table
from lutnas.api.tables.query import TableQuery
from lutnas.errors import InputError
from lutnas.predictors.table import TablePredictor
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.spaces import Block
from lutnas.spaces.donors import DonorSpace

Rows = Literal["blocks", "networks", "samples", "candidates"]

_QUARTILES_APART = 1.349  # standard deviations
_WHY_NONE = {
    "networks": "the table was imported as blocks",
    "samples": "nothing in the table was timed by lutnas",
    "candidates": "no search that wrote a result has used the table",
}


def export(
    device: StrPath | Sequence[StrPath] | None = None,
    *,
    rows: Rows = "blocks",
    all_tables: bool = False,
    csv: StrPath | None = None,
    yaml: StrPath | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[dict[str, object]]:
    """Tidy rows of each device's table, or with no device, of all your tables.

    They are also written to `csv`, and one table's blocks in Once-for-All's form to `yaml`.
    """
    check_choice("rows", rows, list(KINDS))
    check_outputs(csv, yaml)
    devices: list[StrPath] = listed(device)
    query, kind = TableQuery.of("", options, on_progress), KINDS[rows]
    parts, notes = gather(devices, all_tables, query, lambda each: (each, kind.rows(each)))
    if not parts:
        raise no_table(query, notes)
    if yaml and (rows != "blocks" or len(parts) > 1):
        raise InputError("--yaml holds one table's blocks. Give one --device, and no other rows.")
    if not (found := [row for _, part in parts for row in part]):
        notes.append(f"There are no {rows}: {_WHY_NONE[rows]}.")
    for note in notes:
        on_progress(Progress(note))
    files = {Path(csv): to_csv(found, kind.columns)} if csv else {}
    files |= {Path(yaml): _as_yaml(parts[0][0].predictor)} if yaml else {}
    contents = {path: text.encode(errors="backslashreplace") for path, text in files.items()}
    write_outputs(contents, on_progress)
    return found


def _as_yaml(predictor: TablePredictor) -> str:
    from lutnas.lut_data.importers.ofa import to_yaml

    if isinstance(predictor.space, DonorSpace):
        raise InputError("Once-for-All's form cannot name the blocks of donors. Use --csv.")

    def entry(block: Block) -> tuple[Block, int, float, float]:
        ms = predictor.block_ms(block)
        if predictor.costs[block].source != "measured":
            return block, 0, ms, 0.0
        timing = predictor.table.summary.timings[block.key]
        return block, timing.visits, ms, ms * timing.spread / _QUARTILES_APART

    return to_yaml(map(entry, predictor.costs))
