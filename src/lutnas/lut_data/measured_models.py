"""The user's own models, as measured: to calibrate a table of operators, and for the report."""

from dataclasses import asdict, dataclass, replace

from lutnas.conditions import Conditions
from lutnas.graph.operator import Operator
from lutnas.lut_data.store import DocumentFormat, Store
from lutnas.spaces.definition import read_record


@dataclass(frozen=True)
class MeasuredModel:
    """One measurement of a user's model file.

    `breakdown` holds each operator's name, kind, whether a delegate ran it, and time in ms.
    """

    file: str  # without its folder, since a report may be shared
    digest: str  # of its content, signature, shapes and given values
    inputs: str
    device: str
    conditions: Conditions
    created: str
    latency_ms: float
    operators: list[Operator]
    breakdown: list[tuple[str, str, bool | None, float]]

    def __post_init__(self) -> None:
        if not 1e-7 < self.latency_ms < 1e8 or not all(0 <= ms < 1e8 for *_, ms in self.breakdown):
            raise ValueError("`latency_ms` and `breakdown` must be times of up to a day")
        if not all(each.is_sound for each in self.operators):
            raise ValueError("`operators` must have counts from 0 to a trillion")


_FORMAT = DocumentFormat(
    name="model",
    version=1,
    folder="models",
    parse=lambda fields: read_record(MeasuredModel, fields),
    remedy="Delete it, or measure the model again.",
)


def setting_of(conditions: Conditions) -> Conditions:
    """Return the conditions without precision and batch, which a model's file decides."""
    return replace(conditions, precision="fp32", batch=1)


def write_measured_model(store: Store, model: MeasuredModel) -> None:
    """Store a measurement in place of any earlier one of the same model and setting.

    If the new measurement has no breakdown or no trace, the earlier one is kept.
    """
    key = model.digest, setting_of(model.conditions)
    stored, _ = read_measured_models(store)
    for earlier in stored:
        if (earlier.digest, setting_of(earlier.conditions)) == key:
            model = replace(
                model,
                breakdown=model.breakdown or earlier.breakdown,
                operators=model.operators or earlier.operators,
            )
    _FORMAT.write(_FORMAT.path(store.folder, model.file, key), asdict(model))


def read_measured_models(store: Store) -> tuple[list[MeasuredModel], list[str]]:
    """Return the measured models, newest first, and an error for each unreadable file."""
    models, errors = _FORMAT.read_all(store)
    return sorted(models.values(), key=lambda model: model.created, reverse=True), errors
