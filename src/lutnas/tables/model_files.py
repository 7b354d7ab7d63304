"""Anyone's model files: predicting them, keeping their measurements, and their breakdowns."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lutnas import devices
from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import write_outputs
from lutnas.errors import InputError, LutnasError
from lutnas.graph.operator import Operator
from lutnas.lut_data.measured_models import (
    MeasuredModel,
    read_measured_models,
    setting_of,
    write_measured_model,
)
from lutnas.lut_data.records import CSV_VERSION, OperatorHeader, now
from lutnas.lut_data.store import Entry, Store
from lutnas.options import StrPath
from lutnas.predictors.operators.predictor import OperatorPredictor, fit_of
from lutnas.profiler.bench import Setup
from lutnas.profiler.engine import timeout_s
from lutnas.progress import OnProgress, Progress
from lutnas.results import FilePrediction, Input, KindCost, Measurement, OperatorCost
from lutnas.runtimes import get_runtime
from lutnas.runtimes.breakdown import OperatorTime
from lutnas.runtimes.description import Feed
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import FedFile, fed_files, runtime_of_file
from lutnas.runtimes.tracing import trace_file
from lutnas.tables.lookup import OperatorQuery

_COLUMNS = ["device", "file", "operator", "kind", "latency_ms", "share", "delegated", "source"]
_COLUMNS += ["inputs", "conditions", "format_version"]
_PATIENCE_S = 20.0  # for one call on this computer


class FilePredictor:
    """Reads and traces each file once, however many devices it is predicted for."""

    def __init__(
        self, names: Sequence[str], shapes: Shapes, runtime: str | None, signature: str | None
    ) -> None:
        own = [runtime_of_file(Path(name)) for name in names]
        runtimes = [get_runtime(runtime) if runtime else each for each in own]
        self.files = fed_files([*zip(names, runtimes, strict=True)], shapes, signature=signature)
        if others := [file for file in self.files if not file.runtime.is_traced]:
            raise InputError(
                f"{others[0].name} is for {others[0].runtime.name}, and only ONNX and LiteRT files "
                "can be predicted. Export it as one of those, or time it with `lutnas measure`."
            )
        for file in self.files:
            file.check_sizes(is_gated=False)
            # LiteRT's branches and loops are never entered, so its lower bound holds on any path.
            if file.runtime.name != "litert":
                file.check_path()
        self._traced = cache(lambda place, is_blocked: _trace(self.files[place], is_blocked))

    def on(self, query: OperatorQuery, breakdown: bool) -> list[FilePrediction]:
        """Predict each file on the query's device."""
        measured, complaints = read_measured_models(query.store)
        for complaint in complaints:
            query.say(f"Left out: {complaint}")

        @cache
        def predictor_of(entry: Entry[OperatorHeader]) -> OperatorPredictor:
            setting = setting_of(entry.header.conditions)
            own = {m.digest: m for m in reversed(measured) if setting_of(m.conditions) == setting}
            return OperatorPredictor(fit_of(entry.path), [*own.values()])

        results = []
        for place, file in enumerate(self.files):
            entry = _table_for(file, query)
            operators = self._traced(place, entry.header.is_blocked)
            results.append(_prediction(file, operators, entry, predictor_of(entry), breakdown))
            if uncovered := results[-1].uncovered:
                query.say(
                    f"{file.name}: the table of {entry.header.name} does not cover "
                    f"{', '.join(uncovered)}, so that part is a guess. `lutnas measure` times it."
                )
        return results


def _trace(file: FedFile, is_blocked: bool) -> list[Operator]:
    """Trace the file on this computer, and return the operators that it calls."""
    can_block = devices.attached()[0].hardware.is_x86
    if file.runtime.name == "onnxruntime" and is_blocked and not can_block:
        raise InputError(
            "ONNX Runtime lays maps out otherwise on x86, and this computer cannot show how. "
            "Predict for that device on an x86 computer."
        )
    patience_s = timeout_s() if os.environ.get("LUTNAS_TIMEOUT") else _PATIENCE_S
    return trace_file(file, is_blocked, patience_s)


def _table_for(file: FedFile, query: OperatorQuery) -> Entry[OperatorHeader]:
    """Return the table for the file's runtime and precision.

    A file in fp16 takes the fp32 table, since a CPU computes fp16 weights in fp32.
    """
    precision = "int8" if file.description.precision.startswith("int") else "fp32"
    conditions = query.conditions | {"runtime": file.runtime.name, "precision": precision}
    return replace(query, conditions=conditions).required()


def _prediction(
    file: FedFile,
    operators: list[Operator],
    entry: Entry[OperatorHeader],
    predictor: OperatorPredictor,
    breakdown: bool,
) -> FilePrediction:
    estimate = predictor.estimate(operators)
    costs = predictor.fit.costs
    has_delegate = file.runtime.name == "litert"
    times = []
    for op, ms in zip(operators, estimate.each_ms, strict=True):
        delegated = None
        if has_delegate and op.name:
            delegated = not op.family.startswith("built-in")
        source = "predicted" if costs.covers(op) else "uncovered"
        times.append((op.name, op.kind, delegated, ms, source))
    return FilePrediction(
        arch=None,
        file=file.name,
        device=entry.header.name,
        expected_ms=sum(estimate.each_ms) * predictor.fit.pace.usual,
        latency_ms=sum(estimate.each_ms),
        low_ms=estimate.low_ms,
        high_ms=estimate.high_ms,
        estimated=bool(estimate.uncovered),
        imported=entry.header.imported,
        blocks=None,
        conditions=str(replace(entry.header.conditions, precision=file.description.precision)),
        inputs=inputs_of(file.feeds),
        precision=file.description.precision,
        macs=sum(op.macs for op in operators if op.weights or "product" in op.family),
        uncovered=estimate.uncovered,
        calibrated_on=predictor.calibrated_on,
        signature=file.description.signature,
        **breakdown_fields(times) if breakdown else {},
    )


def remember(
    file: FedFile,
    latency_ms: float,
    breakdown: Sequence[OperatorTime],
    setup: Setup,
    store: Store,
    on_progress: OnProgress,
) -> None:
    """Store a measured model. A failure costs the user only a remark, never the measurement."""
    setting = setting_of(setup.conditions)
    tables = [
        e.header
        for e in store.entries(OperatorHeader)
        if setting_of(e.header.conditions) == setting
    ]
    if not (tables or breakdown):
        return
    try:
        model = MeasuredModel(
            file=file.path.name,
            digest=file.digest,
            inputs=in_words(inputs_of(file.feeds)),
            device=setup.device.name,
            conditions=file.under(setup.conditions),
            created=now(),
            latency_ms=latency_ms,
            operators=_trace(file, tables[0].is_blocked) if tables else [],
            breakdown=[*breakdown],
        )
        write_measured_model(store, model)
    except LutnasError as error:
        on_progress(Progress(f"This measurement is not stored. {error}"))


def inputs_of(feeds: Iterable[Feed]) -> list[Input]:
    return [Input(name=each.name, shape=[*each.shape], dtype=each.dtype) for each in feeds]


def in_words(inputs: Iterable[Input]) -> str:
    return ", ".join(
        f"{each.name} {'x'.join(map(str, each.shape)) or 'scalar'} {each.dtype}" for each in inputs
    )


def breakdown_fields(times: Sequence[tuple[str, str, bool | None, float, str]]) -> dict[str, Any]:
    """Return the `operators` and `kinds` fields of a result.

    Each item of `times` is an operator's name, kind, whether it is delegated, time and source.
    """
    total_ms = sum(ms for *_, ms, _ in times) or 1
    operators = [
        OperatorCost(
            name=name,
            kind=kind,
            latency_ms=ms,
            share=100 * ms / total_ms,
            delegated=delegated,
            source=source,
        )
        for name, kind, delegated, ms, source in times
    ]
    groups = defaultdict(list)
    for each in operators:
        groups[each.kind, each.delegated].append(each.latency_ms)
    kinds = [
        KindCost(
            kind=kind,
            count=len(ms),
            latency_ms=sum(ms),
            share=100 * sum(ms) / total_ms,
            delegated=delegated,
        )
        for (kind, delegated), ms in groups.items()
    ]
    return {"operators": operators, "kinds": sorted(kinds, key=lambda each: -each.latency_ms)}


def write_breakdowns(
    path: StrPath,
    results: Iterable[tuple[str, Measurement | FilePrediction]],
    on_progress: OnProgress,
) -> None:
    """Write a CSV with a row for each operator. Each result is paired with its device's name."""
    rows = [
        (
            *(device, result.file, each.name, each.kind, each.latency_ms, each.share),
            *(each.delegated, each.source, in_words(result.inputs), result.conditions, CSV_VERSION),
        )
        for device, result in results
        for each in result.operators or ()
    ]
    text = to_csv([dict(zip(_COLUMNS, row, strict=True)) for row in rows], _COLUMNS)
    write_outputs({Path(path): text.encode(errors="backslashreplace")}, on_progress)
