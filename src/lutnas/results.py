"""What the workflows return. The fields are also those of `--json`; new ones may be added."""

import json
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

RESULT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class BlockCost:
    position: str
    block: str
    latency_ms: float
    source: str
    uncertainty_ms: float | None = None


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A calibrated latency with its 90% interval. `estimated` marks an unmeasured block in it.

    `expected_ms` is at the device's usual pace, and `latency_ms` at its undisturbed one.
    """

    arch: str | None
    expected_ms: float
    latency_ms: float
    low_ms: float | None
    high_ms: float | None
    estimated: bool
    imported: bool
    blocks: list[BlockCost] | None
    device: str | None = field(default=None, compare=False)  # equal figures stay equal


@dataclass(frozen=True, kw_only=True)
class Input:
    name: str
    shape: list[int]
    dtype: str


@dataclass(frozen=True, kw_only=True)
class OperatorCost:
    """One operator's latency, with its `share` of the model's in percent.

    `delegated` is None where no delegate could take it. `source` is measured, predicted, scaled
    from this computer, or uncovered for a guess. `kind` is the runtime's name for it, and `label`
    an author's. `shape` is its output's, and `stage` the size of the maps there.
    """

    name: str
    kind: str
    latency_ms: float
    share: float
    delegated: bool | None
    source: str
    label: str
    shape: list[int] | None
    stage: str | None


@dataclass(frozen=True, kw_only=True)
class Change:
    """A change to a model, and what it alone would save, also as a `share` in percent."""

    change: str
    saves_ms: float
    share: float


@dataclass(frozen=True, kw_only=True)
class KindCost:
    kind: str
    count: int
    latency_ms: float
    share: float
    delegated: bool | None


@dataclass(frozen=True, kw_only=True)
class FilePrediction(Prediction):
    """The predicted latency of a model file.

    `uncovered` are the kinds of operator that are only guessed. If one is a loop, there is no
    `high_ms`. `calibrated_on` counts the measured models that corrected the prediction.
    """

    file: str
    conditions: str
    inputs: list[Input]
    precision: str
    macs: int
    uncovered: list[str]
    calibrated_on: int
    operators: list[OperatorCost] | None = None
    kinds: list[KindCost] | None = None
    changes: list[Change] | None = None
    signature: str | None = None


@dataclass(frozen=True, kw_only=True)
class Moment:
    """One part of a timed run, from `at_s` on."""

    at_s: float
    p50_ms: float
    slowest_ms: float


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The measured latency of an architecture or a model file.

    `latency_ms` is for an undisturbed device. The rest is from running the model alone.
    `held_ms` is the chosen statistic, and `missed` says which budgets it did not meet.
    """

    arch: str | None
    file: str | None
    latency_ms: float
    p50_ms: float
    p90_ms: float
    calls: int
    backend: str
    conditions: str
    held_ms: float | None = None
    p99_ms: float | None = None
    load_ms: float | None = None
    first_call_ms: float | None = None
    peak_memory_mb: float | None = None
    file_mb: float | None = None
    timeline: list[Moment] = field(default_factory=list, hash=False)
    missed: list[str] = field(default_factory=list, hash=False)
    inputs: list[Input] = field(default_factory=list, hash=False)
    precision: str | None = None
    operators: list[OperatorCost] | None = field(default=None, hash=False)
    kinds: list[KindCost] | None = field(default=None, hash=False)
    changes: list[Change] | None = field(default=None, hash=False)
    signature: str | None = None  # of a LiteRT file


@dataclass(frozen=True, kw_only=True)
class Validation:
    """A table's errors on networks that it was not fitted to.

    Errors and shares are in percent, and None where there is nothing to compare.
    `drift` is the change of pace that the reference networks show. The `steady` errors have it
    divided out; the others are against the times just as measured.
    """

    table: str
    networks: int
    mape: float | None
    within_5: float | None
    within_10: float | None
    spearman: float | None
    macs_baseline_mape: float | None
    retest_mape: float | None
    within_interval: float | None
    drift: float
    steady_mape: float | None
    steady_macs_baseline_mape: float | None
    disturbed: float
    noisy: bool
    stale: bool
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class ProfileResult(Validation):
    """What a profile measured.

    The errors are on the profile's held-out networks, and `drift` is from its first half.
    In a table of operators the blocks are probes, and the two architectures are None.
    """

    fastest_ms: float
    slowest_ms: float
    fastest_arch: str | None
    slowest_arch: str | None
    blocks_measured: int
    blocks_reused: int
    blocks_estimated: int
    backend: str
    path: Path


@dataclass(frozen=True, kw_only=True)
class ImportResult:
    """One stored table. `mape` is of its whole networks when each is left out, if it has any."""

    table: str
    path: Path
    blocks: int
    networks: int
    resolutions: list[int]
    calibrated: bool
    mape: float | None
    macs_baseline_mape: float | None
    fastest_ms: float
    slowest_ms: float
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class ModelInput:
    """A model file's input, and how to prepare an image for it.

    The fields from `resize` on describe the preparation, and need trained weights.
    The steps are: turn it upright as `orientation` says; scale one of over 8 bits so that
    `white_level` is 255; lay it on `background_rgb`; `resize` it; divide by 255; and normalise.
    With integer ends, a logit is `logit_scale * (output - logit_zero)`.
    """

    resolution: int
    layout: str
    dtype: str
    shape: list[int]
    resize: str | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    white_level: int | None = None
    pad_rgb: list[int] | None = None
    background_rgb: list[int] | None = None
    orientation: str | None = None
    interpolation: str | None = None
    logit_scale: float | None = None
    logit_zero: int | None = None


@dataclass(frozen=True, kw_only=True)
class DeviceResult:
    """The winner on one device. The measured figures are None when it is unverified.

    `held_ms` is what the budget was held to, with `margin` percent to spare.
    """

    device: str
    conditions: str
    budget_ms: float | None
    predicted_ms: float | None  # only a converted file has none
    low_ms: float | None
    high_ms: float | None
    verified: bool
    measured_ms: float | None
    p50_ms: float | None
    p90_ms: float | None
    accuracy: float | None
    model: str | None
    input: ModelInput
    expected_ms: float | None = None  # `held_ms`, or else the prediction at the usual pace
    own_best: str | None = None  # among several devices: the winner for this budget alone
    score_given_up: float | None = None
    held_ms: float | None = None
    p99_ms: float | None = None
    margin: float | None = None
    margin_reason: str | None = None
    load_ms: float | None = None
    first_call_ms: float | None = None
    peak_memory_mb: float | None = None
    file_mb: float | None = None
    timeline: list[Moment] = field(default_factory=list)
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    fp32_accuracy: float | None = None
    float_blocks: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A recipe that was tried on the user's images, with its accuracy and 95% interval.

    `on` is "cross-validation" for a short trial, and "test" or "validation" for the winner's file.
    `latency_ms` is on the first device, and is predicted for all but the winner.
    """

    recipe: str
    arch: str
    accuracy: float
    low: float
    high: float
    images: int
    on: str = "cross-validation"
    teacher: str | None = None
    latency_ms: float | None = None


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    """A search's winner, with its accuracy and its latency on each device.

    `model` is a file's name inside `out`, and None when nothing was written.
    The interval counts `accuracy_groups`, which are fewer than the images where those come in
    clips. A file in reduced precision has `fp32_accuracy` on the same images, and may keep
    `float_blocks` in fp32. `layout` and `label_column` are as `train` was given them.
    """

    version: int = RESULT_VERSION
    arch: str
    score: float
    score_name: str
    macs: int
    params: int
    class_count: int
    classes: list[str] | None
    trained: bool
    accuracy: float | None
    accuracy_images: int | None
    accuracy_on: str | None
    strategy: str
    statistic: str
    model: str | None
    input: ModelInput
    devices: list[DeviceResult]
    limiting_device: str | None
    notes: list[str]
    fps: float | None = None
    duration_s: float | None = None
    file_mb: float | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    accuracy_groups: int | None = None
    fp32_accuracy: float | None = None
    float_blocks: list[str] = field(default_factory=list)
    layout: str | None = None
    label_column: str | None = None
    tried: list[Attempt] = field(default_factory=list)  # by `build`
    tells_strangers: bool = False  # then an image is known if the mean of its logits is above 0


@dataclass(frozen=True, kw_only=True)
class ReviewedPhoto:
    """A photo's own `label`, if it has one, and a classifier's `guess` with its probability."""

    file: str
    label: str | None
    guess: str
    probability: float


@dataclass(frozen=True, kw_only=True)
class Review:
    """Each list has the most urgent first. `mistakes` needs a winner. `path` is the page."""

    suspects: list[ReviewedPhoto]
    to_label: list[ReviewedPhoto]
    mistakes: list[ReviewedPhoto] | None
    path: Path


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The accuracy of one subnet or model file.

    `accuracy` is in percent. `name` is smallest, medium or largest, if it was asked for so.
    `low` and `high` are its 95% interval. `confusion` has a row for each true class and a column
    for each guess, both in the order of `per_class`. A winner's evaluation has its `file`.
    The interval counts `groups`. `on` is "test", "validation" if no image was new to the network,
    or "unchecked" if nothing records what it has seen. A model of the user's own has an empty
    `arch`, and no counts. `mistakes` has the surest first, and is None in the result of a run.
    A winner that tells strangers counts the percentage `known` of the images as known, and
    `strangers_rejected` percent of any `strangers` as unknown.
    """

    arch: str
    name: str | None
    accuracy: float
    images: int
    macs: int | None
    params: int | None
    low: float = 0
    high: float = 100
    per_class: dict[str, float | None] = field(default_factory=dict)
    confusion: list[list[int]] = field(default_factory=list)
    file: str | None = None
    groups: int | None = None
    on: str = "test"
    mistakes: list[ReviewedPhoto] | None = None
    known: float | None = None
    strangers: int | None = None
    strangers_rejected: float | None = None


@dataclass(frozen=True, kw_only=True)
class Guess:
    label: str
    probability: float


@dataclass(frozen=True, kw_only=True)
class Classification:
    """An image's labels, with probabilities from 0 to 1. An unreadable file has only an `error`.

    `is_known` is false for an image that is unlike every class, and None if the model cannot tell.
    """

    file: str
    label: str | None = None
    probability: float | None = None
    is_known: bool | None = None
    top: list[Guess] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class TrainResult:
    """A finished run. `subnets` are evaluated on the validation images, if there are any."""

    run: Path
    space: str
    resolution: int
    classes: list[str]
    recipe: str
    method: str
    started_from: str | None
    teacher: str | None
    warmup_steps: int
    steps: int
    seconds: float
    labelled: int
    unlabelled: int
    skipped: list[str]
    subnets: list[Evaluation]
    fit: str = "crop"
    flip: bool = True
    tried: list[Attempt] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # for the teacher and the recipe


@dataclass(frozen=True, kw_only=True)
class Cheaper:
    """A network of half the winner's latency or less, whose accuracy is within its interval."""

    arch: str
    accuracy: float
    latency_ms: float
    command: str


@dataclass(frozen=True, kw_only=True)
class Original:
    """The user's own model, beside the winner.

    `agreement` is the percentage of `images` to which both give one class. `accuracy` is the
    model's own, on test images. `speedup` is its latency over the winner's, on the first device.
    """

    file: str
    agreement: float | None
    images: int
    accuracy: float | None
    latency_ms: float | None
    speedup: float | None


@dataclass(frozen=True, kw_only=True)
class Growth:
    """The accuracy of the last build's winner and of the new one, on the classes that both know.

    Of the `images`, the new winner has `mended` some mistakes, and `spoilt` some right answers.
    """

    before: float
    after: float
    mended: int
    spoilt: int
    images: int
    on: str
    new_classes: list[str]


@dataclass(frozen=True, kw_only=True)
class BuildResult(SearchResult):
    """A search's result, with the training behind it. `result.json` has only the former."""

    recipe: str
    training: TrainResult
    report: Path | None  # there is none without a device
    cheaper: Cheaper | None
    original: Original | None  # of --from
    compared: list[Original]  # of --compare
    growth: Growth | None  # if it carried on from the last build
    seconds: float


@dataclass(frozen=True, kw_only=True)
class FrontPoint:
    """Predicted latency, and the Zen-score as its additive surrogate estimates it."""

    arch: str
    latency_ms: float
    low_ms: float | None
    high_ms: float | None
    score: float
    score_source: str
    macs: int
    params: int


@dataclass(frozen=True, kw_only=True)
class Report:
    """The files of a report. `notes` name whatever was left out."""

    path: Path
    plots: list[Path]
    tables: list[str]
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class AttachedDevice:
    """A device that is ready to measure on.

    The last three fields are for phones. `clusters` holds core numbers, slowest cluster first.
    """

    name: str
    hardware: str
    system: str
    serial: str | None = None
    soc: str | None = None
    clusters: list[list[int]] | None = None


@dataclass(frozen=True, kw_only=True)
class StoredTable:
    name: str
    hardware: str
    space: str  # "operators" for a table of those, which has no resolution
    resolution: int | None
    contents: str  # those two in words
    runtime: str
    runtime_version: str
    precision: str
    threads: int
    batch: int
    created: str
    bundled: bool
    imported: bool
    path: Path
    kind: str | None = None  # this and its held-out error are read only by `lutnas tables`
    mape: float | None = None


@dataclass(frozen=True, kw_only=True)
class Inventory:
    devices: list[AttachedDevice]
    tables: list[StoredTable]
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Check:
    """One finding of `lutnas doctor`.

    A check that is not `ok` would stop or spoil a profile. An `ok` one with a `fix` is a warning.
    """

    check: str
    ok: bool
    detail: str
    fix: str | None


def models_of(result: SearchResult) -> dict[str, ModelInput]:
    """Return each model file's input by the file's name, with the main file first."""
    parts: list[SearchResult | DeviceResult] = [result, *result.devices]
    return {each.model: each.input for each in parts if each.model}


def accuracies_of(result: SearchResult) -> dict[str | None, float]:
    parts: list[SearchResult | DeviceResult] = [result, *result.devices]
    return {each.model: each.accuracy for each in parts if each.accuracy is not None}


def to_json(result: object, indent: int | None = 2) -> str:
    def plain(value: Any) -> object:
        return vars(value) if is_dataclass(value) else str(value)

    return json.dumps(result, default=plain, indent=indent, allow_nan=False)
