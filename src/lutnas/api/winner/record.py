"""Keeping what a search considered, once its result is written."""

from collections.abc import Sequence
from pathlib import Path

from lutnas.api.results import SearchResult
from lutnas.api.winner.budget import LatencyBudget
from lutnas.errors import RunError
from lutnas.lut_data.records import now
from lutnas.lut_data.searches import Candidate, Search, relative_to_store, write_searches
from lutnas.lut_data.store import Store
from lutnas.nas.search.scores import Score
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Architecture


def record_search(
    store: Store,
    out: Path,
    run: Path | None,
    result: SearchResult,
    targets: Sequence[LatencyBudget],
    score: Score,
    on_progress: OnProgress,
    other_limits: Sequence[str] = (),
) -> None:
    is_shared = sum(target.budget_ms is not None for target in targets) > 1
    searches, created = [], now()
    for target, device in zip(targets, result.devices, strict=True):
        candidates = {str(a): _candidate(a, value, target) for a, value in score.known.items()}
        searches.append(
            Search(
                out=out.as_posix(),
                created=created,
                run=relative_to_store(run, store) if run else None,
                table=target.predictor.table.header,
                resolution=target.domain.resolution,
                classes=target.domain.classes,
                budget_ms=target.budget_ms,
                other_limits=[*other_limits, *["the other devices' budgets"] * is_shared],
                score_name=result.score_name,
                accuracy=device.accuracy,
                accuracy_on=result.accuracy_on,
                notes=result.notes,
                winner=candidates.pop(result.arch),
                others=list(candidates.values()),
                held_ms=device.held_ms,
                workload=str(target.workload),
                timeline=[(each.at_s, each.p50_ms, each.slowest_ms) for each in device.timeline],
            )
        )
    try:
        write_searches(store, out, searches)
    except RunError as error:  # a shared store may be read-only, and the result is safe
        on_progress(Progress(f"The report will not show this search. {error}"))


def _candidate(arch: Architecture, score: float, target: LatencyBudget) -> Candidate:
    classes, timed = target.domain.classes, target.screened.get(arch)
    if timed and (trial := target.trials.get(arch)):
        timed = timed._replace(
            p50_ms=trial.percentile_ms("median"), p90_ms=trial.percentile_ms("p90")
        )
    return Candidate(
        str(arch),
        score,
        arch.macs(classes),
        arch.params(classes),
        target.predictor.latency_ms(arch),
        *((timed.latency_ms, timed.p50_ms, timed.p90_ms) if timed else ()),
    )
