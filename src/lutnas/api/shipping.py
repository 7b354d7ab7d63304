"""The winner as model files, and as what `result.json` says about each device."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lutnas.api.results import DeviceResult, ModelInput
from lutnas.api.targets import Target
from lutnas.conditions import Conditions
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Model
from lutnas.spaces import Architecture

RESULT_FILE = "result.json"


class Format(NamedTuple):
    """What decides a model file, besides the network."""

    runtime: str
    precision: str
    batch: int

    @classmethod
    def of(cls, conditions: Conditions) -> "Format":
        return cls(conditions.runtime, conditions.precision, conditions.batch)

    @classmethod
    def given(cls, options: Mapping[str, Any]) -> "Format":
        """For a search that has no device, and so no table."""
        runtime = get_runtime(options.get("runtime", "onnxruntime"))
        runtime.check("cpu", precision := options.get("precision", "fp32"))
        return cls(runtime.name, precision, options.get("batch", 1))

    def input(self, resolution: int) -> ModelInput:
        layout = get_runtime(self.runtime).layout
        sides = {"N": self.batch, "C": 3, "H": resolution, "W": resolution}
        shape = [sides[axis] for axis in layout]
        return ModelInput(resolution=resolution, layout=layout, dtype="float32", shape=shape)


class ModelFile(NamedTuple):
    name: str
    data: bytes


def ship(arch: Architecture, classes: int, formats: Sequence[Format]) -> dict[Format, ModelFile]:
    """Through the writer, and with the weights, that the finalists were timed with."""
    files = {}
    for number, each in enumerate(dict.fromkeys(formats), start=1):
        runtime = get_runtime(each.runtime)
        model = Model.untrained(arch.graph(classes), each.precision, each.batch)
        name = f"model{f'-{number}' * (number > 1)}{runtime.suffix}"
        files[each] = ModelFile(name, runtime.write(model))
    return files


def describe(target: Target, winner: Architecture, model: str | None) -> DeviceResult:
    conditions = target.predictor.table.header.conditions
    predicted_ms = target.predictor.latency_ms(winner)
    low_ms, high_ms = target.predictor.interval(predicted_ms)
    timed = target.timed.get(winner)
    return DeviceResult(
        device=target.name,
        conditions=str(conditions),
        budget_ms=target.budget_ms,
        predicted_ms=predicted_ms,
        low_ms=low_ms,
        high_ms=high_ms,
        verified=timed is not None,
        measured_ms=timed.latency_ms if timed else None,
        p50_ms=timed.p50_ms if timed else None,
        p90_ms=timed.p90_ms if timed else None,
        model=model,
        input=Format.of(conditions).input(winner.resolution),
    )
