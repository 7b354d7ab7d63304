"""From photos to a verified model, in one call."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from lutnas.budgets.budgets import Budgets, Quantity
from lutnas.options import Colour, StrPath, listed, model_options, optional_path
from lutnas.pipeline.build.request import BuildOptions, BuildRequest, divided, seconds_allowed
from lutnas.pipeline.build.start import start_build
from lutnas.pipeline.search.request import device_goals
from lutnas.progress import OnProgress, ignore
from lutnas.results import BuildResult

if TYPE_CHECKING:
    from torch import nn


def build(
    photos: StrPath,
    device: StrPath | Sequence[StrPath] | None = None,
    latency: Quantity | Sequence[Quantity] | None = None,
    *,
    out: StrPath = "best",
    unlabelled: StrPath | None = None,
    test: StrPath | None = None,
    strangers: StrPath | None = None,
    time: Quantity | None = None,
    from_model: "StrPath | nn.Module | None" = None,
    compare: StrPath | Sequence[StrPath] | None = None,
    class_names: StrPath | Sequence[str] | None = None,
    mean: Colour | None = None,
    std: Colour | None = None,
    macs: Quantity | None = None,
    params: Quantity | None = None,
    memory: Quantity | None = None,
    size: Quantity | None = None,
    statistic: Literal["median", "p90", "p99"] = "median",
    fps: Quantity | None = None,
    duration: Quantity | None = None,
    margin: Quantity | None = None,
    verify: bool = True,
    on_progress: OnProgress = ignore,
    **options: Unpack[BuildOptions],
) -> BuildResult:
    """Write to `out` the most accurate model for these photos that meets every budget.

    It profiles each device, chooses a recipe by cross-validation, trains, searches and verifies.
    That takes up to about `time`, 15 minutes by default, and the same call resumes it.
    If photos were added since, the same call carries on from the last run.
    The budgets and `strangers` are as in `search`. `on_progress` may be called from another thread.

    `from_model` is a classifier of your own, whose classes and answers the winner keeps. The
    photos then need no labels. `class_names`, `mean` and `std` overrule its metadata.
    The classifiers in `compare` are only tested and timed beside the winner.
    """
    shared = Budgets.given(
        macs=macs,
        params=params,
        memory=memory,
        size=size,
        statistic=statistic,
        fps=fps,
        duration=duration,
        margin=margin,
    )
    of_tables, of_training = divided(options)
    others: list[StrPath] = listed(compare)
    request = BuildRequest(
        photos=Path(photos),
        unlabelled=optional_path(unlabelled),
        test=optional_path(test),
        strangers=optional_path(strangers),
        seconds=seconds_allowed(time, of_training),
        goals=device_goals(device, latency, shared, of_tables, on_progress),
        training=of_training,
        verify=verify,
        out=Path(out),
        original=from_model,
        compared=tuple(map(Path, others)),
        model_options=model_options(class_names, mean, std),
    )
    return start_build(request, on_progress)
