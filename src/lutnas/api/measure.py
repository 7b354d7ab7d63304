"""Timing whole networks, ours or the user's."""

from collections.abc import Iterable
from typing import Literal, Unpack

from lutnas.budgets.budgets import Budgets
from lutnas.budgets.measurement import MeasureRequest, measure_models
from lutnas.options import Options, StrPath, listed
from lutnas.progress import OnProgress, ignore
from lutnas.results import Measurement
from lutnas.runtimes.feeds import InputOption, ShapeOption, Shapes


def measure(
    device: StrPath,
    models: StrPath | Iterable[StrPath],
    *,
    shape: ShapeOption = None,
    input: InputOption = None,
    signature: str | None = None,
    breakdown: bool = False,
    csv: StrPath | None = None,
    statistic: Literal["median", "p90", "p99"] = "median",
    fps: float | str | None = None,
    duration: float | str | None = None,
    latency: float | str | None = None,
    memory: float | str | None = None,
    size: float | str | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[Measurement]:
    """Time architectures or model files, under the conditions of the device's table, if any.

    Each then runs alone, at `fps` and for `duration` if given. Whichever it misses of the budgets
    `latency`, `memory` and `size` is in its `missed`. For `latency`, a phone or a board runs it
    until it is hot. `shape` fills a file's open dimensions, as "1x3x256x256" or by name. `input`
    gives values, as {"rate": 16000} or "image=photo.npy", and `signature` chooses one of a LiteRT
    file's. With `breakdown` its operators are timed too, and written to `csv`.
    """
    budgets = Budgets.given(
        latency, memory=memory, size=size, statistic=statistic, fps=fps, duration=duration
    )
    given: list[StrPath] = listed(models)
    request = MeasureRequest(
        device=device,
        models=given,
        budgets=budgets,
        shapes=Shapes.of(shape, options.get("resolution"), options.get("batch"), input),
        signature=signature,
        breakdown=breakdown,
        csv=csv,
        options=options,
    )
    return measure_models(request, on_progress)
