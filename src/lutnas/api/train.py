"""Training a supernet: a new run, or the rest of an interrupted one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from torch import nn

from lutnas.nas.pretrained.modules import with_module_files
from lutnas.options import StrPath, optional_path
from lutnas.pipeline.train.request import Request
from lutnas.pipeline.train.stage import ImageSets, train_run
from lutnas.progress import OnProgress, ignore
from lutnas.results import TrainResult


class Overrides(TypedDict, total=False):
    """Settings that override the preset's. None means not given."""

    recipe: str | None
    device: StrPath | Sequence[StrPath] | None
    latency: float | str | Sequence[float | str] | None
    runtime: str | None
    precision: str | None
    threads: int | None
    layout: Literal["classes", "sheet"] | None
    label_column: str | None
    group_pattern: str | None
    group_column: str | None
    fit: Literal["crop", "pad", "stretch"] | None
    space: StrPath | None
    resolution: int | None
    arch: str | None
    narrow: Sequence[str] | None
    narrow_count: int | None
    method: str | None
    steps: int | None
    warmup_steps: int | None
    batch: int | None
    mu: int | None
    subnets: int | None
    threshold: float | None
    learning_rate: float | None
    warmup_learning_rate: float | None
    weight_decay: float | None
    sandwich: bool | None
    strong_students: bool | None
    flip: bool | None
    shift: float | None
    init: StrPath | nn.Module | None
    teacher: StrPath | nn.Module | None
    seed: int | None


def train(
    data: StrPath,
    *,
    out: StrPath,
    unlabelled: StrPath | None = None,
    validation: StrPath | None = None,
    labels: int | None = None,
    preset: str | None = None,
    store: StrPath | None = None,
    on_progress: OnProgress = ignore,
    **overrides: Unpack[Overrides],
) -> TrainResult:
    """Train a supernet into the folder `out`. The same call resumes an interrupted run.

    Photos start from pretrained donors, which pairs of `device` and `latency` choose among.
    Unless they are given, the teacher and the recipe are chosen by cross-validation.
    """
    request = Request.of(with_module_files({**overrides, "preset": preset}))
    sets = ImageSets(
        Path(data),
        unlabelled=optional_path(unlabelled),
        validation=optional_path(validation),
        labels=labels,
    )
    return train_run(request, sets, Path(out), store, on_progress)
