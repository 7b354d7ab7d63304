"""What the user says of a model of their own, and checking that against labelled photos."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lutnas._util.files import read_text
from lutnas.errors import InputError
from lutnas.images.collection import Images
from lutnas.images.views import MEAN, STD
from lutnas.nas.frozen.folds import lead
from lutnas.nas.pretrained.hub import is_hub_name
from lutnas.nas.pretrained.own_model import OwnModel, is_own_model
from lutnas.options import Colour, ModelOptions, StrPath

if TYPE_CHECKING:
    from torch import nn

CHECKED_IMAGES = 120
_CLEAR_LEAD = 3  # standard errors
_LEAST_GAIN = 0.1  # of accuracy, for another reading of the model to be the right one
# The usual ways to normalise: ImageNet's, from 0 to 1, from -1 to 1, and from 0 to 255.
_CONVENTIONS = [
    (MEAN, STD),
    ((0,) * 3, (1,) * 3),
    ((0.5,) * 3, (0.5,) * 3),
    ((0,) * 3, (1 / 255,) * 3),
]


def open_model(source: "StrPath | nn.Module", options: ModelOptions) -> OwnModel:
    """Return a file, a module or a timm checkpoint as a model, with the options applied."""
    model = OwnModel.read(_as_file(source))
    names = options.get("class_names")
    mean = _colour("--mean", options.get("mean"))
    std = _colour("--std", options.get("std"))
    if std and min(std) <= 0:
        raise InputError("--std must be above 0. It is for RGB from 0 to 1.")
    if mean and max(mean) > 1:
        raise InputError("--mean and --std are for RGB from 0 to 1. Divide yours by 255.")
    if (mean or std) and model.takes_raw_pixels:
        raise InputError(f"{model.path} takes the pixels as they are. Leave out --mean and --std.")
    labels = _class_names(names) if names else model.notes.labels
    model = model.with_notes(labels=labels and distinct(labels), mean=mean, std=std)
    model.check()
    return model


def with_names(model: OwnModel, folders: Sequence[str]) -> OwnModel:
    """Return the model with class names: its own, or else the photos', or else numbers."""
    if model.notes.labels:
        return model
    numbers = [str(number) for number in range(model.class_count)]
    if len(folders) == model.class_count:
        return model.with_notes(labels=sorted(folders))  # as most trainers order them
    if len(folders) > 1 and not set(folders) <= set(numbers):
        raise InputError(
            f"{model.path} has {model.class_count} outputs with no names, and the photos have "
            f"{len(folders)} classes. Give a file with a name for each output as --class-names."
        )
    return model.with_notes(labels=numbers)


def refuse_misreading(model: OwnModel, labelled: Images) -> None:
    """Refuse a normalisation or an order of classes, if another suits the photos clearly better."""
    pixels = labelled.pixels()
    labels = labelled.labels
    guesses = model.logits(pixels).argmax(1)
    marks = guesses == labels
    found = f"{model.path.name} gets {marks.mean():.0%} of the labelled photos"

    others = {}
    for mean, std in [] if model.takes_raw_pixels else _CONVENTIONS:
        other = model.with_notes(mean=mean, std=std).logits(pixels).argmax(1)
        others[f"--mean {_spelled(mean)} --std {_spelled(std)}"] = other == labels
    best = max(others, key=lambda options: others[options].sum(), default=None)
    if best and _is_clearly_better(others[best], marks):
        raise InputError(f"{found}, and {others[best].mean():.0%} with {best}. Give those options.")

    reordered = _best_order(guesses, labels)[guesses] == labels
    # Some order fits any few photos of many classes, so there must be several of each.
    is_telling = len(labels) >= 5 * len(set(labels))
    if is_telling and reordered.mean() > 0.6 and _is_clearly_better(reordered, marks):
        raise InputError(
            f"{found}, and {reordered.mean():.0%} with its classes in another order. "
            "Give a file with their names, in the order of its outputs, as --class-names."
        )


def _as_file(source: "StrPath | nn.Module") -> Path:
    from torch import nn

    from lutnas.nas.pretrained.donors import timm_file
    from lutnas.nas.pretrained.modules import exported

    if isinstance(source, nn.Module):
        return exported(source)
    if is_own_model(source) or not (is_hub_name(str(source)) or Path(source).is_dir()):
        return Path(source)
    try:
        return timm_file(str(source))
    except ValueError as error:
        raise InputError(f"{source} cannot be loaded: {error}. Or give an ONNX file.") from None


def _colour(option: str, value: Colour | None) -> tuple[float, ...] | None:
    """Return three numbers, from one or three."""
    if value is None:
        return None
    try:
        parts = value.split(",") if isinstance(value, str) else np.ravel(value)
        numbers = tuple(map(float, parts))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise InputError(f"{option} is {value!r}. Write R,G,B, such as 0.485,0.456,0.406.")
    return numbers * (3 // len(numbers))


def _class_names(given: StrPath | Sequence[str]) -> list[str]:
    """Return a list, or a file's lines. Those may begin with their numbers, as in `0 cat`."""
    if isinstance(given, Sequence) and not isinstance(given, str):
        return list(given)
    lines = [line.strip() for line in read_text(Path(given)).splitlines() if line.strip()]
    numbered = [re.fullmatch(rf"{number}[\s:,]+(.+)", line) for number, line in enumerate(lines)]
    names = [match[1] for match in numbered if match]
    if not lines:
        raise InputError(f"{given} is empty. Give it a class name on each line.")
    return names if len(names) == len(lines) else lines


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with a number on the second of two that are equal."""
    counts = Counter[str]()
    found = []
    for name in names:
        counts[name] += 1
        found.append(name if counts[name] == 1 else f"{name} {counts[name]}")
    return found


def _best_order(guesses: NDArray[np.int64], labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the class for each output that makes most guesses right."""
    from scipy.optimize import linear_sum_assignment

    counts = np.zeros((1 + max(guesses.max(), labels.max()),) * 2, np.int32)
    np.add.at(counts, (guesses, labels), 1)
    return np.asarray(linear_sum_assignment(counts, maximize=True)[1])


def _is_clearly_better(marks: NDArray[np.bool_], others: NDArray[np.bool_]) -> bool:
    return marks.mean() - others.mean() > _LEAST_GAIN and lead(marks, others) > _CLEAR_LEAD


def _spelled(colour: Sequence[float]) -> str:
    return ",".join(f"{each:.4g}" for each in colour)
