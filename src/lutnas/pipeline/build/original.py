"""The user's own models: checking them against the photos, and comparing the winner with them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from lutnas.budgets.target import Target
from lutnas.errors import InputError
from lutnas.images.collection import Images, load
from lutnas.images.layouts import read_catalogue
from lutnas.nas.own_options import CHECKED_IMAGES, open_model, refuse_misreading, with_names
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.pretrained.own_model import OwnModel
from lutnas.pipeline.build.request import BuildRequest
from lutnas.pipeline.search.delivery import Delivery
from lutnas.pipeline.search.from_run import RunSource
from lutnas.profiler.bench import ModelError, Request, Subject, open_bench
from lutnas.profiler.engine import Tools
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.results import Original
from lutnas.winner.export import file_logits, setup_to_run
from lutnas.winner.own_file import own_logits

_ROUNDS = 9


def kept_original(request: BuildRequest, on_progress: OnProgress) -> Path:
    """Return a copy of the model of --from, with its names and normalisation."""
    assert request.original is not None
    model = open_model(request.original, request.model_options)
    model = checked(model, request, on_progress, is_teacher=True)
    return model.copied_to(request.runs / f"from-{model.digest[:8]}")


def checked(
    model: OwnModel, request: BuildRequest, on_progress: OnProgress, is_teacher: bool = False
) -> OwnModel:
    """Return the model with its classes named, unless the photos show that it is misread."""
    on_progress(Progress("Reading your model", 0))
    catalogue = read_catalogue(request.photos, "train", request.reading, model.notes.labels or ())
    is_named = bool(model.notes.labels)
    model = with_names(model, catalogue.classes)
    classes = model.notes.labels or []
    if not is_named:
        names = ", ".join(classes[:12])
        on_progress(Progress(f"Its classes are taken to be {names}, in that order."))
    items = [item for item in catalogue.items if item.label in classes]
    strays = [name for name in catalogue.classes if name not in classes]
    if strays and not is_teacher:
        lacks = f"{model.path.name} has no class {strays[0]!r}"
        if 2 * len(strays) > len(catalogue.classes):
            raise InputError(f"{lacks}. Give its classes as yours are spelt, with --class-names.")
        on_progress(Progress(f"{lacks}, and so gets every photo of it wrong."))
    is_refused_later = is_teacher and bool(strays)  # by training, when it reads the photos
    if items and not is_refused_later:
        rows = np.random.default_rng(0).permutation(len(items))[:CHECKED_IMAGES]
        chosen = [items[row] for row in rows]
        sample = load(chosen, classes, max(model.sides), request.reading, ignore)
        refuse_misreading(model, sample.images)
    elif not (model.notes.mean or model.takes_raw_pixels):
        remark = "With no labels to check by, its normalisation is taken as ImageNet's."
        on_progress(Progress(remark))
    return model


def compared(
    model: OwnModel, delivery: Delivery, source: RunSource, on_progress: OnProgress
) -> Original:
    """Return how the winner's main file compares with the model, on images that neither learned."""
    trained = source.trained
    has_test = source.request.data is not None
    winner = delivery.winner
    format, file = next(iter(winner.files.items()))
    target = delivery.targets[0] if delivery.targets else None
    images = trained.validation + trained.cached.held_out
    if has_test:
        images = source.test_images(max(model.sides))
    setup = setup_to_run(format, target.setup if target else None, Tools())
    agreement = accuracy = None
    if setup and len(images):
        theirs = _guesses(model, images, trained.run.classes, on_progress)
        card = file.scorecard
        if has_test and card and np.array_equal(card.labels, images.labels):
            ours = card.guesses
        else:
            with file.on_disk() as path:
                ours = file_logits(path, file.input, setup, images, on_progress).argmax(1)
        accuracy = 100 * float(np.mean(theirs == images.labels)) if has_test else None
        agreement = 100 * float(np.mean(theirs == ours))
    latency_ms = speedup = None
    if target and (times := _side_by_side(model, delivery, target)):
        latency_ms, winner_ms = times
        speedup = latency_ms / winner_ms
    return Original(
        file=model.path.name,
        agreement=agreement,
        images=len(images),
        accuracy=accuracy,
        latency_ms=latency_ms,
        speedup=speedup,
    )


def _guesses(
    model: OwnModel, images: Images, classes: Sequence[str], on_progress: OnProgress
) -> NDArray[np.intp]:
    """Return the model's guesses as places in `classes`, or -1 for a class that is not there."""
    places = [classes.index(name) if name in classes else -1 for name in model.notes.labels or ()]
    outputs = own_logits(model, images, on_progress).argmax(1)
    return np.array([places[output] for output in outputs])


def _side_by_side(
    model: OwnModel, delivery: Delivery, target: Target
) -> tuple[float, float] | None:
    """Time the model and the winner in turns. In another runtime, our copy of the model runs."""
    if not target.setup:
        return None
    winner = delivery.winner.network.arch
    subjects = [Subject("original", "file", model.file), target.subject(winner)]
    with suppress(InputError, ModelError):  # it does not lower, or the device lacks an operator
        if model.file.runtime.name != target.format.runtime:
            folded = read_donor(str(model.path)).folded
            assert folded
            subjects[0] = Subject("original", "network", folded.graph)
        with open_bench(target.setup, target.on_progress) as bench:
            for subject in subjects:
                bench.load(subject)
            requests = [Request(subject.key, warmup=2, calls=3) for subject in subjects]
            rounds = [bench.time(requests) for _ in range(_ROUNDS)]
        theirs = median(median(calls.ms) for calls, _ in rounds)
        ours = median(median(calls.ms) for _, calls in rounds)
        return theirs, ours
    return None
