"""Reviewing photos and their labels."""

from pathlib import Path

from lutnas.images.catalogue import Reading
from lutnas.options import StrPath, optional_path
from lutnas.pipeline.review import ReviewRequest, review_photos
from lutnas.progress import OnProgress, ignore
from lutnas.results import Review


def review(
    photos: StrPath,
    *,
    unlabelled: StrPath | None = None,
    winner: StrPath | None = None,
    test: StrPath | None = None,
    count: int = 50,
    teacher: StrPath | None = None,
    layout: str | None = None,
    label_column: str | None = None,
    out: StrPath = "review.html",
    csv: StrPath | None = None,
    on_progress: OnProgress = ignore,
) -> Review:
    """Find labels that are probably wrong, and the `count` unlabelled photos most worth labelling.

    With a `winner`, also find its mistakes on `test`, or else on the photos that it has not seen.
    The page at `out` holds thumbnails of all these.
    """
    request = ReviewRequest(
        photos=Path(photos),
        unlabelled=optional_path(unlabelled),
        winner=optional_path(winner),
        test=optional_path(test),
        count=count,
        teacher=None if teacher is None else str(teacher),
        reading=Reading(layout, label_column),
        out=Path(out),
        csv=optional_path(csv),
    )
    return review_photos(request, on_progress)
