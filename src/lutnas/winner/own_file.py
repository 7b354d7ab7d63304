"""A classifier of the user's own in place of a winner: testing it, and labelling images with it."""

from pathlib import Path

import numpy as np

from lutnas.errors import InputError
from lutnas.images.catalogue import FULL_WHITE, Reading
from lutnas.images.collection import Images
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.nas.own_options import (
    CHECKED_IMAGES,
    open_model,
    refuse_misreading,
    with_names,
)
from lutnas.nas.pretrained.own_model import OwnModel
from lutnas.options import ModelOptions
from lutnas.progress import OnProgress, counter
from lutnas.results import Evaluation
from lutnas.runtimes.model import Array
from lutnas.winner.evidence import read_test_set
from lutnas.winner.export import Scorecard

READING = Reading(white_level=FULL_WHITE)
_BATCH = 16


def evaluate_own(
    path: Path, data: Path, options: ModelOptions, on_progress: OnProgress
) -> Evaluation:
    """Test the file. Whatever no option settles is first checked against the images."""
    model = open_model(path, options)
    folders = read_catalogue(data, "test", READING, model.notes.labels or ()).classes
    model = with_names(model, folders)
    classes = model.notes.labels or []
    reader = ImageReader(max(model.sides), on_progress, READING)
    images, kind = read_test_set(data, reader, classes, seen=None)
    try:
        refuse_misreading(model, images.shuffled()[:CHECKED_IMAGES])
    except InputError:
        if not (options.get("mean") or options.get("std")):
            raise
    card = Scorecard(own_logits(model, images, on_progress), images.labels, images.group_count)
    fields = card.fields(classes)
    fields["mistakes"] = card.mistakes(reader.names(images, classes), classes)
    return Evaluation(arch="", name=None, file=path.name, on=kind, macs=None, params=None, **fields)


def own_logits(model: OwnModel, images: Images, on_progress: OnProgress) -> Array:
    batches = images.batches(_BATCH)
    advance = counter(on_progress, f"Running {model.path.name}", len(batches))
    parts = []
    for batch in batches:
        parts.append(model.logits(batch.pixels()))
        advance()
    return np.concatenate(parts)
