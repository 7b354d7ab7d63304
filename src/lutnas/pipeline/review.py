"""A review of the user's photos: doubtful labels, what to label next, and a winner's mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import check_outputs, write_outputs
from lutnas._util.units import check_range, duration
from lutnas.errors import InputError
from lutnas.images.catalogue import Reading
from lutnas.images.collection import UNLABELLED, Images
from lutnas.images.layouts import read_catalogue
from lutnas.nas.frozen.labelling import (
    class_chances,
    doubted_labels,
    side_by_side,
    worth_labelling,
)
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.pretrained.hub import announce_downloads
from lutnas.nas.pretrained.stock import STOCK, TEACHER
from lutnas.nas.training.processes import ALONE, best_device
from lutnas.pipeline.train.donors import THUMBNAIL
from lutnas.pipeline.train.intake import Intake
from lutnas.pipeline.train.request import typical_side
from lutnas.progress import OnProgress, Progress
from lutnas.report.review import Shown, review_page
from lutnas.results import Review, ReviewedPhoto
from lutnas.winner.evaluate import tested_files
from lutnas.winner.folder import WinnerFolder
from lutnas.winner.mistakes import COLUMNS, photo_row

# A transformer and a convolutional network are wrong about different images.
_USUAL_BACKBONES = (TEACHER, STOCK["mobilenetv3_large"].source)
_LARGEST_SIDE = 224  # px, as in training, so that the two share cached features
_MOST_UNLABELLED = 3000
_MOST_TO_LABEL = 1000


@dataclass(frozen=True, kw_only=True)
class ReviewRequest:
    """See `lutnas.review`."""

    photos: Path
    unlabelled: Path | None
    winner: Path | None
    test: Path | None
    count: int
    teacher: str | None
    reading: Reading
    out: Path
    csv: Path | None


def review_photos(request: ReviewRequest, on_progress: OnProgress) -> Review:
    check_range("count", request.count, 1, _MOST_TO_LABEL)
    check_outputs(request.out, request.csv)
    mistakes = _mistakes(request, on_progress)  # first, since it is quick and may be refused
    suspects, to_label = _suspects_and_to_label(request, on_progress)
    outputs = {request.out: review_page(suspects, to_label, mistakes)}
    result = Review(
        suspects=suspects.photos,
        to_label=to_label.photos,
        mistakes=mistakes.photos if mistakes else None,
        path=request.out,
    )
    if request.csv:
        outputs[request.csv] = _as_csv(result).encode(errors="backslashreplace")
    write_outputs(outputs, on_progress)
    return result


def _mistakes(request: ReviewRequest, on_progress: OnProgress) -> Shown | None:
    """Return the mistakes of the winner's main file, among the images that it has not seen."""
    if not request.winner:
        if request.test:
            raise InputError("--test is for a winner's mistakes. Give the winner as --winner.")
        return None
    folder = WinnerFolder.read(request.winner)
    path = request.test or request.photos
    tested = next(tested_files(folder, path, on_progress))
    rows = [row for row, _ in tested.card.surest_mistakes()]
    images = tested.test.images[np.array(rows, np.int64)]
    return Shown(tested.card.mistakes(tested.names, folder.classes), images, [path])


def _suspects_and_to_label(request: ReviewRequest, on_progress: OnProgress) -> tuple[Shown, Shown]:
    catalogue = read_catalogue(request.photos, "train", request.reading)
    side = max(min(round(typical_side(catalogue)), _LARGEST_SIDE), THUMBNAIL)
    backbones = _backbones(request.teacher, on_progress)
    given = {"layout": request.reading.layout, "label_column": request.reading.label_column}
    intake = Intake(request.photos, catalogue, side, given, None, None, ALONE, on_progress)
    if request.unlabelled:
        intake.add_unlabelled(request.unlabelled)
    images = intake.grouped()
    classes = intake.classes
    labelled = images[images.labels != UNLABELLED]
    others = _candidates(images, labelled, on_progress)
    features = _features(backbones, labelled + others, on_progress)
    known, unknown = features.tensor_split([len(labelled)])
    roots = [request.photos, *filter(None, [request.unlabelled])]

    doubts = doubted_labels(known, labelled, len(classes))
    names = intake.reader.names(labelled, classes)
    suspects = [
        ReviewedPhoto(
            file=names[each.row],
            label=classes[labelled.labels[each.row]],
            guess=classes[each.guess],
            probability=round(each.probability, 6),
        )
        for each in doubts
    ]
    doubted = labelled[np.array([each.row for each in doubts], np.int64)]
    if not len(others):
        return Shown(suspects, doubted, roots), Shown([], others, roots)

    chances = class_chances(known, torch.as_tensor(labelled.labels), len(classes), unknown)
    rows = worth_labelling(unknown, chances, request.count)
    names = intake.reader.names(others, classes)
    to_label = [
        ReviewedPhoto(
            file=names[row],
            label=None,
            guess=classes[int(chances[row].argmax())],
            probability=round(float(chances[row].max()), 6),
        )
        for row in rows
    ]
    return Shown(suspects, doubted, roots), Shown(to_label, others[rows], roots)


def _backbones(teacher: str | None, on_progress: OnProgress) -> list[Backbone]:
    sources = [teacher] if teacher else _USUAL_BACKBONES
    announce_downloads(sources, on_progress)
    return [Backbone(source, best_device()) for source in sources]


def _candidates(images: Images, labelled: Images, on_progress: OnProgress) -> Images:
    """Return one image of each group that has no label yet, or a fixed sample of those."""
    others = images[~np.isin(images.groups, labelled.groups)]
    others = others[np.unique(others.groups, return_index=True)[1]]
    if len(others) > _MOST_UNLABELLED:
        on_progress(Progress(f"{_MOST_UNLABELLED:,} of the unlabelled images are looked at."))
    return others[np.argsort(others.digests)[:_MOST_UNLABELLED]]


def _features(backbones: Sequence[Backbone], images: Images, on_progress: OnProgress) -> Tensor:
    if seconds := sum(each.expected_seconds(images) for each in backbones):
        on_progress(Progress(f"Looking at {len(images):,} images takes {duration(seconds)}."))
    return side_by_side([each.features(images, on_progress) for each in backbones])


def _as_csv(review: Review) -> str:
    lists = {"suspect": review.suspects, "to_label": review.to_label, "mistake": review.mistakes}
    rows = [{"list": name} | photo_row(each) for name, own in lists.items() for each in own or ()]
    return to_csv(rows, ["list", *COLUMNS])
