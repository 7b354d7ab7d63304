"""The latency-score front of a device."""

from typing import Unpack

from lutnas.options import Options, StrPath
from lutnas.pipeline.search.front import find_front
from lutnas.progress import OnProgress, ignore
from lutnas.results import FrontPoint


def pareto(
    device: StrPath,
    *,
    csv: StrPath | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[FrontPoint]:
    """Return every network that none beats on both latency and score, fastest first."""
    return find_front(device, csv, options, on_progress)
