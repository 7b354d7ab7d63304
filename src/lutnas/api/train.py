"""Training a supernet: a new run, or the rest of an interrupted one."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypedDict, Unpack, cast

from lutnas._util.csv_rows import to_csv
from lutnas._util.files import check_writable, sole_writer, write_whole
from lutnas.errors import InputError
from lutnas.images.catalogue import Reading
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader, TestSet
from lutnas.images.seen import Seen
from lutnas.images.split import Data
from lutnas.nas.donors import start as donor_start
from lutnas.nas.matchnas import start
from lutnas.nas.matchnas.initial_weights import earlier_run
from lutnas.nas.matchnas.loop import train_to_end
from lutnas.nas.matchnas.run import DESCRIPTION, Run
from lutnas.nas.matchnas.state import State, blank_supernet
from lutnas.nas.matchnas.trained import Trained
from lutnas.nas.training.processes import ProcessGroup, join_group, together
from lutnas.options import StrPath
from lutnas.pipeline.train.donors import DonorRequest, refuse_offline_run
from lutnas.pipeline.train.intake import CHOICES_FILE, Begun, Choices, Intake
from lutnas.pipeline.train.leader import leaders_run
from lutnas.pipeline.train.request import Request, typical_side
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.results import TrainResult
from lutnas.winner.evaluate import evaluations


class Overrides(TypedDict, total=False):
    """Settings that override the preset's. None means not given."""

    device: StrPath | Sequence[StrPath] | None
    latency: float | str | Sequence[float | str] | None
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
    init: StrPath | None
    teacher: StrPath | None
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
    """
    given = _given_settings({**overrides, "preset": preset})
    request = Request.of(given)
    folder = Path(out)
    check_writable(folder / DESCRIPTION)
    if (folder / DESCRIPTION).exists():
        request.refuse_unless_same(Run.read(folder))
    reading = Reading(given.get("layout"), given.get("label_column"))
    catalogue = read_catalogue(Path(data), "train", reading)

    with join_group() as processes, ExitStack() as copies:
        on_progress = processes.listener(on_progress)
        begun = copies.enter_context(leaders_run(folder, processes, is_whole=False))
        side = typical_side(catalogue)
        donors = None
        if begun:
            refuse_offline_run(begun, side)
            resolution = begun.image_side
        elif donors := DonorRequest.of(request.given, side, on_progress):
            resolution = donors.image_side
        else:
            space, resolution = request.space_and_resolution(side)
        choices = Choices.read(folder) if begun and processes.leads else None
        choices = processes.from_leader(choices)
        resumed = Begun(choices, begun.data_fingerprint) if begun and choices else None
        donor = donors.first_source if donors else None
        intake = Intake(
            Path(data), catalogue, resolution, given, donor, resumed, processes, on_progress
        )
        classes = intake.classes
        _add_other_images(intake, classes, unlabelled, validation)
        with together(processes):
            earlier = _seen_before(request) if processes.leads and not begun else None
        parts, choices = intake.split(labels, request.settings.seed, earlier)
        _check_split(parts, classes, request, processes, on_progress)

        with sole_writer(folder) if processes.leads else nullcontext():
            forecast = None
            if begun and processes.leads:
                request.refuse_unless_same(begun, parts, classes)
            elif processes.leads:
                rest = classes, parts, store, on_progress
                if donors:
                    run = donors.new_run(folder, request.given, request.overrides, *rest)
                else:
                    run = request.new_run(folder, space, resolution, *rest)
                run = _with_choices(run, request, choices, intake.reader)
                start.refuse_strangers(run, folder / CHOICES_FILE)
                run, forecast = _start_of(run).begin(run, parts, processes, on_progress)
                choices.write(folder)
                _write_new_run(run, intake, parts, earlier)
            run = cast(Run, copies.enter_context(leaders_run(folder, processes, is_whole=True)))
            state = State.read(run, processes.device)
            steps = _start_of(run).resumed_steps(state, run, parts, processes)
            if begun and processes.leads:
                forecast = start.resume(steps, state, on_progress)
            train_to_end(steps, state, forecast, on_progress)
            processes.wait()

    return _result(run, folder, state, parts, classes, intake.reader, processes)


def _given_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that have a value, with paths as strings."""
    return {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in settings.items()
        if value is not None
    }


def _add_other_images(
    intake: Intake, classes: list[str], unlabelled: StrPath | None, validation: StrPath | None
) -> None:
    if unlabelled is not None:
        intake.add_unlabelled(Path(unlabelled))
    if validation is not None:
        intake.hold_out(Path(validation), classes, "validation")


def _check_split(
    parts: Data,
    classes: list[str],
    request: Request,
    processes: ProcessGroup,
    on_progress: OnProgress,
) -> None:
    """Report how the images were split, and refuse what the processes cannot train together."""
    on_progress(Progress(str(parts)))
    if absent := len(classes) - len(set(parts.validation.labels)):
        on_progress(Progress(f"{absent} of the {len(classes)} classes have no validation image."))
    if len(set(processes.gather(parts.fingerprint))) > 1:
        raise InputError("The machines read different images. Give each the same ones.")
    if request.settings.batch < 2 * processes.size:
        raise InputError(
            f"{processes.size} processes need a --batch of {2 * processes.size} or more."
        )


def _with_choices(run: Run, request: Request, choices: Choices, reader: ImageReader) -> Run:
    """Refuse the options that a new run ignores, then add what was chosen from its images."""
    request.refuse_unused(run)
    settings = replace(run.settings, flip=choices.flip)
    white_level = reader.reading.white_level
    return replace(run, settings=settings, white_level=white_level, fit=choices.fit)


def _write_new_run(run: Run, intake: Intake, parts: Data, earlier: Seen | None) -> None:
    """Write the record of a new run's images, its description and its list of skipped files."""
    seen = intake.seen(parts) + (earlier or Seen.of_nothing())
    write_whole({run.seen: seen.serialised()})
    run.write()  # after the rest, so that a folder that has a description can be resumed
    if rows := [each._asdict() for each in intake.reader.skipped]:
        write_whole({run.skipped: to_csv(rows).encode(errors="backslashreplace")})


def _result(
    run: Run,
    folder: Path,
    state: State,
    parts: Data,
    classes: list[str],
    reader: ImageReader,
    processes: ProcessGroup,
) -> TrainResult:
    """Describe the finished run. The leading process also tests it on the validation images."""
    subnets = []
    if processes.leads and len(parts.validation):
        validating = TestSet(parts.validation, "validation")
        subnets = evaluations(Trained.read(run), run.landmarks, lambda side: validating)
    return TrainResult(
        run=folder,
        space=run.domain.space.name,
        resolution=run.landmarks["largest"].resolution,
        classes=classes,
        method=run.settings.method,
        started_from=run.started_from,
        teacher=run.settings.teacher,
        warmup_steps=run.settings.warmup_steps,
        steps=run.settings.steps,
        seconds=state.seconds,
        labelled=len(parts.labelled),
        unlabelled=len(parts.pool) - len(parts.labelled),
        skipped=[each.file for each in reader.skipped],
        subnets=subnets,
        fit=run.fit,
        flip=bool(run.settings.flip),
    )


def _seen_before(request: Request) -> Seen | None:
    """Return the images of the run that this one starts from, if it starts from one."""
    earlier = earlier_run(request.settings.init)
    return Trained.of(earlier, blank_supernet(earlier)).seen if earlier else None


def _start_of(run: Run) -> ModuleType:
    """Return the module whose `begin` and `resumed_steps` start or resume this kind of run."""
    return donor_start if run.plan else start
