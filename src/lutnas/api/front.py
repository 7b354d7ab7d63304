"""The latency-score front of a device."""

from pathlib import Path
from typing import Unpack

from lutnas.api.obtaining import predictor_or_profile
from lutnas.api.options import Options, StrPath
from lutnas.api.results import FrontPoint
from lutnas.api.setups import select
from lutnas.files import check_writable, write_whole
from lutnas.nas.additive import Domain
from lutnas.nas.front import pareto_front
from lutnas.nas.scores import UNTRAINED_SCORES
from lutnas.progress import OnProgress, ignore
from lutnas.tidy import to_csv

ANCHORS = 12


def pareto(
    device: StrPath,
    *,
    csv: StrPath | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[FrontPoint]:
    """Every network that none beats on both latency and score, fastest first."""
    if csv is not None:
        check_writable(Path(csv))
    selection = select(device, options)
    predictor = predictor_or_profile(selection, on_progress)
    domain = Domain.of(predictor)
    zen = UNTRAINED_SCORES["zen"](domain)
    front = pareto_front(domain, predictor.block_ms, zen.stand_in)
    zen.ranked(front[:: max(1, len(front) // ANCHORS)], on_progress)
    estimate = zen.estimator(domain)
    points = []
    for arch in front:
        low_ms, high_ms = predictor.interval(latency_ms := predictor.latency_ms(arch))
        points.append(
            FrontPoint(
                arch=str(arch),
                latency_ms=latency_ms,
                low_ms=low_ms,
                high_ms=high_ms,
                score=estimate(arch),
                score_source="estimated",
                macs=arch.macs(domain.classes),
                params=arch.params(domain.classes),
            )
        )
    if csv is not None:
        write_whole({Path(csv): to_csv([vars(point) for point in points]).encode()})
    return points
