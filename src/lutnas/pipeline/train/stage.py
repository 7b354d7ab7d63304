"""The training stage: from images to a finished run, new or resumed."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lutnas._util.csv_rows import to_csv
from lutnas._util.deadline import Deadline
from lutnas._util.files import check_writable, sole_writer, write_whole
from lutnas.errors import InputError
from lutnas.images.catalogue import Catalogue, Reading
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import TestSet
from lutnas.images.seen import Seen
from lutnas.images.split import Data
from lutnas.nas.runs.donor_plan import Fits
from lutnas.nas.runs.donors import DonorTrainer
from lutnas.nas.runs.metrics import Forecast
from lutnas.nas.runs.own_supernet import SupernetTrainer
from lutnas.nas.runs.run import DESCRIPTION, DonorRun, Run, SupernetRun, earlier_run
from lutnas.nas.runs.trained import CachedData, Trained, seen_by_run
from lutnas.nas.runs.trainer import Trainer
from lutnas.nas.training import checkpoints
from lutnas.nas.training.processes import ProcessGroup, join_group, together
from lutnas.options import StrPath
from lutnas.pipeline.train.choices import CHOICES_FILE, Begun, Choices
from lutnas.pipeline.train.donors import DonorRequest, latency_budgets, refuse_offline_run
from lutnas.pipeline.train.intake import Intake
from lutnas.pipeline.train.own_supernet import SupernetRequest
from lutnas.pipeline.train.plan import plan
from lutnas.pipeline.train.planning import Planning
from lutnas.pipeline.train.request import Request, typical_side
from lutnas.progress import OnProgress, Progress
from lutnas.results import Attempt, TrainResult
from lutnas.spaces import Domain
from lutnas.winner.evaluate import evaluations

_LONG_S = 1800  # enough for a CPU to train the slowest donor


@dataclass(frozen=True)
class ImageSets:
    """Where a run's images are. With `labels`, only so many keep their label."""

    data: Path
    unlabelled: Path | None = None
    validation: Path | None = None
    labels: int | None = None


@dataclass(frozen=True)
class _Split:
    intake: Intake
    data: Data
    choices: Choices
    earlier: Seen | None  # the images of the run that a new one starts from


@dataclass(frozen=True)
class Aim:
    """What a new run from donors is for: tests of which networks fit, and the time to spend.

    One that carries on from a build has `most_steps`, and keeps what that build `tried`. With no
    teacher to find strangers, it also keeps the images that it `left_out`.
    """

    budgets: Callable[[Domain], list[Fits]]
    deadline: Deadline | None = None
    most_steps: int | None = None
    tried: Sequence[Attempt] = ()
    left_out: tuple[int, ...] = ()


def train_run(
    request: Request,
    sets: ImageSets,
    folder: Path,
    store: StrPath | None,
    on_progress: OnProgress,
    aim: Aim | None = None,
) -> TrainResult:
    """Train the run in `folder` to its end, after beginning it if it is new.

    With no `aim`, it is for the request's own devices and latencies.
    """
    check_writable(folder / DESCRIPTION)
    if (folder / DESCRIPTION).exists():
        request.refuse_unless_same(Run.read(folder))
    reading = Reading(request.given.get("layout"), request.given.get("label_column"))
    catalogue = read_catalogue(sets.data, "train", reading, request.known_classes)
    side = typical_side(catalogue)

    with join_group() as processes, ExitStack() as copies:
        on_progress = processes.listener(on_progress)
        aim = aim or Aim(partial(latency_budgets, request, store=store, on_progress=on_progress))
        job: Run | DonorRequest | SupernetRequest | None
        job = copies.enter_context(_leaders_run(folder, processes, is_whole=False))
        if job:
            refuse_offline_run(job, side)
        else:
            job = _new_job(request, side, aim.deadline, on_progress)
        split = _read_and_split(request, job, sets, catalogue, processes, on_progress)
        classes = split.intake.classes

        with sole_writer(folder) if processes.leads else nullcontext():
            forecast = None
            if processes.leads and isinstance(job, Run):
                request.refuse_unless_same(job, split.data, classes)
            elif processes.leads and not isinstance(job, Run):
                run, split = _planned(job, folder, split, aim, store, processes, on_progress)
                forecast = _begin(run, split, processes, on_progress)
            begun = copies.enter_context(_leaders_run(folder, processes, is_whole=True))
            assert begun
            left_out = processes.from_leader(split.choices.left_out)
            trainer = _trainer(begun, split.data.without(left_out), processes)
            seconds = trainer.train_to_end(forecast, aim.deadline, on_progress)
            processes.wait()
    return _result(begun, folder, split, seconds, processes)


def _new_job(
    request: Request, side: float, deadline: Deadline | None, on_progress: OnProgress
) -> DonorRequest | SupernetRequest:
    with deadline.paused() if deadline else nullcontext():  # it may download
        donors = DonorRequest.of(request, side, on_progress)
    if not donors:
        return SupernetRequest.of(request, side)
    is_hurried = deadline and deadline.seconds < _LONG_S and not torch.cuda.is_available()
    return donors.without_slow_donors() if is_hurried else donors


def _read_and_split(
    request: Request,
    job: Run | DonorRequest | SupernetRequest,
    sets: ImageSets,
    catalogue: Catalogue,
    processes: ProcessGroup,
    on_progress: OnProgress,
) -> _Split:
    """Read the images, and split them. A begun run gets the split that it had."""
    begun = None
    donor = None
    earlier = None
    held: list[int] = []
    if isinstance(job, Run):
        choices = processes.from_leader(Choices.read(job.folder) if processes.leads else Choices())
        begun = Begun(choices, job.data_fingerprint)
    else:
        donor = job.frozen_donor
        with together(processes):
            start = earlier_run(request.settings.init) if processes.leads else None
            earlier = seen_by_run(start) if start else None
            held = CachedData.read(start.samples).held_out.digests.tolist() if start else []
    intake = Intake(
        sets.data, catalogue, job.image_side, request.given, donor, begun, processes, on_progress
    )
    if sets.unlabelled:
        intake.add_unlabelled(sets.unlabelled)
    if sets.validation:
        intake.hold_out(sets.validation, intake.classes, "validation")
    data, choices = intake.split(sets.labels, request.settings.seed, earlier, held)

    on_progress(Progress(str(data)))
    classes = len(intake.classes)
    absent = classes - len(set(data.validation.labels))
    if absent and len(data.labelled):
        on_progress(Progress(f"{absent} of the {classes} classes have no validation image."))
    if len(set(processes.gather(data.fingerprint))) > 1:
        raise InputError("The machines read different images. Give each the same ones.")
    if request.settings.batch < 2 * processes.size:
        raise InputError(
            f"{processes.size} processes need a --batch of {2 * processes.size} or more."
        )
    return _Split(intake, data, choices, earlier)


def _planned(
    job: DonorRequest | SupernetRequest,
    folder: Path,
    split: _Split,
    aim: Aim,
    store: StrPath | None,
    processes: ProcessGroup,
    on_progress: OnProgress,
) -> tuple[Run, _Split]:
    """Return the new run with everything decided, and the split with the images to leave out."""
    classes = split.intake.classes
    run: Run
    if isinstance(job, DonorRequest):
        job = replace(job, budgets=aim.budgets(job.domain(len(classes))))
        run = job.new_run(folder, classes, split.data)
    else:
        run = job.new_run(folder, classes, split.data, store, on_progress)
    job.request.refuse_unused(run)
    _refuse_overwriting(run)
    settings = replace(run.settings, flip=split.choices.flip)
    white_level = split.intake.reader.reading.white_level
    run = replace(run, settings=settings, white_level=white_level, fit=split.choices.fit)
    if isinstance(job, DonorRequest) and isinstance(run, DonorRun):
        planning = Planning(job, run, split.data, aim.deadline, processes.alone(), on_progress)
        planning.tried += aim.tried
        run, left_out = plan(planning, split.intake.examples(split.data), aim.most_steps)
        if not run.settings.teacher:
            left_out = left_out or aim.left_out
        split = replace(split, choices=replace(split.choices, left_out=left_out))
    return run, split


def _begin(run: Run, split: _Split, processes: ProcessGroup, on_progress: OnProgress) -> Forecast:
    """Write a new run's folder."""
    reader = split.intake.reader
    data = split.data.without(split.choices.left_out)
    forecast = _trainer(run, data, processes).begin(on_progress)
    split.choices.write(run.folder)
    seen = split.intake.seen(split.data) + (split.earlier or Seen.of_nothing())
    write_whole({run.seen: seen.serialised()})
    run.write()  # after the rest, so that a folder that has a description can be resumed
    if reader.skipped:
        rows = [each._asdict() for each in reader.skipped]
        write_whole({run.skipped: to_csv(rows).encode(errors="backslashreplace")})
    return forecast


def _trainer(run: Run, data: Data, processes: ProcessGroup) -> Trainer[Any]:
    if isinstance(run, DonorRun):
        return DonorTrainer(run, data, processes)
    assert isinstance(run, SupernetRun)
    return SupernetTrainer(run, data, processes)


def _refuse_overwriting(run: Run) -> None:
    """Raise InputError if a new run would overwrite a file that is not ours.

    Other tools use these names too. Ours can be here only from a start that was cut short.
    """
    choices = run.folder / CHOICES_FILE
    for path in (run.checkpoint, run.samples, run.seen, run.metrics, run.skipped, choices):
        if path.exists():
            try:
                with checkpoints.opened(path) as (_, facts):
                    is_ours = facts.get("step", 0) == 0
            except InputError:
                is_ours = False
            if not is_ours:
                raise InputError(f"{path} would be overwritten. Choose another --out.")


def _result(
    run: Run, folder: Path, split: _Split, seconds: float, processes: ProcessGroup
) -> TrainResult:
    """Describe the finished run. The leading process also tests it on the validation images."""
    data = split.data
    subnets = []
    if processes.leads and len(data.validation):
        validating = TestSet(data.validation, "validation")
        subnets = evaluations(Trained.read(run), run.landmarks, lambda side: (validating, None))
    return TrainResult(
        run=folder,
        space=run.domain.space.name,
        resolution=run.landmarks["largest"].resolution,
        classes=run.classes,
        recipe=run.recipe,
        method=run.settings.method,
        started_from=run.started_from,
        teacher=run.settings.teacher,
        warmup_steps=run.settings.warmup_steps,
        steps=run.settings.steps,
        seconds=seconds,
        labelled=len(data.labelled),
        unlabelled=len(data.pool) - len(data.labelled),
        skipped=[each.file for each in split.intake.reader.skipped],
        subnets=subnets,
        fit=run.fit,
        flip=bool(run.settings.flip),
        tried=run.tried,
        reasons=run.reasons,
    )


@contextmanager
def _leaders_run(folder: Path, processes: ProcessGroup, is_whole: bool) -> Iterator[Run | None]:
    """Yield the leader's run, or None if it has not begun.

    A process on another machine gets a copy. With `is_whole`, that includes
    the run's checkpoint and images.
    """
    run = Run.read(folder) if processes.leads and (folder / DESCRIPTION).exists() else None
    is_near = os.environ.get("LOCAL_WORLD_SIZE") == str(processes.size)
    files = {}
    if run and processes.size > 1 and not is_near:
        paths = [folder / DESCRIPTION]
        if is_whole:
            paths += [run.checkpoint, run.samples]
        files = {path.name: path.read_bytes() for path in paths}
    has_begun, files = processes.from_leader((bool(run), files))
    if processes.leads or not has_begun:
        yield run
    elif not files:
        yield Run.read(folder)
    else:
        with tempfile.TemporaryDirectory(prefix="lutnas-") as copy:
            for name, content in files.items():
                Path(copy, Path(name).name).write_bytes(content)
            yield Run.read(Path(copy))
