"""Latencies from a stored table."""

import os
from collections.abc import Iterable, Sequence
from typing import Unpack

from lutnas._util.outputs import check_outputs
from lutnas.errors import InputError
from lutnas.options import Options, StrPath, listed, refuse_tools
from lutnas.progress import OnProgress, ignore
from lutnas.results import FilePrediction, Prediction
from lutnas.runtimes.feeds import InputOption, ShapeOption, Shapes
from lutnas.tables.predict import predict_models
from lutnas.tables.query import TableQuery


def predict(
    device: StrPath | Sequence[StrPath],
    archs: StrPath | Iterable[StrPath],
    *,
    breakdown: bool = False,
    shape: ShapeOption = None,
    input: InputOption = None,
    signature: str | None = None,
    csv: StrPath | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[Prediction]:
    """Predict the latency and 90% interval of each architecture or model file, device by device.

    With `breakdown`, each block or operator gets a latency too. A file gets a `FilePrediction`,
    from the device's table of operators, and any that it lacks are timed. `shape`, `input`,
    `signature` and `csv` are for files, as in `measure`.
    """
    check_outputs(csv)
    refuse_tools(options)
    shapes = Shapes.of(shape, options.get("resolution"), options.get("batch"), input)
    query = TableQuery.of("", options, on_progress)
    devices: list[StrPath] = listed(device)
    results = predict_models(
        [query.on(each) for each in devices],
        [archs] if isinstance(archs, str | os.PathLike) else archs,
        shapes,
        signature,
        options,
        on_progress,
        with_blocks=breakdown,
        with_operators=breakdown or bool(csv),
    )
    if csv:
        from lutnas.tables.breakdowns import write_breakdowns

        files = [(each.device or "", each) for each in results if isinstance(each, FilePrediction)]
        if not files:
            raise InputError("--csv holds the operators of model files. Use --json.")
        write_breakdowns(csv, files, on_progress)
    return results
