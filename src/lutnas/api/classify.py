"""Labelling images with a winner's exported file."""

from collections.abc import Iterable
from pathlib import Path

from lutnas.options import StrPath, listed
from lutnas.progress import OnProgress, ignore
from lutnas.results import Classification
from lutnas.winner.classify import classify_images


def classify(
    winner: StrPath,
    paths: StrPath | Iterable[StrPath],
    *,
    top: int = 3,
    csv: StrPath | None = None,
    on_progress: OnProgress = ignore,
) -> list[Classification]:
    """Label images, folders or archives, in the order given.

    An unreadable file gets an `error`. `winner` is a search's folder, or one of its model files.
    """
    given: list[StrPath] = listed(paths)
    return classify_images(Path(winner), given, top, csv, on_progress)
