"""Training a supernet: a new run, or the rest of an interrupted one."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, TypedDict, Unpack

import numpy as np
import torch

from lutnas.api.datasets import Reading
from lutnas.api.evaluating import evaluations, named_architecture
from lutnas.api.narrowing import budget_limits
from lutnas.api.results import TrainResult
from lutnas.api.selection import StrPath
from lutnas.errors import InputError
from lutnas.files import check_writable, sole_writer, write_whole
from lutnas.images.catalogue import Catalogue
from lutnas.images.decoding import shorter_side
from lutnas.images.layouts import read_catalogue
from lutnas.images.splitting import Data, split
from lutnas.nas.additive import Domain
from lutnas.nas.matchnas import presets
from lutnas.nas.matchnas.forecast import Forecast
from lutnas.nas.matchnas.loop import train_to_end
from lutnas.nas.matchnas.narrowing import narrowed_family
from lutnas.nas.matchnas.run import DESCRIPTION, Run
from lutnas.nas.matchnas.settings import Settings
from lutnas.nas.matchnas.starting import earlier_run, initial_supernet
from lutnas.nas.matchnas.state import State
from lutnas.nas.matchnas.steps import WARMUP_BATCH, Steps
from lutnas.nas.matchnas.teacher import Teacher
from lutnas.nas.matchnas.trained import Trained, keep_samples
from lutnas.nas.pretrained.hub import is_obtainable
from lutnas.nas.team import Team, join_team
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.spaces import load_space
from lutnas.spaces.chain import ChainSpace
from lutnas.spaces.space import check_resolution
from lutnas.tidy import to_csv
from lutnas.units import check_choice, check_range, duration


class Overrides(TypedDict, total=False):
    """Of the preset's settings. None means not given."""

    method: str | None
    steps: int | None
    warmup_steps: int | None
    batch: int | None
    mu: int | None
    subnets: int | None
    threshold: float | None
    learning_rate: float | None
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
    space: StrPath | None = None,
    resolution: int | None = None,
    arch: str | None = None,
    narrow: Sequence[str] = (),
    narrow_count: int = 200,
    store: StrPath | None = None,
    on_progress: OnProgress = ignore,
    **overrides: Unpack[Overrides],
) -> TrainResult:
    """Train a supernet into the folder `out`. The same call resumes an interrupted run."""
    given: dict[str, Any] = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in overrides.items()
        if value is not None
    }
    asked, folder = Settings(**given), Path(out)  # refuses bad settings before any image is read
    narrow = [narrow] if isinstance(narrow, str) else list(narrow)
    check_range("narrow count", narrow_count, 1, 10_000)
    if asked.method == "fixmatch" and narrow:
        raise InputError("fixmatch trains the one network of --arch. Leave out --narrow.")
    if arch and asked.method != "fixmatch":
        raise InputError("--arch is the network for --method fixmatch. Add that, or leave it out.")
    preset = preset or ("paper" if torch.cuda.is_available() else "laptop")
    check_choice("preset", preset, list(presets.SPACES))
    check_writable(folder / DESCRIPTION)
    earlier = earlier_run(asked.init)
    if space is None and earlier:
        chosen_space = earlier.domain.space
    else:
        chosen_space = load_space(presets.SPACES[preset] if space is None else space)
    if isinstance(chosen_space, ChainSpace):
        raise InputError(
            f"{chosen_space.name} is trained by `lutnas customize`. Use an mbv3 space."
        )
    catalogue = read_catalogue(Path(data), "train")
    if resolution is None:
        side = _typical_side(catalogue)
        resolution = (
            earlier.domain.resolution if earlier else presets.default_resolution(preset, side)
        )
    check_resolution(resolution)

    with join_team() as team:
        on_progress = on_progress if team.leads else ignore
        reading = Reading(resolution, on_progress)
        images, classes = reading.for_training(Path(data), catalogue)
        if unlabelled is not None:
            others = reading.unlabelled(Path(unlabelled))
            images += others[~np.isin(others.digests, images.digests)]
        held_out = None if validation is None else reading.for_testing(Path(validation), classes)
        parts = split(images, labels, held_out, np.random.default_rng(asked.seed))

        if earlier and earlier.classes == classes and not asked.teacher:
            given = {"warmup_steps": 0} | given
        if presets.wants_teacher(preset, given, parts):
            given["teacher"] = _default_teacher(folder, on_progress)
        if given.get("teacher") == "none":
            given["teacher"] = None
        settings = presets.settings_for(preset, given, len(parts.labelled), len(parts.pool))
        domain = Domain(chosen_space, resolution, len(classes))
        run = Run(folder, domain, classes, settings, parts.fingerprint, narrow, [], None)
        if asked.method == "fixmatch":
            run = replace(run, family=[named_architecture(arch or "largest", run)])
        if run.settings.batch < 2 * team.size:
            raise InputError(f"{team.size} processes need a --batch of {2 * team.size} or more.")

        with sole_writer(folder) if team.leads else nullcontext():
            forecast = None
            if team.leads and (folder / DESCRIPTION).exists():
                forecast = _resume(run, parts, team, on_progress)
            elif team.leads:
                if narrow:
                    budgets = budget_limits(narrow, domain, store, on_progress)
                    rng = Random(asked.seed)
                    family = narrowed_family(domain, budgets, narrow_count, rng, on_progress)
                    run = replace(run, family=family)
                forecast = _begin(run, parts, team, on_progress)
                if reading.skipped:
                    rows = [each._asdict() for each in reading.skipped]
                    text = to_csv(rows).encode(errors="backslashreplace")
                    write_whole({folder / "skipped.csv": text})
            team.wait()
            state = train_to_end(run := Run.read(folder), parts, team, forecast, on_progress)
            team.wait()

    trained = Trained.read(run)
    can_validate = team.leads and len(parts.validation) > 0
    return TrainResult(
        run=folder,
        space=chosen_space.name,
        resolution=resolution,
        classes=classes,
        method=run.settings.method,
        started_from=run.started_from,
        teacher=run.settings.teacher,
        warmup_steps=run.settings.warmup_steps,
        steps=run.settings.steps,
        seconds=state.seconds,
        labelled=len(parts.labelled),
        unlabelled=len(parts.pool) - len(parts.labelled),
        skipped=[each.file for each in reading.skipped],
        subnets=evaluations(trained, run.landmarks, parts.validation) if can_validate else [],
    )


def _typical_side(catalogue: Catalogue) -> float:
    sample = catalogue.items[:: max(1, len(catalogue.items) // 20)]
    return median([*filter(None, map(shorter_side, sample))] or [0])


def _default_teacher(folder: Path, on_progress: OnProgress) -> str | None:
    if (folder / DESCRIPTION).exists():  # it goes on as it began, whatever the connection is now
        return Run.read(folder).settings.teacher
    if is_obtainable(presets.DEFAULT_TEACHER):
        return presets.DEFAULT_TEACHER
    on_progress(Progress(f"Cannot download {presets.DEFAULT_TEACHER}, so there is no teacher."))
    return None


def _begin(run: Run, data: Data, team: Team, on_progress: OnProgress) -> Forecast:
    """run.json is written last, so a folder that has one can always be resumed."""
    settings = run.settings
    supernet, source = initial_supernet(
        run.domain, run.classes, settings.init, settings.seed, on_progress
    )
    run, state = (
        replace(run, started_from=source),
        State(supernet.load(supernet.weights, team.device)),
    )
    teacher, teaching_s = None, 0.0
    if settings.teacher and settings.warmup_steps:
        count = min(
            len(data.pool),
            max(settings.warmup_steps * WARMUP_BATCH // presets.LESSON_REPEATS, WARMUP_BATCH),
        )
        teacher = Teacher(settings.teacher, data, count, team.device)
        teaching_s, state.lessons = teacher.expected_seconds(), torch.zeros(count, len(run.classes))
    forecast = Forecast(Steps(supernet, run, data, team, state.lessons), done=0)
    on_progress(
        Progress(
            f"Training {run.domain.space.name} at {run.domain.resolution} px from "
            f"{source or 'random weights'}{f', taught by {settings.teacher}' if teacher else ''}, "
            f"on {len(data.labelled):,} labelled images of "
            f"{len(data.pool):,}. Expected time on {team.device.type}: "
            f"{duration(teaching_s + forecast.seconds_left(0))}."
        )
    )
    if teacher:
        state.lessons = teacher.lessons(len(run.classes), on_progress)
    keep_samples(run, data)
    state.write(run)
    run.write()
    return forecast


def _resume(wanted: Run, data: Data, team: Team, on_progress: OnProgress) -> Forecast:
    def request(run: Run) -> dict[str, object]:
        return {
            **asdict(run.settings),
            "space": run.domain.space,
            "resolution": run.domain.resolution,
            "images or labels": (run.data_fingerprint, run.classes),
            "subnets to train": run.narrowed_to or run.family,
        }

    run = Run.read(wanted.folder)
    if differences := [key for key, value in request(wanted).items() if request(run)[key] != value]:
        raise InputError(
            f"{run.folder} holds a run that differs in {', '.join(differences)}. Choose another "
            f"--out; to start from that run's weights, add --init {run.folder}."
        )
    state = State.read(run, team.device)
    forecast = Forecast(Steps(state.supernet, run, data, team, state.lessons), state.step)
    total, left = run.settings.total_steps, duration(forecast.seconds_left(state.step))
    on_progress(
        Progress(f"{run.folder} has made {state.step} of {total} steps. Time left: {left}.")
    )
    return forecast
