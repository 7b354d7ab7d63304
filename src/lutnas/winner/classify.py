"""Labelling images with a winner's exported file, or with a model of the user's."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import check_outputs, write_outputs
from lutnas._util.units import check_range
from lutnas.errors import InputError
from lutnas.images.catalogue import Item, Pixels, Reading
from lutnas.images.decode import UnreadableError, decode
from lutnas.images.faults import stop_on_machine_fault
from lutnas.images.trees import file_on_disk, open_tree
from lutnas.options import ModelOptions, StrPath
from lutnas.progress import OnProgress, Progress
from lutnas.results import Classification, Guess
from lutnas.runtimes.model import Array
from lutnas.winner.export import is_known, running, softmax
from lutnas.winner.folder import WinnerFolder, is_lone_model, refuse_model_options

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")
_CHUNK = 64  # this many images are decoded ahead of the network


class _Classifier(NamedTuple):
    classes: Sequence[str]
    side: int
    reading: Reading
    logits: Callable[[Pixels], Array]
    tells_strangers: bool = False


@contextmanager
def _opened(path: Path, options: ModelOptions, on_progress: OnProgress) -> Iterator[_Classifier]:
    """Yield the user's own model, or a winner's main file."""
    if is_lone_model(path):
        # These import torch.
        from lutnas.nas.own_options import open_model, with_names
        from lutnas.winner.own_file import READING

        model = with_names(open_model(path, options), folders=())
        yield _Classifier(model.notes.labels or (), max(model.sides), READING, model.logits)
        return
    refuse_model_options(options)
    folder = WinnerFolder.read(path)
    classes = folder.classes
    name, input = next(iter(folder.models.items()))
    with running(folder.path / name, input, folder.setup(name), on_progress) as logits:
        tells_strangers = folder.result.tells_strangers
        yield _Classifier(classes, input.resolution, folder.reading, logits, tells_strangers)


def classify_images(
    model: Path,
    paths: Iterable[StrPath],
    top: int,
    csv: StrPath | None,
    options: ModelOptions,
    on_progress: OnProgress,
) -> list[Classification]:
    """Label the images at these paths, and write `csv` if it is given."""
    check_range("top", top, 1, 100_000)
    check_outputs(csv)
    results = []

    def read(item: Item) -> Pixels | str:
        try:
            return decode(item, classifier.side, classifier.reading).pixels
        except UnreadableError as error:
            return str(error)

    with _opened(model, options, on_progress) as classifier, ThreadPoolExecutor(2) as pool:
        items = [item for path in paths for item in _items(Path(path))]
        for start in range(0, len(items), _CHUNK):
            if len(items) > _CHUNK:
                on_progress(Progress("Classifying", start / len(items)))
            chunk = items[start : start + _CHUNK]
            with stop_on_machine_fault(chunk[0].name):  # a thread may fail to start
                images = pool.map(read, chunk)
            for item, image in zip(chunk, images, strict=True):
                if isinstance(image, str):
                    on_progress(Progress(f"Skipped {item.name!r}: {image}."))
                    results.append(Classification(file=item.name, error=image))
                else:
                    results.append(_labelled(item.name, image, classifier, top))
    if all(each.error for each in results):
        raise InputError("There is no readable image among those. Check the paths.")
    if csv:
        write_outputs({Path(csv): as_csv(results).encode(errors="backslashreplace")}, on_progress)
    return results


def as_csv(results: Sequence[Classification]) -> str:
    """Return CSV with a row for each file, and a label and a probability for each rank."""
    ranks = max(len(each.top) for each in results)
    rows = []
    for each in results:
        row: dict[str, object] = {"file": each.file}
        for rank in range(ranks):
            guess = each.top[rank] if each.top else None
            suffix = f"_{rank + 1}" if rank > 0 else ""
            row[f"label{suffix}"] = guess.label if guess else None
            row[f"probability{suffix}"] = guess.probability if guess else None
        rows.append(row | {"error": each.error, "format_version": 1, "is_known": each.is_known})
    return to_csv(rows)


def _items(path: Path) -> Iterator[Item]:
    """Yield the files in a folder or an archive, or else the one file at `path`."""
    if path.is_dir() or (path.is_file() and path.suffix.lower() in _ARCHIVES):
        for name, read in open_tree(path).items():
            yield Item(os.fspath(path / name), read, None)
    else:
        yield Item(os.fspath(path), file_on_disk(path), None)


def _labelled(file: str, image: Pixels, classifier: _Classifier, top: int) -> Classification:
    classes = classifier.classes
    [logits] = classifier.logits(image[None])
    known = bool(is_known(logits)) if classifier.tells_strangers else None
    chances = softmax(logits)
    best = np.argsort(-logits, kind="stable")[:top]
    guesses = [Guess(label=classes[n], probability=round(float(chances[n]), 6)) for n in best]
    return Classification(file=file, **vars(guesses[0]), is_known=known, top=guesses)
