"""A table as rows, one for each block."""

from dataclasses import fields
from pathlib import Path
from typing import Unpack

from lutnas.api.selection import Options, Selection, StrPath
from lutnas.files import check_writable, write_whole
from lutnas.lut_data.table import Table
from lutnas.predictors.table import TablePredictor
from lutnas.spaces import Block
from lutnas.tidy import to_csv

CSV_VERSION = 1


def export(
    device: StrPath, *, csv: StrPath | None = None, **options: Unpack[Options]
) -> list[dict[str, object]]:
    """One row a block, also written to `csv` if given. They add up to each prediction."""
    if csv is not None:
        check_writable(Path(csv))
    selection = Selection.of(device, options)
    predictor = TablePredictor(Table.read(selection.required().path), selection.classes)
    rows = [_row(predictor, block) for block in predictor.costs]
    if csv is not None:
        write_whole({Path(csv): to_csv(rows).encode()})
    return rows


def _row(predictor: TablePredictor, block: Block) -> dict[str, object]:
    table, cost = predictor.table, predictor.costs[block]
    header, conditions = table.header, table.header.conditions
    timing = table.summary.timings[block.key] if cost.source == "measured" else None
    return {
        "device": header.name,
        "runtime": conditions.runtime,
        "block": block.key,
        "latency_ms": cost.latency_ms,
        "raw_ms": cost.raw_ms,
        "source": cost.source,
        **{field.name: getattr(block, field.name) for field in fields(block)},
        "macs": block.graph.macs,
        "params": block.graph.params,
        "spread_ms": timing.spread * timing.latency_ms if timing else None,
        "visits": timing.visits if timing else 0,
        "space": header.space.name,
        "resolution": header.resolution,
        "hardware": str(conditions.hardware),
        "runtime_version": conditions.runtime_version,
        "backend": table.backend,
        "accelerator": conditions.accelerator,
        "threads": conditions.threads,
        "cores": conditions.cores,
        "precision": conditions.precision,
        "batch": conditions.batch,
        "format_version": CSV_VERSION,
    }
