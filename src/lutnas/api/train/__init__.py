"""Training a supernet: a new run, or the rest of an interrupted one."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypedDict, Unpack, cast

import numpy as np

from lutnas._util.csv_rows import to_csv
from lutnas._util.files import check_writable, sole_writer, write_whole
from lutnas.api.evaluate import evaluations
from lutnas.api.options import StrPath
from lutnas.api.results import TrainResult
from lutnas.api.train.copies import leaders_run
from lutnas.api.train.donors import DonorRequest
from lutnas.api.train.request import Request, typical_side
from lutnas.errors import InputError
from lutnas.images.catalogue import Reading
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.images.split import split
from lutnas.nas.donors import start as donor_start
from lutnas.nas.matchnas import start
from lutnas.nas.matchnas.loop import train_to_end
from lutnas.nas.matchnas.run import DESCRIPTION, Run
from lutnas.nas.matchnas.state import State
from lutnas.nas.matchnas.trained import Trained
from lutnas.nas.training.processes import join_group
from lutnas.progress import OnProgress, Progress, ignore


class Overrides(TypedDict, total=False):
    """Of the preset. None means not given."""

    device: StrPath | Sequence[StrPath] | None
    latency: float | str | Sequence[float | str] | None
    layout: Literal["classes", "sheet"] | None
    label_column: str | None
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
    given: dict[str, Any] = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in {**overrides, "preset": preset}.items()
        if value is not None
    }
    request, folder = Request.of(given), Path(out)
    check_writable(folder / DESCRIPTION)
    if (folder / DESCRIPTION).exists():
        request.refuse_unless_same(Run.read(folder))
    reading = Reading(given.get("layout"), given.get("label_column"))
    catalogue = read_catalogue(Path(data), "train", reading)

    with join_group() as processes, ExitStack() as copies:
        on_progress = processes.listener(on_progress)
        begun = copies.enter_context(leaders_run(folder, processes, is_whole=False))
        side, donors = typical_side(catalogue), None
        if begun:
            resolution = begun.image_side
        elif donors := DonorRequest.of(request.given, side, on_progress):
            resolution = donors.image_side
        else:
            space, resolution = request.space_and_resolution(side)
        reader = ImageReader(resolution, on_progress, reading)
        images, classes = reader.for_training(Path(data), catalogue)
        if unlabelled is not None:
            others = reader.unlabelled(Path(unlabelled))
            images += others[~np.isin(others.digests, images.digests)]
        held_out = (
            None
            if validation is None
            else reader.for_testing(Path(validation), classes, "validation")
        )
        pictures, seed = (
            reader.pictures(images + held_out if held_out else images),
            request.settings.seed,
        )
        parts = split(images, labels, held_out, np.random.default_rng(seed), pictures)
        if begun and parts.fingerprint != begun.data_fingerprint:  # it may have ignored copies
            parts = split(images, labels, held_out, np.random.default_rng(seed))
        on_progress(Progress(str(parts)))
        if absent := len(classes) - len(set(parts.validation.labels)):
            on_progress(
                Progress(f"{absent} of the {len(classes)} classes have no validation image.")
            )
        if len(set(processes.gather(parts.fingerprint))) > 1:
            raise InputError("The machines read different images. Give each the same ones.")
        if request.settings.batch < 2 * processes.size:
            raise InputError(
                f"{processes.size} processes need a --batch of {2 * processes.size} or more."
            )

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
                run = replace(run, white_level=reader.reading.white_level)
                forecast = _start_of(run).begin(run, parts, processes, on_progress)
                if rows := [each._asdict() for each in reader.skipped]:
                    write_whole({run.skipped: to_csv(rows).encode(errors="backslashreplace")})
            run = cast(Run, copies.enter_context(leaders_run(folder, processes, is_whole=True)))
            state = State.read(run, processes.device)
            steps = _start_of(run).resumed_steps(state, run, parts, processes)
            if begun and processes.leads:
                forecast = start.resume(steps, state, on_progress)
            train_to_end(steps, state, forecast, on_progress)
            processes.wait()

    can_validate = processes.leads and len(parts.validation) > 0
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
        subnets=evaluations(Trained.read(run), run.landmarks, lambda side: parts.validation)
        if can_validate
        else [],
    )


def _start_of(run: Run) -> ModuleType:
    """Each has `begin` and `resumed_steps`."""
    return donor_start if run.plan else start
