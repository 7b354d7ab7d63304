"""The end of a search: its result, the winner's folder, and a record for the report."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lutnas._util import home
from lutnas.budgets.measurement import trial_fields
from lutnas.budgets.target import Target
from lutnas.errors import RunError
from lutnas.images.collection import Images
from lutnas.images.thumbnails import jpeg_thumbnail
from lutnas.lut_data.records import now
from lutnas.lut_data.searches import (
    Candidate,
    Contender,
    Mistake,
    Search,
    Tested,
    WholeDonor,
    relative_to_store,
    write_searches,
)
from lutnas.lut_data.store import Store
from lutnas.nas.search.scores import Score
from lutnas.pipeline.search.sources import Source
from lutnas.profiler.trial import Workload
from lutnas.progress import OnProgress, Progress
from lutnas.results import Attempt, DeviceResult, SearchResult
from lutnas.spaces import Architecture
from lutnas.winner.export import Exported, Scorecard
from lutnas.winner.winner import Winner

_PLENTY_BELOW = 0.85  # a device that uses less of its allowance than this limits nothing
_MISTAKES = 12
_THUMBNAIL = 128


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """A verified winner, and how it was chosen."""

    winner: Winner
    targets: Sequence[Target]
    score: Score
    score_name: str
    strategy: str
    source: Source | None = None  # a fleet's site has none
    own_bests: Sequence[Architecture] = ()  # with several targets, the winner for each one alone
    remarks: Sequence[str] = ()
    tried: Sequence[Attempt] = ()
    rivals: Sequence[Contender] = ()  # on the first device

    def deliver(self, out: Path | None, store: Store, on_progress: OnProgress) -> SearchResult:
        """Return the result. With `out`, write the winner there, and record the search."""
        result = self.result(is_kept=out is not None)
        if out:
            self.winner.write(out, result, on_progress)
            records = self._records(result, out, store)
            try:
                write_searches(store, out, records)
            except RunError as error:  # a shared store may be read-only, and the result is safe
                on_progress(Progress(f"The report will not show this search. {error}"))
        return result

    def result(self, is_kept: bool) -> SearchResult:
        winner = self.winner
        targets = self.targets
        arch = winner.network.arch
        model = winner.network.whole_model
        score = self.score.of(arch)
        workload = targets[0].budgets.workload if targets else Workload()
        devices = [_describe(each, arch, winner.files[each.format], is_kept) for each in targets]
        for index, own_best in enumerate(self.own_bests):
            given_up = max(self.score.of(own_best) - score, 0)
            devices[index] = replace(
                devices[index], own_best=str(own_best), score_given_up=given_up
            )
        device_notes = [note for target in targets for note in target.notes(arch)]
        return SearchResult(
            arch=str(arch),
            score=score,
            score_name=self.score_name,
            macs=model.graph.macs,
            params=model.graph.params,
            class_count=model.output_shape[1],
            classes=model.card.labels if model.card else None,
            trained=model.card is not None,
            strategy=self.strategy,
            statistic=workload.statistic,
            fps=workload.fps,
            duration_s=workload.duration_s,
            **winner.fields(is_kept),
            layout=winner.network.reading.layout,
            label_column=winner.network.reading.label_column,
            devices=devices,
            limiting_device=_limiting(targets, arch) if self.own_bests else None,
            notes=[*self.remarks, *device_notes, *winner.notes],
            tried=list(self.tried),
        )

    def _records(self, result: SearchResult, out: Path, store: Store) -> list[Search]:
        """Return a record of the search for each device."""
        source = self.source
        test = self.winner.evidence.test.images
        run = source.request.run if source else None
        whole = None
        if source and self.targets:
            whole = source.whole_donor(self.winner.network.arch, test)
        created = now()
        records = []
        for target, device in zip(self.targets, result.devices, strict=True):
            scored = self.score.known.items()
            candidates = {str(arch): _candidate(arch, score, target) for arch, score in scored}
            scorecard = self.winner.files[target.format].scorecard
            record = Search(
                out=out.as_posix(),
                created=created,
                run=relative_to_store(run, store) if run else None,
                table=target.predictor.table.header,
                resolution=target.domain.resolution,
                classes=target.domain.classes,
                budget_ms=target.budget_ms,
                other_limits=self._other_limits(target),
                score_name=result.score_name,
                accuracy=device.accuracy,
                accuracy_on=result.accuracy_on,
                notes=result.notes,
                winner=candidates.pop(result.arch),
                others=list(candidates.values()),
                held_ms=device.held_ms,
                workload=str(target.workload),
                timeline=[(each.at_s, each.p50_ms, each.slowest_ms) for each in device.timeline],
                tested=_tested(scorecard, result.classes or [], test) if scorecard else None,
                donor=_donor(*whole, target) if whole else None,
                rivals=list(self.rivals) if target is self.targets[0] else [],
            )
            records.append(record)
        return records

    def _other_limits(self, target: Target) -> list[str]:
        """Describe what bound the search besides this target's latency."""
        limits = target.budgets.besides_latency()
        if self.source and self.source.family:
            limits.append("the run's narrowed family")
        if any(other.budget_ms for other in self.targets if other is not target):
            limits.append("the other devices' budgets")
        return limits


def _limiting(targets: Sequence[Target], arch: Architecture) -> str | None:
    """Name the device with the least of its allowance to spare, unless all have plenty."""
    used = {t.name: t.predictor.latency_ms(arch) / t.limits()[0].most for t in targets}
    return max(used, key=used.__getitem__) if max(used.values()) > _PLENTY_BELOW else None


def _describe(target: Target, winner: Architecture, file: Exported, is_kept: bool) -> DeviceResult:
    conditions = target.predictor.table.header.conditions
    predicted_ms = target.predicted_ms(winner)
    low_ms, high_ms = target.predictor.interval(predicted_ms)
    trial = target.trials.get(winner)
    margin = target.margin_of(winner)
    timed: dict[str, Any] = {"p50_ms": None, "p90_ms": None}
    if trial:
        timed = trial_fields(trial, target.startup(winner))
    return DeviceResult(
        device=target.name,
        conditions=str(conditions),
        budget_ms=target.budget_ms,
        expected_ms=target.expected_ms(winner),
        predicted_ms=predicted_ms,
        low_ms=low_ms,
        high_ms=high_ms,
        verified=trial is not None,
        measured_ms=target.screened[winner].latency_ms if trial else None,
        **timed,
        margin=None if margin is None else 100 * margin,
        margin_reason=None if margin is None else target.margin.reason,
        **file.fields(is_kept),
    )


def _donor(arch: Architecture, accuracy: float | None, target: Target) -> WholeDonor:
    name = f"{arch.donor} at {arch.resolution} px"
    return WholeDonor(str(arch), name, target.predictor.latency_ms(arch), accuracy)


def _tested(card: Scorecard, classes: list[str], test: Images) -> Tested:
    mistakes = []
    for row, probability in card.surest_mistakes(_MISTAKES):
        jpeg = jpeg_thumbnail(test[row : row + 1].pixels()[0], _THUMBNAIL)
        # In the user's own cache, since the folder of tables may be shared.
        name = f"{hashlib.sha256(jpeg).hexdigest()[:24]}.jpg"
        home.cached("mistakes", name, partial(bytes, jpeg))
        mistakes.append(Mistake(int(card.labels[row]), int(card.guesses[row]), probability, name))
    counts = card.confusion
    cells = [
        (truth, guess, int(counts[truth, guess])) for truth, guess in np.argwhere(counts).tolist()
    ]
    return Tested(classes, cells, mistakes, card.groups)


def _candidate(arch: Architecture, score: float, target: Target) -> Candidate:
    classes = target.domain.classes
    candidate = Candidate(
        arch=str(arch),
        score=score,
        macs=arch.macs(classes),
        params=arch.params(classes),
        predicted_ms=target.predictor.latency_ms(arch),
    )
    timed = target.screened.get(arch)
    if not timed:
        return candidate
    trial = target.trials.get(arch)
    return replace(
        candidate,
        measured_ms=timed.latency_ms,
        p50_ms=trial.percentile_ms("median") if trial else timed.p50_ms,
        p90_ms=trial.percentile_ms("p90") if trial else timed.p90_ms,
    )
