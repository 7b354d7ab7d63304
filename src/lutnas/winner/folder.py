"""A winner's folder: writing it whole, and opening it again."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lutnas._util.files import read_text
from lutnas._util.format_version import check_version, undamaged
from lutnas._util.outputs import check_outputs, write_outputs
from lutnas._util.units import image_count, latency, with_interval
from lutnas.errors import InputError
from lutnas.images.catalogue import FULL_WHITE, Reading
from lutnas.images.decode import DRAFT_FACTOR
from lutnas.images.seen import Seen
from lutnas.nas.pretrained.stock import DOWNLOADS
from lutnas.options import ModelOptions, refuse_options
from lutnas.profiler.bench import Setup
from lutnas.profiler.engine import Tools
from lutnas.progress import OnProgress
from lutnas.results import (
    RESULT_VERSION,
    ModelInput,
    SearchResult,
    accuracies_of,
    models_of,
    to_json,
)
from lutnas.runtimes import RUNTIMES, runtime_of
from lutnas.spaces.definition import read_record
from lutnas.winner.export import setup_here
from lutnas.winner.network import RESIZES, WEIGHTS_FILE, Network

RESULT_FILE = "result.json"
DIGESTS_FILE = "digests.safetensors"
_LABELS_FILE = "labels.txt"
_MODEL_NAME = r"model[-0-9]*\.[a-z]+"
_MODEL_SUFFIXES = {each.suffix for each in RUNTIMES.values()}
_MODEL_SUFFIXES |= {".ort", ".pth", ".pt2", ".ckpt", ".bin", ".safetensors", ".h5", ".keras", ".pb"}
_TITLE = b"# A model from lutnas"
_APACHE = {*DOWNLOADS, "timm/resnet18.a1_in1k"}


@dataclass(frozen=True)
class WinnerFolder:
    path: Path
    result: SearchResult
    models: dict[str, ModelInput]  # the one that was named, or all, with the main one first

    @classmethod
    def read(cls, given: Path) -> "WinnerFolder":
        """Open a winner, given its folder or one of its files."""
        is_file = given.is_file() or (not given.exists() and re.fullmatch(_MODEL_NAME, given.name))
        folder = given.parent if is_file else given
        path = folder / RESULT_FILE
        if not path.is_file():
            refuse_lone_model(given)
            raise InputError(f"{folder} has no {RESULT_FILE}. Give the --out of `lutnas search`.")
        text = read_text(path)
        with undamaged(path, "Restore it from a copy, or search again."):
            fields = json.loads(text)
            check_version(path, "result format", fields["version"], RESULT_VERSION)
            result = read_record(SearchResult, fields)
            models = models_of(result)
            for name, input in models.items():
                _check(name, input, result)
        if is_file and given.name not in (RESULT_FILE, WEIGHTS_FILE):
            if given.name not in models:
                if not re.fullmatch(_MODEL_NAME, given.name):
                    refuse_lone_model(given)
                raise InputError(f"{path} does not list {given.name}. Give {' or '.join(models)}.")
            models = {given.name: models[given.name]}
        return cls(folder, result, models)

    @property
    def classes(self) -> list[str]:
        if not self.result.classes:
            raise InputError(
                f"The weights in {self.path} are untrained. Search again with a run as --supernet."
            )
        return self.result.classes

    @property
    def reading(self) -> Reading:
        """How the winner's training images were read."""
        result = self.result
        [fit] = (fit for fit, name in RESIZES.items() if name == result.input.resize)
        white_level = result.input.white_level or FULL_WHITE
        return Reading(result.layout, result.label_column, white_level, fit)

    @cached_property
    def network(self) -> Network:
        return Network.read(self.path)

    @cached_property
    def seen(self) -> Seen | None:
        return Seen.read(self.path / DIGESTS_FILE)

    def setup(self, name: str) -> Setup:
        """Return the setup that runs the named file on this computer."""
        if not (self.path / name).is_file():
            raise InputError(f"{self.path / name} is missing. Restore it, or search again.")
        return setup_here(runtime_of(name).name, self.models[name].shape[0], Tools())


def is_lone_model(path: Path) -> bool:
    """Return whether this is a model file that is no part of a winner's folder."""
    is_model = path.is_file() and path.suffix.lower() in _MODEL_SUFFIXES
    is_ours = re.fullmatch(_MODEL_NAME, path.name) or path.name == WEIGHTS_FILE
    return is_model and not (is_ours and path.with_name(RESULT_FILE).is_file())


def refuse_lone_model(path: Path) -> None:
    if is_lone_model(path):
        raise InputError(
            f"{path} is a model file with no {RESULT_FILE} of ours that lists it. Give a winner's "
            f"folder. To make a winner from your own model, run: lutnas build PHOTOS --from {path}"
        )


def refuse_model_options(options: ModelOptions) -> None:
    refuse_options(options, [*options], "Only a model file of your own needs describing.")


def _check(name: str, input: ModelInput, result: SearchResult) -> None:
    if not re.fullmatch(_MODEL_NAME, name):
        raise ValueError(f"`model` is {name!r}")
    image_shape = [3, input.resolution, input.resolution]
    if sorted(input.shape[1:]) != sorted(image_shape) or input.shape[0] < 1:
        raise ValueError("`shape` and `resolution` disagree")
    if result.classes and len(result.classes) != result.class_count:
        raise ValueError("`classes` and `class_count` disagree")
    if result.classes and not (len(input.mean or ()) == len(input.std or ()) == 3):
        raise ValueError("`mean` and `std` need three numbers each")
    if result.classes and input.resize not in RESIZES.values():
        raise ValueError(f"`resize` is {input.resize!r}")


def check_folder(folder: Path, *, trained: bool) -> None:
    """Check that a winner's files can be written to the folder."""
    names = [RESULT_FILE, WEIGHTS_FILE, _readme_name(folder)]
    if trained:
        names += [_LABELS_FILE, DIGESTS_FILE]
    models = (folder / f"model{runtime.suffix}" for runtime in RUNTIMES.values())
    check_outputs(*(folder / name for name in names), *filter(Path.exists, models))


def write_folder(
    folder: Path,
    result: SearchResult,
    network: Network,
    seen: Seen | None,
    models: Mapping[str, bytes],
    on_progress: OnProgress,
) -> None:
    """Write a winner's files, and remove those of the result that was in the folder before."""
    files = {**models, WEIGHTS_FILE: network.serialised()}
    if network.model.card:
        files[_LABELS_FILE] = network.model.card.labels_file
    if seen:
        files[DIGESTS_FILE] = seen.serialised()
    files[_readme_name(folder)] = _TITLE + b"\n\n" + _readme(result, network.credits).encode()
    files[RESULT_FILE] = f"{to_json(result)}\n".encode()
    contents = {folder / name: data for name, data in files.items()}
    write_outputs(contents, on_progress, network.source, _earlier_files(folder))


def _readme(result: SearchResult, credits: Mapping[str, str]) -> str:
    """Return the text of the folder's README."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"latency": latency, "with_interval": with_interval, "code": _code}
    templates.filters["image_count"] = image_count
    return templates.get_template("readme.md.jinja").render(
        result=result,
        draft_factor=DRAFT_FACTOR,
        files=[(name, runtime_of(name).name, input) for name, input in models_of(result).items()],
        accuracies=accuracies_of(result),
        credits=[(role, source, source in _APACHE) for role, source in credits.items()],
    )


def _code(text: str) -> str:
    """Quote the text as Markdown code, so that a user's name is never read as markup."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def _readme_name(folder: Path) -> str:
    """Return a name for the model's README that does not replace a project's own."""
    with suppress(OSError):
        if not (folder / "README.md").read_bytes().startswith(_TITLE):
            return "README-model.md"
    return "README.md"


def _earlier_files(folder: Path) -> list[Path]:
    """Return the model, label and digest files of the result that is in the folder now."""
    with suppress(OSError):
        text = (folder / RESULT_FILE).read_text(errors="replace")
        names = re.findall(rf'"model": "({_MODEL_NAME})"', text)
        has_labels = '"trained": true' in text and (folder / WEIGHTS_FILE).exists()
        if has_labels:
            names += [_LABELS_FILE, DIGESTS_FILE]
        return [folder / name for name in names]
    return []
