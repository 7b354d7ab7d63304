"""Exporting a winner's weights to another runtime or precision."""

from dataclasses import replace
from pathlib import Path

from lutnas.budgets.budgets import Budgets
from lutnas.budgets.measurement import measure_winner
from lutnas.errors import InputError
from lutnas.images.reader import ImageReader
from lutnas.lut_data.store import Store
from lutnas.options import Options, StrPath, optional_path, refuse_options
from lutnas.profiler.bench import Setup
from lutnas.profiler.trial import Workload
from lutnas.progress import OnProgress
from lutnas.results import DeviceResult, SearchResult
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model_format import ModelFormat
from lutnas.tables.attach import new_setup, select
from lutnas.tables.query import TableQuery
from lutnas.winner.evidence import Evidence, run_evidence, seen_by
from lutnas.winner.export import Exported, setup_to_run
from lutnas.winner.folder import WinnerFolder, check_folder
from lutnas.winner.network import Network
from lutnas.winner.winner import Destination, Winner

_UNTIMED = "This file has not been timed. Give --device, or use `lutnas measure`."
_TRIAL = ("held_ms", "p50_ms", "p90_ms", "p99_ms", "timeline")
_STARTUP = ("load_ms", "first_call_ms", "peak_memory_mb")


def convert_winner(
    source: WinnerFolder,
    out: Path,
    device: StrPath | None,
    data: Path | None,
    integer_io: bool,
    options: Options,
    on_progress: OnProgress,
) -> SearchResult:
    """Export the winner in the format that the options ask for, and write it to `out`."""
    network = _network(source)
    is_trained = network.model.card is not None
    check_folder(out, trained=is_trained)
    if out.resolve() == source.path.resolve():
        raise InputError(f"That would replace what was measured in {out}. Choose another --out.")
    cause = "A winner's network is fixed, and only a new search gives another."
    refuse_options(options, ["space", "resolution", "classes"], cause)
    run = optional_path(options.pop("supernet", None))
    if device:
        query = select(device, options)
        device_setup = new_setup(query)
        format = ModelFormat.of(device_setup.conditions)
    else:
        ModelFormat.refuse_unused(options)
        query = TableQuery.of("", options)
        device_setup = None
        format = ModelFormat.given(query.conditions)
    if integer_io:
        format = _with_integer_ends(format, network)

    # LiteRT's fp16 needs no images, but a check on a GPU uses the run's if it finds them.
    is_reduced = is_trained and format.precision != "fp32"
    evidence = _own_evidence(source, is_reduced, run, query.store)
    setup = setup_to_run(format, device_setup, query.tools) if is_reduced or data else None
    if data:
        get_runtime(format.runtime).require_runnable()
        if not setup:
            install = get_runtime(format.runtime).install
            raise InputError(f"--data needs {format.runtime} on this computer: {install}")
        reader = ImageReader(network.arch.resolution, on_progress, network.reading)
        evidence = evidence.with_data(data, reader, source.classes, format.is_lossy)
    destination = Destination(format, setup, [device_setup])
    converted = Winner.exported(network, evidence, [destination], on_progress)

    devices = []
    notes = [_UNTIMED] if get_runtime(format.runtime).is_runnable else []
    if device_setup:
        devices = [_timed(converted.files[format], query, device_setup, source.result, on_progress)]
        notes = _over_budget(devices[0], source.result)
    result = replace(
        source.result,
        **converted.fields(),
        devices=devices,
        limiting_device=None,
        notes=[*notes, *converted.notes],
    )
    converted.write(out, result, on_progress)
    return result


def _network(source: WinnerFolder) -> Network:
    """Return the winner's network, with the card and the normalisation that we write today."""
    stored = source.network
    card = stored.model.card
    if not card:
        return stored
    network = Network.trained(
        stored.arch, stored.model, card.labels, source.reading, stored.source, stored.credits
    )
    return replace(network, familiarity=stored.familiarity)


def _with_integer_ends(format: ModelFormat, network: Network) -> ModelFormat:
    if format.precision != "int8":
        raise InputError("--integer-io is for an int8 file. Add --precision int8.")
    if not network.model.card or network.model.graph.is_transformer:
        raise InputError("--integer-io is for a trained convolutional network. Leave it out.")
    return format._replace(has_integer_ends=True)


def _own_evidence(
    source: WinnerFolder, is_reduced: bool, run: Path | None, store: Store
) -> Evidence:
    """Return the winner's record of images and, for reduced precision, its run's images."""
    if is_reduced:
        evidence = run_evidence(source, store, run) or Evidence()
        return replace(evidence, seen=source.seen or evidence.seen)  # which has any strangers
    if source.network.model.card and not source.seen:
        return Evidence(seen=seen_by(source, store, run))
    if run:
        raise InputError("The run gives images only to int8 and fp16. Leave out --supernet.")
    return Evidence(seen=source.seen)


def _over_budget(timed: DeviceResult, earlier: SearchResult) -> list[str]:
    """Return a note if the converted file misses the search's budget on the same device."""
    notes = []
    for each in earlier.devices:
        budgets = Budgets(latency_ms=each.budget_ms)
        if each.device == timed.device and budgets.missed({"latency": timed.held_ms}):
            notes.append(
                f"It is over the search's budget of {each.budget_ms:g} ms on {each.device}."
            )
    return notes


def _timed(
    file: Exported,
    query: TableQuery,
    setup: Setup,
    earlier: SearchResult,
    on_progress: OnProgress,
) -> DeviceResult:
    """Time the file on the device, under the workload of the earlier search."""
    workload = Workload.given(earlier.statistic, earlier.fps, earlier.duration_s)
    with file.on_disk() as path:
        found = measure_winner(path, file.input.resolution, setup, query, workload, on_progress)
    figures = {name: getattr(found, name) for name in (*_TRIAL, *_STARTUP)}
    figures |= dict.fromkeys(["budget_ms", "predicted_ms", "low_ms", "high_ms"])
    return DeviceResult(
        device=query.named[0].header.name if query.named else query.name,  # and never a path
        conditions=found.conditions,
        verified=True,
        expected_ms=found.held_ms,
        measured_ms=found.latency_ms,
        **(figures | file.fields()),
    )
