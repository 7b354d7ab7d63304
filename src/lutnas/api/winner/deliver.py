"""The winner as model files, and as result.json."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from lutnas.api.results import DeviceResult, SearchResult
from lutnas.api.trial_fields import trial_fields
from lutnas.api.winner.budget import LatencyBudget
from lutnas.api.winner.export import Exported
from lutnas.api.winner.folder import write_folder
from lutnas.api.winner.inference import setup_to_run
from lutnas.api.winner.model_format import ModelFormat
from lutnas.api.winner.network import Network
from lutnas.errors import InputError
from lutnas.images.collection import Images
from lutnas.profiler.engine import Tools
from lutnas.profiler.trial import Workload
from lutnas.progress import OnProgress
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Card, Model
from lutnas.runtimes.quantise import channel_ends
from lutnas.spaces import Architecture

UNTRAINED = "The weights are untrained: no supernet was given. Train the network before use."
UNTESTED = "Its accuracy is unknown. Give labelled images as --data to test it."
INT8_IMAGES = 256
_PLENTY_BELOW = 0.85


@dataclass(frozen=True)
class Learned:
    """Trained weights, with images to calibrate int8 on, and labelled ones to test the file on."""

    model: Model
    classes: list[str]
    calibration: Images
    test: Images
    test_kind: str
    source: str  # a digest of the training that made the weights
    white_level: int | None
    credits: dict[str, str] = field(default_factory=dict)


class Delivery(NamedTuple):
    result: SearchResult
    files: list[Exported]  # one for each target
    learned: Learned | None


def card_for(arch: Architecture, classes: list[str], source: str) -> Card:
    from lutnas.images.views import MEAN, STD

    name = f"{arch.donor or arch.space.name}-{arch.resolution}"
    description = f"Made by lutnas: {arch}. Give it an image's central square. It gives logits."
    return Card(name, source[:8], description, classes, list(MEAN), list(STD))


@dataclass(frozen=True)
class Winner:
    arch: Architecture
    class_count: int
    targets: Sequence[LatencyBudget]
    formats: Sequence[ModelFormat]  # one for each target, or one where there is none
    learned: Learned | None
    tools: Tools
    own_bests: Sequence[tuple[Architecture, float]] = ()  # with their scores, among several
    most_mb: float | None = None  # for a file

    def deliver(
        self,
        folder: Path | None,
        on_progress: OnProgress,
        *,
        score: float,
        score_name: str,
        strategy: str,
        workload: Workload,
        remarks: Sequence[str] = (),
    ) -> Delivery:
        is_kept = folder is not None
        network = self._network(is_kept)
        files = {
            each: self._file(network, each, number, is_kept, on_progress)
            for number, each in enumerate(dict.fromkeys(self.formats), start=1)
        }
        if (largest_mb := max(f.megabytes or 0 for f in files.values())) > (
            self.most_mb or math.inf
        ):
            raise InputError(
                f"With its trained weights the file takes {largest_mb:.6g} MB, which is just over "
                "--size. Search again with 1% less."
            )
        first, learned = files[self.formats[0]], self.learned
        notes = [note for target in self.targets for note in target.notes(self.arch)]
        if not learned:
            notes.append(UNTRAINED)
        elif not len(learned.test):
            notes.append(UNTESTED)
        elif untested := [each.runtime for each, file in files.items() if not file.scorecard]:
            install = get_runtime(untested[0]).install
            notes.append(f"Its accuracy is unknown, since {untested[0]} cannot run here: {install}")
        is_tested = learned and any(file.scorecard for file in files.values())
        described = [
            _describe(target, self.arch, files[each], is_kept)
            for target, each in zip(self.targets, self.formats, strict=False)
        ]
        for index, (arch, own_score) in enumerate(self.own_bests):
            given_up = max(own_score - score, 0)
            described[index] = replace(
                described[index], own_best=str(arch), score_given_up=given_up
            )
        result = SearchResult(
            arch=str(self.arch),
            score=score,
            score_name=score_name,
            macs=self.arch.macs(self.class_count),
            params=self.arch.params(self.class_count),
            class_count=self.class_count,
            classes=learned.classes if learned else None,
            trained=learned is not None,
            accuracy_images=len(learned.test) if learned and is_tested else None,
            accuracy_on=learned.test_kind if learned and is_tested else None,
            strategy=strategy,
            statistic=workload.statistic,
            fps=workload.fps,
            duration_s=workload.duration_s,
            **first.fields(is_kept),
            devices=described,
            limiting_device=self._limiting() if self.own_bests else None,
            notes=[*remarks, *notes],
        )
        if folder:
            models = {file.name: file.content for file in files.values()}
            write_folder(folder, result, network, models, on_progress)
        return Delivery(
            result, [files[each] for each in self.formats[: len(self.targets)]], learned
        )

    def _limiting(self) -> str | None:
        """The device with the least of its allowance to spare, unless all have plenty."""
        used = {
            t.name: t.predictor.latency_ms(self.arch) / t.limits()[0].most for t in self.targets
        }
        return max(used, key=used.__getitem__) if max(used.values()) > _PLENTY_BELOW else None

    def _network(self, is_kept: bool) -> Network:
        if not (learned := self.learned):
            return Network(
                self.arch, Model.untrained(self.arch.graph(self.class_count)), None, "", {}
            )

        from lutnas.images.views import plain

        model = replace(learned.model, card=card_for(self.arch, learned.classes, learned.source))
        if is_kept or any(each.precision == "int8" for each in self.formats):
            samples = plain(learned.calibration[:INT8_IMAGES].pixels(), side=self.arch.resolution)
            model = replace(model, ranges=channel_ends(replace(model, samples=samples.numpy())))
        return Network(self.arch, model, learned.white_level, learned.source, learned.credits)

    def _file(
        self,
        network: Network,
        format: ModelFormat,
        number: int,
        is_kept: bool,
        on_progress: OnProgress,
    ) -> Exported:
        learned = self.learned
        is_wanted = is_kept or learned or self.most_mb or any(t.setup for t in self.targets)
        file = Exported.of(network, format, number, bool(is_wanted))
        own = self.targets[self.formats.index(format)].setup if self.targets else None
        if learned and len(learned.test) and (setup := setup_to_run(format, own, self.tools)):
            return file.tested(learned.test, setup, on_progress)
        return file


def _describe(
    target: LatencyBudget, winner: Architecture, file: Exported, is_kept: bool
) -> DeviceResult:
    conditions = target.predictor.table.header.conditions
    predicted_ms = target.predictor.latency_ms(winner)
    low_ms, high_ms = target.predictor.interval(predicted_ms)
    trial, margin = target.trials.get(winner), target.margin_of(winner)
    timed = (
        trial_fields(trial, target.startup(winner)) if trial else {"p50_ms": None, "p90_ms": None}
    )
    return DeviceResult(
        device=target.name,
        conditions=str(conditions),
        budget_ms=target.budget_ms,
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
