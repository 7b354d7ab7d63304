"""A PyTorch module, or any of timm's networks, as an ONNX file for the importer."""

import copy
import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from lutnas._util.home import cache_folder, cached
from lutnas.errors import InputError
from lutnas.nas.pretrained.hub import quietly
from lutnas.nas.pretrained.own_model import USUAL_SIDE


def with_module_files(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with a file in place of each module."""
    return {
        name: str(exported(value)) if isinstance(value, nn.Module) else value
        for name, value in options.items()
    }


def exported(module: nn.Module, name: str | None = None) -> Path:
    """Return a file in the cache that holds the module. One of timm's has its own size and mean."""
    name = name or type(module).__name__
    settings = getattr(module, "pretrained_cfg", {})
    digest = hashlib.sha256(repr((module, settings)).encode())
    for tensor in module.state_dict().values():
        digest.update(tensor.detach().cpu().float().numpy().tobytes())
    path = cache_folder("models") / f"{name}.{digest.hexdigest()[:16]}.onnx"
    cached("models", path.name, lambda: _as_onnx(module, name, settings))
    if not path.is_file():
        raise InputError(f"Cannot write {path}. Free some space, or set LUTNAS_HOME to a folder.")
    return path


def timm_network(
    architecture: str, state: Mapping[str, Tensor], config: Mapping[str, Any]
) -> nn.Module:
    """Return timm's network with these weights, or raise ValueError with the cause."""
    timm = _import_timm()
    if not timm.is_model(architecture):
        raise ValueError(f"timm has no network called {architecture}")
    options = config.get("model_args", {})
    network: nn.Module = timm.create_model(architecture, **options)
    settings: Any = network.pretrained_cfg
    classifier = f"{settings['classifier']}.weight"
    if classifier in state:
        options = options | {"num_classes": len(state[classifier])}
        network = timm.create_model(architecture, **options)
    try:
        missing, strays = network.load_state_dict(state, strict=False)
    except RuntimeError:
        raise ValueError(f"its tensors have other shapes than those of {architecture}") from None
    missing = [key for key in missing if not key.startswith(f"{settings['classifier']}.")]
    if missing or strays:
        raise ValueError(f"it is not {architecture}, by its {[*strays, *missing][0]}")
    network.pretrained_cfg = settings | config.get("pretrained_cfg", {})
    return network


def _import_timm() -> ModuleType:
    try:
        import timm
    except Exception as error:  # a torchvision that does not match torch raises RuntimeError
        raise ValueError(
            f"it is not built in, and timm does not load ({type(error).__name__}). "
            "For all of timm's networks, run: pip install timm"
        ) from None
    found: ModuleType = timm
    return found


def _as_onnx(module: nn.Module, name: str, settings: Mapping[str, Any]) -> bytes:
    side = settings.get("input_size", [USUAL_SIDE])[-1]
    try:
        with quietly(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            own = copy.deepcopy(module).cpu().float().eval()
            program = torch.onnx.export(own, (torch.zeros(1, 3, side, side),), verbose=False)
    except Exception as error:  # the exporter passes on whatever the module raises
        reason = str(error.__cause__ or error).partition("\n")[0][:200]
        raise InputError(
            f"{name} could not be exported for an image of {side} px ({reason}). "
            "Export it to ONNX yourself, and give that file."
        ) from None
    assert program
    model = program.model_proto
    for key in settings.keys() & {"mean", "std"}:
        model.metadata_props.add(key=key, value=json.dumps(settings[key]))
    return bytes(model.SerializeToString())
