"""Anyone's model file: its runtime, and what it says of itself."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError  # noqa: N812

from lutnas._util.impostors import refuse_impostor
from lutnas.conditions import Conditions
from lutnas.errors import InputError, about
from lutnas.runtimes.description import Description, Feed
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.flat_table import DAMAGE
from lutnas.runtimes.registry import RUNTIMES, Runtime

MOST_BYTES = 2**31  # protobuf and flatbuffers end here
_SUFFIXES = {runtime.suffix: name for name, runtime in RUNTIMES.items()}
_SUFFIXES |= dict.fromkeys([".pt2", ".torchscript", ".pth", ".ckpt", ".safetensors"], "torch")
_SUFFIXES |= {".ort": "onnxruntime", ".lite": "litert"}
_MARKS = [(4, b"TFL3", "litert"), (4, b"ET", "executorch"), (0, b"PK", "torch")]
_READERS = {"pytorch_mobile": "pytorch"}


@dataclass(frozen=True)
class FedFile:
    """`name` is as the user gave it."""

    name: str
    runtime: Runtime
    description: Description
    feeds: tuple[Feed, ...]

    @property
    def path(self) -> Path:
        return Path(self.name)

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in [self.path, *self.description.weight_files])

    def under(self, conditions: Conditions) -> Conditions:
        """With what the file decides, whatever the options said."""
        is_batched = any(feed.shape[:1] == (conditions.batch,) for feed in self.feeds)
        batch = conditions.batch if is_batched else 1
        return replace(conditions, precision=self.description.precision, batch=batch)

    def whole(self) -> bytes | Path:
        """With any weights that lie beside it."""
        if not self.description.weight_files:
            return self.path
        from lutnas.runtimes.onnx.reader import in_one_file

        return in_one_file(self.path)

    def refused(self, cause: str) -> InputError:
        shapes = " and ".join("x".join(map(str, feed.shape)) for feed in self.feeds)
        is_guessed = any(each.shape is None for each in self.description.inputs)
        advice = f" It was fed {shapes}. If it takes another input, give --shape." * is_guessed
        return InputError(f"{self.runtime.name} cannot run {self.name}: {cause}{advice}")

    @property
    def digest(self) -> str:
        """The same for a copy that is fed the same shapes."""
        with self.path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256")
        content.update(repr([feed.shape for feed in self.feeds]).encode())
        return content.hexdigest()[:16]


def is_model_file(item: str | os.PathLike[str]) -> bool:
    return (
        not isinstance(item, str) or item.lower().endswith(tuple(_SUFFIXES)) or os.path.exists(item)
    )


def runtime_of_file(path: Path) -> Runtime:
    """By its suffix, or else by its first bytes. ONNX has no mark of its own."""
    if not os.path.isfile(path):
        raise InputError(f"There is no model file {path}. Check the path.")
    if not os.access(path, os.R_OK):
        raise InputError(f"No permission to read {path}. Copy it, or change its permissions.")
    with path.open("rb") as file:
        start = file.read(8)
    marked = (name for at, mark, name in _MARKS if start.startswith(mark, at))
    return RUNTIMES[_SUFFIXES.get(path.suffix.lower()) or next(marked, "onnxruntime")]


def fed_files(
    files: Sequence[tuple[str, Runtime]], shapes: Shapes, usual_batch: int = 1
) -> list[FedFile]:
    """Whatever is wrong with any of them is refused here, before a runtime loads one."""
    descriptions = [_described(Path(name), runtime) for name, runtime in files]
    shapes.check_used([each for description in descriptions for each in description.inputs])
    fed = []
    for (name, runtime), description in zip(files, descriptions, strict=True):
        with about(name):
            feeds = shapes.feeds(description.inputs, usual_batch)
        fed.append(FedFile(name, runtime, description, feeds))
    return fed


def _described(path: Path, runtime: Runtime) -> Description:
    package = _READERS.get(runtime.package, runtime.package)
    if package != "pytorch" and path.stat().st_size >= MOST_BYTES:
        raise InputError(f"{path} is over 2 GB, which is the limit. Time a part of the model.")
    read = import_module(f"lutnas.runtimes.{package}.reader").read
    try:
        description: Description = read(path)
    except (*DAMAGE, KeyError, SyntaxError, RecursionError, BadZipFile, ZlibError) as error:
        refuse_impostor(path, ("zip",) if package == "pytorch" else ())
        if isinstance(error, InputError):
            raise InputError(f"{path}: {error}") from None
        cause = error if type(error) is ValueError else "it is damaged or cut short"
        raise InputError(
            f"{runtime.name} cannot run {path}: {cause}. Download or export it again."
        ) from None
    return description
