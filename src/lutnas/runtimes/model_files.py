"""A user's model file: its runtime, its description, and the inputs that it is fed."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from math import prod
from pathlib import Path
from shlex import quote
from zipfile import BadZipFile
from zlib import error as ZlibError  # noqa: N812

from lutnas._util.impostors import refuse_impostor
from lutnas.backends import backend_of
from lutnas.conditions import Conditions
from lutnas.errors import InputError, about
from lutnas.runtimes.description import Description, Feed
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.flat_table import DAMAGE
from lutnas.runtimes.litert.reader import DEFAULT_SIGNATURE, with_only_signature
from lutnas.runtimes.registry import RUNTIMES, Runtime

MOST_BYTES = 2**31  # protobuf and flatbuffers end here
_SUFFIXES = {runtime.suffix: name for name, runtime in RUNTIMES.items()}
_SUFFIXES |= dict.fromkeys([".pt2", ".torchscript", ".pth", ".ckpt", ".safetensors"], "torch")
_SUFFIXES |= {".ort": "onnxruntime", ".lite": "litert"}
_MARKS = [(4, b"TFL3", "litert"), (4, b"ET", "executorch"), (0, b"PK", "torch")]
_READERS = {"pytorch_mobile": "pytorch"}


@dataclass(frozen=True)
class FedFile:
    """A model file with the inputs that it is timed on. `name` is as the user gave it."""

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
        """Return the conditions with the file's own precision and batch, whatever was asked."""
        is_batched = any(feed.shape[:1] == (conditions.batch,) for feed in self.feeds)
        batch = conditions.batch if is_batched else 1
        backend = backend_of(conditions)
        if backend and backend.is_gpu_delegate:  # it computes any file in the precision asked for
            return replace(conditions, batch=batch)
        return replace(conditions, precision=self.description.precision, batch=batch)

    def has_side(self, side: int) -> bool:
        """Return whether an input is an image of this height and width."""
        return any(feed.shape[1:].count(side) >= 2 for feed in self.feeds)

    def check_path(self) -> None:
        """Refuse it if made-up values would choose a branch, or the turns of a loop."""
        self._ask_for(self.description.steering.branches, "which operators it runs")

    def check_sizes(self, is_gated: bool) -> None:
        """Refuse it if made-up values would set a size, as a length of zero does.

        A made-up image only changes such work as a detector's last step. That may be timed, but
        must pass no gate, and nor may a guessed shape.
        """
        if is_gated and any(feed.is_guessed for feed in self.feeds):
            raise InputError(
                f"{self.name} does not record its input's size, and a budget holds for one size. "
                "Give your app's as --resolution or --shape."
            )
        images = [] if is_gated else [each.name for each in self.feeds if len(each.shape) > 2]
        names = [name for name in self.description.steering.sizes if name not in images]
        self._ask_for(names, "how much work it does")

    def _ask_for(self, names: Sequence[str], what: str) -> None:
        """Raise an error that asks for the values of those of these inputs that have none."""
        lacking = [feed for feed in self.feeds if feed.name in names and feed.values is None]
        if not lacking:
            return
        options = " ".join(
            f"--input {quote(feed.name)}={'NUMBER' if prod(feed.shape) == 1 else 'FILE.npy'}"
            for feed in lacking
        )
        raise InputError(
            f"{self.name}: {what} depends on the values of "
            f"{' and '.join(repr(feed.name) for feed in lacking)}, so made-up ones would give a "
            f"wrong time. Give those that your app feeds it: {options}"
        )

    def content(self) -> bytes | Path:
        """Return what a runtime on this computer is to load."""
        return with_signature(self.path, self.description.signature)

    def whole(self) -> bytes | Path:
        """Return what another device is to load, including any external weights."""
        if not self.description.weight_files:
            return self.content()
        from lutnas.runtimes.onnx.reader import in_one_file

        return in_one_file(self.path)

    def refused(self, cause: str) -> InputError:
        shapes = " and ".join("x".join(map(str, feed.shape)) for feed in self.feeds)
        is_guessed = any(each.shape is None for each in self.description.inputs)
        message = f"{self.runtime.name} cannot run {self.name}: {cause}"
        if is_guessed:
            message += f" It was fed {shapes}. If it takes another input, give --shape."
        return InputError(message)

    @property
    def digest(self) -> str:
        """A hash that is equal for any copy of the file that is run and fed in the same way."""
        with self.path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256")
        content.update(repr([feed.shape for feed in self.feeds]).encode())
        for feed in self.feeds:
            content.update(feed.values or b"")
        if self.description.signature not in (None, DEFAULT_SIGNATURE):
            content.update(repr(self.description.signature).encode())
        return content.hexdigest()[:16]


def with_signature(path: Path, signature: str | None) -> bytes | Path:
    """Return a LiteRT file changed to run this signature, or its path if it needs no change."""
    if signature is None:
        return path
    data = path.read_bytes()
    changed = with_only_signature(data, signature)
    return path if changed is data else changed


def is_model_file(item: str | os.PathLike[str]) -> bool:
    return (
        not isinstance(item, str) or item.lower().endswith(tuple(_SUFFIXES)) or os.path.exists(item)
    )


def runtime_of_file(path: Path) -> Runtime:
    """Return a file's runtime, by its suffix or else its first bytes. ONNX has no magic bytes."""
    if not os.path.isfile(path):
        raise InputError(f"There is no model file {path}. Check the path.")
    if not os.access(path, os.R_OK):
        raise InputError(f"No permission to read {path}. Copy it, or change its permissions.")
    with path.open("rb") as file:
        start = file.read(8)
    marked = (name for at, mark, name in _MARKS if start.startswith(mark, at))
    runtime = RUNTIMES[_SUFFIXES.get(path.suffix.lower()) or next(marked, "onnxruntime")]
    runtime.require_runnable()
    return runtime


def fed_files(
    files: Sequence[tuple[str, Runtime]],
    shapes: Shapes,
    usual_batch: int = 1,
    signature: str | None = None,
) -> list[FedFile]:
    """Read each file and choose its inputs. Any fault is refused before a runtime loads a file."""
    if signature is not None and not any(runtime.name == "litert" for _, runtime in files):
        raise InputError("--signature is for LiteRT files. Leave it out.")
    descriptions = [_described(Path(name), runtime, signature) for name, runtime in files]
    shapes.check_used([each for description in descriptions for each in description.inputs])
    fed = []
    for (name, runtime), description in zip(files, descriptions, strict=True):
        with about(name):
            feeds = shapes.feeds(description.inputs, usual_batch)
        fed.append(FedFile(name, runtime, description, feeds))
    return fed


def check_unconverted(
    files: Sequence[FedFile], precision: str | None, resolution: int | None
) -> None:
    """Refuse a precision or a resolution that the files do not already run at."""
    for file in files:
        if precision not in (None, file.description.precision):
            raise InputError(
                f"{file.name} is {file.description.precision}, and --precision does not convert "
                "it. Leave it out, or export the model in that precision."
            )
    if resolution and not any(file.has_side(resolution) for file in files):
        raise InputError(
            f"{files[0].name} takes no image of {resolution} px, and --resolution does not resize "
            "it. Leave it out, or export the model at that size."
        )


def _described(path: Path, runtime: Runtime, signature: str | None) -> Description:
    package = _READERS.get(runtime.package, runtime.package)
    if package != "pytorch" and path.stat().st_size >= MOST_BYTES:
        raise InputError(f"{path} is over 2 GB, which is the limit. Time a part of the model.")
    read = import_module(f"lutnas.runtimes.{package}.reader").read
    try:
        description: Description = read(path, signature) if package == "litert" else read(path)
    except (*DAMAGE, KeyError, SyntaxError, RecursionError, BadZipFile, ZlibError) as error:
        refuse_impostor(path, ("zip",) if package == "pytorch" else ())
        if isinstance(error, InputError):
            raise InputError(f"{path}: {error}") from None
        cause = error if type(error) is ValueError else "it is damaged or cut short"
        raise InputError(
            f"{runtime.name} cannot run {path}: {cause}. Download or export it again."
        ) from None
    return description
