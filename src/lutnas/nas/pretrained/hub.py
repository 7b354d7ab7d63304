"""Weights by a Hugging Face name, or from a file or folder of the user's."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lutnas._util.impostors import refuse_impostor
from lutnas.errors import InputError, RunError
from lutnas.nas.pretrained.stock import DOWNLOADS
from lutnas.progress import OnProgress, Progress

_WEIGHTS = "model.safetensors"
_CONFIG = "config.json"
_PREPROCESSING = "preprocessor_config.json"  # where a model of transformers gives its mean
_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+|[a-z][\w-]*\.[\w-]*in[0-9]+k[\w-]*")
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".onnx", ".tflite")


def read_weights(source: str) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    path = locate(source)
    try:
        if path.suffix.lower() == ".safetensors":
            return {key: value.float() for key, value in load_file(path).items()}
        saved = torch.load(path, map_location="cpu", weights_only=True)
        state = saved.get("state_dict", saved)
        return {key.removeprefix("module."): value.float() for key, value in state.items()}
    except Exception as error:  # a damaged file can raise nearly anything
        refuse_impostor(path, ("zip",))
        raise InputError(
            f"{path} holds no plain weights ({type(error).__name__}). "
            "Give a .safetensors file, or a state_dict that torch.save wrote."
        ) from None


def require(name: str, option: str) -> None:
    """Fetch a model that a default calls for, or stop and say how to supply it."""
    try:
        locate(name)
    except RunError as error:
        without = f" To do without one, give {option} none." if option == "--teacher" else ""
        raise RunError(
            f"Cannot download {name}. Run this again when the hub can be reached. Or run "
            f"`hf download {name} --local-dir FOLDER` on a computer that is online, copy the "
            f"folder here, and give it as {option} FOLDER.{without}"
        ) from error


def read_config(source: str, name: str = _CONFIG) -> dict[str, Any]:
    """Return a JSON file from beside the weights. It is empty if the standard values apply."""
    path = locate(source).with_name(name)
    is_missing = name == _PREPROCESSING and not path.is_file()
    if is_missing and read_config(source).get("model_type") != "dinov2":  # which uses ImageNet's
        raise InputError(
            f"{source} cannot be a teacher without its {name}, which gives the mean and the "
            "deviation of its images. Put that file beside its weights."
        )
    try:
        return _read_json(path) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from None


def read_hub_config(name: str) -> dict[str, Any]:
    """Return a hub model's config.json, from the cache if it is there, without its weights."""
    name = _with_owner(name)
    weights = _cached(name, _WEIGHTS)
    # Asking for the latest revision could move the cache on, and away from those weights.
    return _read_json(_fetch(name, _CONFIG, _read_json, weights.parent.name if weights else None))


def announce_downloads(sources: Iterable[str], on_progress: OnProgress) -> None:
    """Say which of these must be downloaded, and how large they are."""
    names = filter(None, map(_hub_name, sources))
    sized = [
        f"{name} ({DOWNLOADS[name].megabytes:,} MB)" if name in DOWNLOADS else name
        for name in names
        if not _cached(name, _WEIGHTS, _pinned(name))
    ]
    if sized:
        on_progress(Progress(f"To download from Hugging Face, once: {', '.join(sized)}."))


def locate(source: str) -> Path:
    """Return the file of weights. A hub model is first downloaded, with its configuration."""
    if name := _hub_name(source):
        return _download(name)
    path = Path(source).expanduser()
    for file in (path, path / _WEIGHTS, path / "pytorch_model.bin"):
        if file.is_file():
            return file
    raise InputError(f"{source} holds no {_WEIGHTS}. Give the file of weights itself.")


def is_hub_name(source: str) -> bool:
    with suppress(InputError):
        return _hub_name(source) is not None
    return False


def _hub_name(source: str) -> str | None:
    path = Path(source).expanduser()
    if path.exists():
        return None
    is_in_folder = "/" in source and path.parent.is_dir() and not source.startswith("timm/")
    if path.suffix.lower() in _SUFFIXES or is_in_folder or not _HUB_NAME.fullmatch(source):
        raise InputError(
            f"There is no file {source}. Check the path, or give a name on the Hugging Face hub, "
            "such as timm/resnet18.a1_in1k."
        )
    return _with_owner(source)


def _with_owner(name: str) -> str:
    return name if "/" in name else f"timm/{name}"


def _pinned(name: str) -> str | None:
    return DOWNLOADS[name].revision if name in DOWNLOADS else None


def _download(name: str) -> Path:
    """Fetch whatever the cache lacks. Other programs, such as timm, cache the weights alone."""
    weights = _fetch(name, _WEIGHTS, _read_header, _pinned(name))
    revision = weights.parent.name  # so that the other files land beside the weights
    config = _read_json(_fetch(name, _CONFIG, _read_json, revision))
    if "model_type" in config:
        _fetch(name, _PREPROCESSING, _read_json, revision)
    return weights


def _fetch(
    name: str, file: str, read: Callable[[Path], object], revision: str | None = None
) -> Path:
    """Return a hub model's file, downloading it unless the cache has a copy that `read` accepts."""
    from huggingface_hub import hf_hub_download
    from safetensors import SafetensorError

    cached = _cached(name, file, revision)
    try:
        if cached:
            with suppress(ValueError, TypeError, SafetensorError):
                read(cached)
                return cached
            cached.unlink()  # it is damaged, and the client would keep it
        with quietly():
            options: dict[str, Any] = {"force_download": bool(cached), "etag_timeout": 5}
            path = Path(hf_hub_download(name, file, revision=revision, **options))
        read(path)
    except Exception as error:  # the hub, its HTTP client and the disk each have their own
        raise RunError(
            f"Cannot download {name} ({file}: {type(error).__name__}). Check the name and the "
            f"connection, or run `hf download {name} --local-dir FOLDER` elsewhere and give that "
            "whole folder, since its JSON files say how images are prepared."
        ) from error
    return path


def _cached(name: str, file: str, revision: str | None = None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, file, revision=revision)
    return Path(found) if isinstance(found, str) else None


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def _read_header(path: Path) -> object:
    from safetensors import safe_open

    with safe_open(path, "np") as weights:
        return weights.keys()


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings of Hugging Face's libraries, whose advice is not for our users."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
