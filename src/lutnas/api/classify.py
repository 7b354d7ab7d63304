"""Labelling images with a winner's exported file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lutnas.options import Colour, StrPath, listed, model_options
from lutnas.progress import OnProgress, ignore
from lutnas.results import Classification
from lutnas.winner.classify import classify_images


def classify(
    winner: StrPath,
    paths: StrPath | Iterable[StrPath],
    *,
    top: int = 3,
    csv: StrPath | None = None,
    class_names: StrPath | Sequence[str] | None = None,
    mean: Colour | None = None,
    std: Colour | None = None,
    on_progress: OnProgress = ignore,
) -> list[Classification]:
    """Label images, folders or archives, in the order given.

    An unreadable file gets an `error`. `winner` is a search's folder, or one of its model files.
    It may also be a classifier of your own, which `class_names`, `mean` and `std` describe.
    """
    given: list[StrPath] = listed(paths)
    options = model_options(class_names, mean, std)
    return classify_images(Path(winner), given, top, csv, options, on_progress)
