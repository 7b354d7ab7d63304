"""A table as rows, one for each block."""

from dataclasses import fields
from pathlib import Path
from typing import Unpack

from lutnas.api.selection import Options, Selection, StrPath
from lutnas.files import check_writable, write_whole
from lutnas.lut_data.records import CSV_VERSION
from lutnas.predictors.table import TablePredictor
from lutnas.spaces import Block
from lutnas.tidy import to_csv

_QUARTILES_APART = 1.349  # standard deviations


def export(
    device: StrPath,
    *,
    csv: StrPath | None = None,
    yaml: StrPath | None = None,
    **options: Unpack[Options],
) -> list[dict[str, object]]:
    """One row a block. They add up to each prediction.

    They are also written to `csv`, and in Once-for-All's form to `yaml`, if those are given.
    """
    for path in filter(None, (csv, yaml)):
        check_writable(Path(path))
    predictor = Selection.of(device, options).predictor()
    rows = [_row(predictor, block) for block in predictor.costs]
    files = {Path(csv): to_csv(rows)} if csv else {}
    files |= {Path(yaml): _as_yaml(predictor)} if yaml else {}
    write_whole({path: text.encode() for path, text in files.items()})
    return rows


def _as_yaml(predictor: TablePredictor) -> str:
    from lutnas.lut_data.ofa import to_yaml

    def entry(block: Block) -> tuple[Block, int, float, float]:
        ms = predictor.block_ms(block)
        if predictor.costs[block].source != "measured":
            return block, 0, ms, 0.0
        timing = predictor.table.summary.timings[block.key]
        return block, timing.visits, ms, ms * timing.spread / _QUARTILES_APART

    return to_yaml(map(entry, predictor.costs))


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
        "resolution": predictor.resolution,
        "hardware": str(conditions.hardware),
        "runtime_version": conditions.runtime_version,
        "backend": table.backend,
        "accelerator": conditions.accelerator,
        "threads": conditions.threads,
        "cores": conditions.cores,
        "precision": conditions.precision,
        "batch": conditions.batch,
        "format_version": CSV_VERSION,
        "hardware_kind": conditions.hardware.kind,
        "platform": conditions.hardware.platform,
        "interval_percent": predictor.half_width and 100 * predictor.half_width,
        "interval_ms": predictor.doubt_ms or None,
    }
