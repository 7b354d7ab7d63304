"""A classifier of the user's own, as an ONNX or a LiteRT file."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from lutnas._util.files import write_whole
from lutnas._util.format_version import check_version, undamaged
from lutnas.errors import InputError
from lutnas.images.catalogue import Pixels
from lutnas.images.views import MEAN, STD
from lutnas.options import StrPath
from lutnas.runtimes.description import Feed, Notes
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.flat_table import DAMAGE
from lutnas.runtimes.model import Array
from lutnas.runtimes.model_files import FedFile, fed_files, runtime_of_file

SUFFIXES = (".onnx", ".tflite")
USUAL_SIDE = 224  # of a model that takes any
_NOTES_SUFFIX = ".lutnas.json"
_NOTES_VERSION = 1
_LEAST_PROBABILITY = 1e-4  # a rounded one may be zero


def is_own_model(source: StrPath) -> bool:
    return Path(source).suffix.lower() in SUFFIXES


@dataclass(frozen=True)
class OwnModel:
    """`notes` are those of the file's metadata, or of the options that overrule it."""

    file: FedFile
    notes: Notes

    @classmethod
    def read(cls, source: str | Path) -> "OwnModel":
        path = Path(source).expanduser()
        runtime = runtime_of_file(path)
        if runtime.suffix not in SUFFIXES:
            raise InputError(f"{path} is neither ONNX nor LiteRT. Export it as one of those.")
        [file] = fed_files([(str(path), runtime)], Shapes(resolution=USUAL_SIDE))
        shapes = [feed.shape for feed in file.feeds]
        if len(shapes) != 1 or len(shapes[0]) != 4 or 3 not in shapes[0][1::2]:
            inputs = ", ".join(map(str, file.description.inputs))
            raise InputError(f"{path} takes {inputs}. Give a classifier of one RGB image.")
        return cls(file, _stored_notes(path) or _metadata(file))

    def with_notes(self, **given: Any) -> "OwnModel":
        return replace(self, notes=replace(self.notes, **{k: v for k, v in given.items() if v}))

    def copied_to(self, folder: Path) -> Path:
        """Write the model with its notes beside it, so that its path alone says all."""
        path = folder / self.path.with_suffix(self.file.runtime.suffix).name
        content = self.file.whole()
        notes = json.dumps({"version": _NOTES_VERSION, **asdict(self.notes)})
        data = content if isinstance(content, bytes) else content.read_bytes()
        write_whole({path: data, _notes_path(path): notes.encode()})
        return path

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def feed(self) -> Feed:
        return self.file.feeds[0]

    @property
    def is_channels_last(self) -> bool:
        return self.feed.shape[1] != 3

    @property
    def sides(self) -> tuple[int, ...]:
        """The height and the width of its input."""
        return self.feed.shape[1:3] if self.is_channels_last else self.feed.shape[2:]

    @property
    def takes_raw_pixels(self) -> bool:
        """Whether its input is bytes. Any normalisation is then inside it, or in their grid."""
        return self.feed.dtype == "uint8"

    @property
    def normalisation(self) -> tuple[Array, Array]:
        """Its mean and deviation, for RGB from 0 to 1."""
        if self.takes_raw_pixels:
            return np.zeros(3, np.float32), np.full(3, 1 / 255, np.float32)
        mean = np.array(self.notes.mean or MEAN, np.float32)
        return mean, np.array(self.notes.std or STD, np.float32)

    @cached_property
    def digest(self) -> str:
        files = [self.path, *self.file.description.weight_files]
        content = hashlib.sha256(repr(self.notes).encode())
        for file in files:
            content.update(file.read_bytes())
        return content.hexdigest()[:32]

    @cached_property
    def class_count(self) -> int:
        return int(self.logits(np.zeros((1, 8, 8, 3), np.uint8)).shape[1])

    def check(self) -> None:
        """Refuse a model that does not run, or whose names do not match its outputs."""
        count = self.class_count
        labels = self.notes.labels
        if labels and len(labels) != count:
            raise InputError(
                f"{self.path} has {count} outputs, and {len(labels)} class names. "
                "Give a file with a name for each output as --class-names."
            )

    def logits(self, pixels: Pixels) -> Array:
        """Return a row for each image. If the model gives probabilities, these are their logs."""
        batch = self.feed.shape[0]
        parts = [self._outputs(pixels[n : n + batch]) for n in range(0, len(pixels), batch)]
        outputs = np.concatenate(parts)
        # Probabilities in int8 are rounded, so their sum is not quite 1.
        is_normalised = outputs.min() >= 0 and np.allclose(outputs.sum(1), 1, atol=0.2)
        return np.log(outputs.clip(_LEAST_PROBABILITY)) if is_normalised else outputs

    def _outputs(self, pixels: Pixels) -> Array:
        height, width = self.sides
        resized = [
            Image.fromarray(p).resize((width, height), Image.Resampling.BILINEAR) for p in pixels
        ]
        values: Any = np.array(resized, np.float32)
        if not self.takes_raw_pixels:
            mean, std = self.normalisation
            values = (values / 255 - mean) / std
        if not self.is_channels_last:
            values = values.transpose(0, 3, 1, 2)
        try:
            outputs = np.asarray(self._runner(np.resize(values, self.feed.shape)), np.float32)
        except InputError:
            raise
        except Exception as error:  # each runtime has its own
            raise self.file.refused(str(error).partition("\n")[0][:300]) from None
        is_classifier = outputs.ndim > 1 and outputs[0].size == max(outputs.shape[1:]) > 1
        if not is_classifier or not np.isfinite(outputs).all():
            raise InputError(
                f"{self.path} gives {'x'.join(map(str, outputs.shape))} values. Give a classifier "
                "whose first output is a finite number for each of two or more classes."
            )
        return outputs.reshape(len(outputs), -1)[: len(pixels)]

    @cached_property
    def _runner(self) -> Callable[[Array], Any]:
        classifier = self.file.runtime.module("classifier")
        found: Callable[[Array], Any] = classifier.runner(self.path, self.feed)
        return found


def _notes_path(model: Path) -> Path:
    return model.with_name(model.name + _NOTES_SUFFIX)


def _stored_notes(model: Path) -> Notes | None:
    path = _notes_path(model)
    if not path.is_file():
        return None
    with undamaged(path, "Delete it."):
        fields = json.loads(path.read_bytes())
        check_version(path, "format of a model's notes", fields["version"], _NOTES_VERSION)
        return Notes.checked(fields)


def _metadata(file: FedFile) -> Notes:
    """Return what the metadata says. Keys that another tool uses in its own way are ignored."""
    try:
        notes: Notes = file.runtime.module("classifier").read_notes(file.path)
    except (*DAMAGE, KeyError, SyntaxError, BadZipFile):
        return Notes()
    return notes
