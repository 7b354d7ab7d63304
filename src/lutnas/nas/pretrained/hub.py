"""Weights by a Hugging Face name, or from a file or folder of the user's."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lutnas._util.impostors import refuse_impostor
from lutnas.errors import InputError, RunError

_WEIGHTS = "model.safetensors"
_CONFIGS = ("config.json", "preprocessor_config.json")
_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+|(mobilenet|efficientnet|resnet)[\w-]*\.[\w-]+")
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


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


def is_obtainable(source: str) -> bool:
    try:
        return locate(source).exists()
    except RunError:
        return False


def read_config(source: str, name: str = "config.json") -> dict[str, Any]:
    """From beside the weights. Empty where there is none."""
    path = locate(source).with_name(name)
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from None


def needs_download(source: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    name = _hub_name(source)
    return bool(name) and not isinstance(try_to_load_from_cache(name or "", _WEIGHTS), str)


def locate(source: str) -> Path:
    """The file of weights, downloaded first if need be."""
    if name := _hub_name(source):
        return _download(name)
    path = Path(source).expanduser()
    for file in (path, path / _WEIGHTS, path / "pytorch_model.bin"):
        if file.is_file():
            return file
    raise InputError(f"{source} holds no {_WEIGHTS}. Give the file of weights itself.")


def _hub_name(source: str) -> str | None:
    if (path := Path(source).expanduser()).exists():
        return None
    is_in_folder = "/" in source and path.parent.is_dir() and not source.startswith("timm/")
    if path.suffix.lower() in _SUFFIXES or is_in_folder or not _HUB_NAME.fullmatch(source):
        raise InputError(
            f"There is no file {source}. Check the path, or give a name on the Hugging Face hub, "
            "such as timm/resnet18.a1_in1k."
        )
    return source if "/" in source else f"timm/{source}"


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(name, _WEIGHTS), str):
        return Path(cached)
    try:
        with quietly():
            for config in _CONFIGS:  # first, so that weights in the cache have them beside
                with suppress(Exception):  # not every model has both
                    hf_hub_download(name, config, etag_timeout=5)
            return Path(hf_hub_download(name, _WEIGHTS, etag_timeout=5))
    except Exception as error:  # the hub, its HTTP client and the disk each have their own
        raise RunError(
            f"Cannot download {name} ({type(error).__name__}). Check the name and the "
            f"connection, or fetch its {_WEIGHTS} elsewhere and give that file."
        ) from error


@contextmanager
def quietly() -> Iterator[None]:
    """These libraries log advice that is not for our users."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
