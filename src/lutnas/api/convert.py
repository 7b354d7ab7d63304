"""A winner's weights, written for another runtime or precision."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from lutnas.api.measure import measure
from lutnas.api.options import Options, StrPath
from lutnas.api.results import DeviceResult, SearchResult
from lutnas.api.tables.attach import new_setup, select
from lutnas.api.tables.query import TableQuery
from lutnas.api.winner.deliver import UNTESTED, UNTRAINED
from lutnas.api.winner.export import Exported
from lutnas.api.winner.folder import WinnerFolder, check_folder, write_folder
from lutnas.api.winner.inference import setup_to_run
from lutnas.api.winner.model_format import ModelFormat
from lutnas.api.winner.network import Network
from lutnas.errors import InputError
from lutnas.images.catalogue import Reading
from lutnas.images.reader import ImageReader
from lutnas.profiler.bench import Setup
from lutnas.progress import OnProgress, ignore
from lutnas.runtimes import get_runtime

_UNTIMED = "This file has not been timed. Give --device, or use `lutnas measure`."
_UNTUNED = (
    "A converted int8 file may lose several points. A search of the run with --precision int8 "
    "fine-tunes for it, and loses less."
)
_TRIAL = ("held_ms", "p50_ms", "p90_ms", "p99_ms", "timeline")
_STARTUP = ("load_ms", "first_call_ms", "peak_memory_mb")


def convert(
    winner: StrPath,
    *,
    out: StrPath,
    device: StrPath | None = None,
    data: StrPath | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> SearchResult:
    """With no new search. No latency or accuracy is carried over to the new file.

    It is timed on `device` as the search's winner was, and tested on the labelled images at `data`.
    """
    source = WinnerFolder.read(Path(winner))
    network = Network.read(source.path)
    check_folder(folder := Path(out), trained=network.model.card is not None)
    if folder.resolve() == source.path.resolve():
        raise InputError(f"That would replace what was measured in {folder}. Choose another --out.")
    query = select(device, options) if device else TableQuery.of("", options)
    own = new_setup(query) if device else None
    format = ModelFormat.of(own.conditions) if own else ModelFormat.given(query.conditions)
    file, images = Exported.of(network, format), None
    if data is not None:
        if not (setup := setup_to_run(format, own, query.tools)):
            install = get_runtime(format.runtime).install
            raise InputError(f"--data needs {format.runtime} on this computer: {install}")
        reader = ImageReader(
            file.input.resolution, on_progress, Reading(None, None, network.white_level)
        )
        images = reader.for_testing(Path(data), source.classes)
        file = file.tested(images, setup, on_progress)
    devices, notes = [], [_UNTIMED]
    if own:
        devices = [_timed(file, query, own, source.result, options, on_progress)]
        notes = _over_budget(devices[0], source.result)
    if not source.result.trained:
        notes.append(UNTRAINED)
    else:
        notes += [UNTESTED] * (not images) + [_UNTUNED] * (format.precision == "int8")
    result = replace(
        source.result,
        **file.fields(),
        accuracy_images=len(images) if images else None,
        accuracy_on="test" if images else None,
        devices=devices,
        limiting_device=None,
        notes=notes,
    )
    write_folder(folder, result, network, {file.name: file.content}, on_progress)
    return result


def _over_budget(timed: DeviceResult, earlier: SearchResult) -> list[str]:
    return [
        f"It is over the search's budget of {each.budget_ms:g} ms on {each.device}."
        for each in earlier.devices
        if each.device == timed.device and each.budget_ms and (timed.held_ms or 0) > each.budget_ms
    ]


def _timed(
    file: Exported,
    query: TableQuery,
    setup: Setup,
    earlier: SearchResult,
    options: Options,
    on_progress: OnProgress,
) -> DeviceResult:
    how: dict[str, Any] = {**options, **setup.conditions.settings}
    how |= {"statistic": earlier.statistic, "fps": earlier.fps, "duration": earlier.duration_s}
    how["resolution"] = file.input.resolution
    with file.on_disk() as path:
        [found] = measure(query.unit, path, on_progress=on_progress, **how)
    figures = {name: getattr(found, name) for name in (*_TRIAL, *_STARTUP)}
    figures |= dict.fromkeys(["budget_ms", "predicted_ms", "low_ms", "high_ms"])
    return DeviceResult(
        device=query.name,
        conditions=found.conditions,
        verified=True,
        measured_ms=found.latency_ms,
        **(figures | file.fields()),
    )
