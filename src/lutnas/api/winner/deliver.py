"""The winner as model files, and as result.json."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lutnas._util.outputs import check_outputs, write_outputs
from lutnas.api.results import DeviceResult, ModelInput, SearchResult, to_json
from lutnas.api.trial_fields import trial_fields
from lutnas.api.winner.budget import LatencyBudget
from lutnas.api.winner.model_format import ModelFormat
from lutnas.errors import InputError
from lutnas.profiler.engine import Tools
from lutnas.profiler.trial import Workload
from lutnas.progress import OnProgress
from lutnas.runtimes import RUNTIMES, get_runtime
from lutnas.runtimes.model import Model
from lutnas.spaces import Architecture

if TYPE_CHECKING:
    from lutnas.images.collection import Images

RESULT_FILE = "result.json"
UNTRAINED = "The weights are untrained: no supernet was given. Train the network before use."
INT8_IMAGES = 256
_PLENTY_BELOW = 0.85


@dataclass(frozen=True)
class Learned:
    """Trained weights, with images to calibrate int8 on, and labelled ones to test the file on."""

    model: Model
    classes: list[str]
    calibration: "Images"
    test: "Images"
    test_kind: str
    source: str  # a digest of the training that made the weights
    white_level: int | None


class _File(NamedTuple):
    name: str | None
    content: bytes
    input: ModelInput
    accuracy: float | None

    @property
    def megabytes(self) -> float | None:
        return len(self.content) / 1e6 or None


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
    ) -> SearchResult:
        files = {
            each: self._file(each, number, folder is not None, on_progress)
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
            notes.append("Its accuracy is unknown. Give labelled images as --data to test it.")
        elif untested := [each.runtime for each, file in files.items() if file.accuracy is None]:
            install = get_runtime(untested[0]).install
            notes.append(f"Its accuracy is unknown, since {untested[0]} cannot run here: {install}")
        is_tested = learned and any(file.accuracy is not None for file in files.values())
        described = [
            _describe(target, self.arch, files[each])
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
            accuracy=first.accuracy,
            accuracy_images=len(learned.test) if learned and is_tested else None,
            accuracy_on=learned.test_kind if learned and is_tested else None,
            strategy=strategy,
            statistic=workload.statistic,
            fps=workload.fps,
            duration_s=workload.duration_s,
            file_mb=first.megabytes,
            model=first.name,
            input=first.input,
            devices=described,
            limiting_device=self._limiting() if self.own_bests else None,
            notes=[*remarks, *notes],
        )
        if folder:
            contents = {folder / file.name: file.content for file in files.values() if file.name}
            contents[folder / RESULT_FILE] = f"{to_json(result)}\n".encode()
            write_outputs(
                contents, on_progress, learned.source if learned else "", _models_in(folder)
            )
        return result

    def _limiting(self) -> str | None:
        """The device with the least of its allowance to spare, unless all have plenty."""
        used = {
            t.name: t.predictor.latency_ms(self.arch) / t.limits()[0].most for t in self.targets
        }
        return max(used, key=used.__getitem__) if max(used.values()) > _PLENTY_BELOW else None

    def _file(
        self, format: ModelFormat, number: int, is_kept: bool, on_progress: OnProgress
    ) -> _File:
        """Through the writer that the table's models and the finalists went through."""
        runtime, input = get_runtime(format.runtime), format.input(self.arch.resolution)
        name = f"model{f'-{number}' * (number > 1)}{runtime.suffix}" if is_kept else None
        if not (learned := self.learned):
            model = Model.untrained(
                self.arch.graph(self.class_count), format.precision, format.batch
            )
            is_wanted = is_kept or self.most_mb or any(target.setup for target in self.targets)
            return _File(name, runtime.write(model) if is_wanted else b"", input, None)

        from lutnas.api.winner.accuracy import file_accuracy, setup_to_run
        from lutnas.images.views import MEAN, STD, plain

        model = replace(learned.model, precision=format.precision, batch=format.batch)
        if format.precision == "int8":
            images = learned.calibration[:INT8_IMAGES].pixels()
            model = replace(model, samples=plain(images, side=self.arch.resolution).numpy())
        content = runtime.write(model)
        own = self.targets[self.formats.index(format)].setup if self.targets else None
        setup = setup_to_run(format, own, self.tools) if len(learned.test) else None
        accuracy = (
            file_accuracy(content, setup, learned.test, self.arch.resolution, on_progress)
            if setup
            else None
        )
        input = replace(
            input,
            resize="center-crop",
            mean=list(MEAN),
            std=list(STD),
            white_level=learned.white_level,
        )
        return _File(name, content, input, accuracy)


def check_folder(folder: Path) -> None:
    models = (folder / f"model{runtime.suffix}" for runtime in RUNTIMES.values())
    check_outputs(folder / RESULT_FILE, *filter(Path.exists, models))


def _models_in(folder: Path) -> list[Path]:
    """Those of the result that is there now."""
    with suppress(OSError):
        names = re.findall(
            rb'"model": "(model[-0-9]*\.[a-z]+)"', (folder / RESULT_FILE).read_bytes()
        )
        return [folder / name.decode() for name in names]
    return []


def _describe(target: LatencyBudget, winner: Architecture, file: _File) -> DeviceResult:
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
        file_mb=file.megabytes,
        accuracy=file.accuracy,
        model=file.name,
        input=file.input,
    )
