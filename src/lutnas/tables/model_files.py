"""Anyone's model files: predicting them, and keeping their measurements."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lutnas import devices
from lutnas.errors import InputError, LutnasError
from lutnas.graph.operator import Layer
from lutnas.lut_data.measured_models import (
    MeasuredModel,
    read_measured_models,
    setting_of,
    write_measured_model,
)
from lutnas.lut_data.records import OperatorHeader, now
from lutnas.lut_data.store import Entry, Store
from lutnas.predictors.operators.costs import Costs
from lutnas.predictors.operators.predictor import Estimate, OperatorPredictor, fit_of
from lutnas.profiler.bench import Setup
from lutnas.profiler.engine import timeout_s
from lutnas.progress import OnProgress, Progress
from lutnas.results import FilePrediction, Input
from lutnas.runtimes import get_runtime
from lutnas.runtimes.breakdown import OperatorTime, matching_layers
from lutnas.runtimes.description import Feed
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import FedFile, fed_files, runtime_of_file
from lutnas.runtimes.tracing import trace_file
from lutnas.tables.breakdowns import Part, breakdown_fields, in_words
from lutnas.tables.cutouts import known_times
from lutnas.tables.lookup import OperatorQuery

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

    def on(
        self, query: OperatorQuery, breakdown: bool, on_progress: OnProgress
    ) -> list[FilePrediction]:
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
            layers = self._traced(place, entry.header.is_blocked)
            operators = [each.operator for each in layers]
            predictor = predictor_of(entry)
            known = known_times(file, operators, entry, predictor.fit, query, on_progress)
            estimate = predictor.estimate(operators, known)
            results.append(_prediction(file, layers, estimate, entry, predictor, breakdown))
        return results


def _trace(file: FedFile, is_blocked: bool) -> list[Layer]:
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
    """Return the table for the file's runtime and precision."""
    own = {"runtime": file.runtime.name, "precision": _table_precision(file)}
    return replace(query, conditions=query.conditions | own).required()


def _table_precision(file: FedFile) -> str:
    """A file in fp16 takes the fp32 table, since a CPU computes fp16 weights in fp32."""
    return "int8" if file.description.precision.startswith("int") else "fp32"


def _prediction(
    file: FedFile,
    layers: list[Layer],
    estimate: Estimate,
    entry: Entry[OperatorHeader],
    predictor: OperatorPredictor,
    breakdown: bool,
) -> FilePrediction:
    operators = [each.operator for each in layers]
    has_delegate = file.runtime.name == "litert"
    parts = []
    for layer, ms, source in zip(layers, estimate.each_ms, estimate.sources, strict=True):
        op = layer.operator
        delegated = None
        if has_delegate and op.name:
            delegated = not op.is_built_in
        parts.append(Part(OperatorTime(op.name, op.kind, delegated, ms), source, layer))
    uncovered = [part.time.kind for part in parts if part.source == "uncovered"]
    sources = zip(operators, estimate.sources, strict=True)
    of_lacking = [source for op, source in sources if predictor.fit.lacks(op)]
    return FilePrediction(
        arch=None,
        file=file.name,
        device=entry.header.name,
        expected_ms=sum(estimate.each_ms) * predictor.fit.pace.usual,
        latency_ms=sum(estimate.each_ms),
        low_ms=estimate.low_ms,
        high_ms=estimate.high_ms,
        estimated=any(source != "measured" for source in of_lacking),
        imported=entry.header.imported,
        blocks=None,
        conditions=str(replace(entry.header.conditions, precision=file.description.precision)),
        inputs=inputs_of(file.feeds),
        precision=file.description.precision,
        macs=sum(op.macs for op in operators if op.multiplies),
        uncovered=list(dict.fromkeys(uncovered)),
        calibrated_on=predictor.calibrated_on,
        signature=file.description.signature,
        **breakdown_fields(parts, predictor.fit.costs) if breakdown else {},
    )


def keep_measurement(
    file: FedFile,
    latency_ms: float,
    times: Sequence[OperatorTime],
    setup: Setup,
    store: Store,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """Store a measured model, and return the fields of its breakdown, if it has one.

    A failure costs the user only a remark, never the measurement.
    """
    conditions = file.under(setup.conditions)
    tables = [
        entry
        for entry in store.entries(OperatorHeader)
        if setting_of(entry.header.conditions) == setting_of(conditions)
    ]
    if not (tables or times):
        return {}
    layers: list[Layer] = []
    if file.runtime.is_traced:
        try:
            layers = _trace(file, conditions.hardware.is_x86)
        except LutnasError as error:
            on_progress(Progress(f"Its operators' shapes are unknown. {error}"))
    matched = matching_layers(times, layers)
    parts = [Part(time, "measured", layer) for time, layer in zip(times, matched, strict=True)]
    model = MeasuredModel(
        file=file.path.name,
        digest=file.digest,
        inputs=in_words(inputs_of(file.feeds)),
        device=setup.device.name,
        conditions=conditions,
        created=now(),
        latency_ms=latency_ms,
        operators=[each.operator for each in layers],
        breakdown=[part.time._replace(kind=part.label) for part in parts],
    )
    try:
        write_measured_model(store, model)
    except LutnasError as error:
        on_progress(Progress(f"This measurement is not stored. {error}"))
    return breakdown_fields(parts, _costs(tables, file)) if parts else {}


def _costs(tables: Sequence[Entry[OperatorHeader]], file: FedFile) -> Costs | None:
    """Return the costs of the table in the file's precision, if there is a whole one."""
    for entry in tables:
        if entry.header.conditions.precision == _table_precision(file):
            with suppress(LutnasError):
                return fit_of(entry.path).costs
    return None


def inputs_of(feeds: Iterable[Feed]) -> list[Input]:
    return [Input(name=each.name, shape=[*each.shape], dtype=each.dtype) for each in feeds]
