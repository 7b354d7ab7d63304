"""The best network within the budgets, checked on the device and written out."""

from collections.abc import Sequence
from typing import Literal, Unpack

from lutnas.budgets.budgets import Budgets, Quantity
from lutnas.options import Options, StrPath, optional_path
from lutnas.pipeline.search.request import Method, SearchRequest, device_goals
from lutnas.pipeline.search.stage import run_search
from lutnas.progress import OnProgress, ignore
from lutnas.results import SearchResult


def search(
    device: StrPath | Sequence[StrPath] | None = None,
    latency: Quantity | Sequence[Quantity] | None = None,
    *,
    macs: Quantity | None = None,
    params: Quantity | None = None,
    memory: Quantity | None = None,
    size: Quantity | None = None,
    out: StrPath | None = None,
    score: Literal["zen", "macs", "agreement", "accuracy"] | None = None,
    data: StrPath | None = None,
    strangers: StrPath | None = None,
    strategy: Literal["exact", "random"] = "exact",
    statistic: Literal["median", "p90", "p99"] = "median",
    fps: Quantity | None = None,
    duration: Quantity | None = None,
    margin: Quantity | None = None,
    verify: bool = True,
    finetune: bool = True,
    seed: int = 0,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> SearchResult:
    """Return the network with the best score that meets every budget.

    A bare `latency` is in milliseconds; give lists for one network that suits several devices.
    A bare `memory` or `size` is in megabytes, a `duration` in seconds and a `margin` in percent.
    Finalists are measured on each device that is attached, which is profiled first if it has no
    table. With `supernet`, the winner has that run's weights, and its file is tested on the
    labelled images at `data`. From a run of donors, a rewritten one is first fine-tuned.
    `strangers` are images of none of the classes, which help the winner to tell such images.
    With no run, it is the best pretrained ImageNet classifier, or untrained in a `space` that has
    no weights. With `out`, the model and `result.json` are written to that folder.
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
    method = Method(score=score, strategy=strategy, seed=seed, verify=verify, finetune=finetune)
    request = SearchRequest(
        goals=device_goals(device, latency, shared, options, on_progress),
        run=optional_path(options.get("supernet")),
        data=optional_path(data),
        strangers=optional_path(strangers),
        out=optional_path(out),
        method=method,
    )
    return run_search(request, on_progress)
