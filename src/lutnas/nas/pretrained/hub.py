"""Weights by a Hugging Face name, or from a file or folder of the user's."""

import logging
import re
from pathlib import Path

import torch
from torch import Tensor

from lutnas.errors import InputError, RunError

_WEIGHTS = "model.safetensors"
_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+|(mobilenet|resnet)[\w-]*\.[\w-]+")
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


def read_weights(source: str) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    path = _locate(source)
    try:
        if path.suffix.lower() == ".safetensors":
            return {key: value.float() for key, value in load_file(path).items()}
        saved = torch.load(path, map_location="cpu", weights_only=True)
        state = saved.get("state_dict", saved)
        return {key.removeprefix("module."): value.float() for key, value in state.items()}
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(
            f"{path} holds no plain weights ({type(error).__name__}). "
            "Give a .safetensors file, or a state_dict that torch.save wrote."
        ) from None


def is_obtainable(source: str) -> bool:
    try:
        return _locate(source).exists()
    except RunError:
        return False


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        for name in (_WEIGHTS, "pytorch_model.bin"):
            if (path / name).is_file():
                return path / name
        raise InputError(f"{source} holds no {_WEIGHTS}. Give the file of weights itself.")
    is_in_folder = "/" in source and path.parent.is_dir() and not source.startswith("timm/")
    is_local = path.suffix.lower() in _SUFFIXES or is_in_folder
    if is_local or not _HUB_NAME.fullmatch(source):
        raise InputError(
            f"There is no file {source}. Check the path, or give a name on the Hugging Face hub, "
            "such as timm/resnet18.a1_in1k."
        )
    return _download(source if "/" in source else f"timm/{source}")


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(name, _WEIGHTS), str):
        return Path(cached)
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(name, _WEIGHTS, etag_timeout=5))
    except Exception as error:  # the hub, its HTTP client and the disk each have their own
        raise RunError(
            f"Cannot download {name} ({type(error).__name__}). Check the name and the "
            f"connection, or fetch its {_WEIGHTS} elsewhere and give that file."
        ) from error
    finally:
        logger.setLevel(level)
