"""A donor and its weights, from a timm checkpoint or from an ONNX file."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lutnas.errors import InputError
from lutnas.images.views import MEAN, STD
from lutnas.nas.pretrained import checkpoints
from lutnas.nas.pretrained.hub import read_config, read_weights
from lutnas.nas.pretrained.modules import exported, timm_network
from lutnas.nas.pretrained.own_model import OwnModel, is_own_model
from lutnas.nas.pretrained.stock import IMAGENET_CLASSES
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.unfold import unfolded
from lutnas.runtimes.model import Model, renormalised
from lutnas.spaces import Architecture, Domain
from lutnas.spaces.donors import Donor, DonorSpace


class Pretrained(NamedTuple):
    """A donor's weights include a classifier only if its source has one.

    An ONNX file has its batch norm folded away. `folded` is then the model as it came.
    """

    donor: Donor
    weights: dict[str, Tensor]
    folded: Model | None = None


def read_donor(source: str, name: str | None = None) -> Pretrained:
    try:
        if is_own_model(source):
            return _imported(OwnModel.read(source), name)
        return _of_checkpoint(source, name)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{source} cannot be a donor: {error}. Give a convolutional classifier as an ONNX "
            "file, or one of timm's, such as timm/resnet18.a1_in1k."
        ) from None


def frozen_donor(
    source: str, resolution: int, name: str | None = None
) -> tuple[Supernet, Architecture]:
    """Return a donor with its own statistics and ImageNet's classifier, and its whole network."""
    donor, weights, _ = read_donor(source, name)
    space = DonorSpace.of((donor,), (resolution,))
    supernet = Supernet(Domain(space, resolution, IMAGENET_CLASSES), is_frozen=True)
    supernet.take(weights)
    return supernet, space.chain(donor.name, resolution).whole


def timm_file(source: str) -> Path:
    """Return an ONNX file of a timm checkpoint, or raise ValueError."""
    config = read_config(source)
    architecture = _stated_architecture(source, config)
    return exported(timm_network(architecture, read_weights(source), config), architecture)


def _of_checkpoint(source: str, name: str | None) -> Pretrained:
    state = read_weights(source)
    config = read_config(source)
    if "model_type" in config:
        raise ValueError(f"it is {config['model_type']}")
    stated = _stated_architecture(source, config)
    # Weights do not tell their padding, so a tf_ network would pass for the usual one.
    is_unknown = not config and not stated.startswith("tf_")
    for known, architecture in checkpoints.architectures().items():
        if known == stated or is_unknown:
            donor = Donor(name or _short_name(stated), architecture.blocks)
            weights = checkpoints.renamed(state, donor, architecture)
            if weights:
                _take_our_input(weights, donor, config.get("pretrained_cfg", config))
                return Pretrained(donor, weights)
    return _imported(OwnModel.read(timm_file(source)), name)


def _stated_architecture(source: str, config: dict[str, Any]) -> str:
    return str(config.get("architecture") or Path(source).name.partition(".")[0])


def _imported(own: OwnModel, name: str | None) -> Pretrained:
    from lutnas.nas.importer.imported import imported

    if own.file.runtime.name != "onnxruntime":
        raise ValueError("only ONNX files are imported")
    if len(set(own.sides)) > 1:
        raise ValueError("its input is not square")
    own.check()
    name = name or _short_name(own.path.name.partition(".")[0])
    donor, model, gain, shift = imported(own.path, own.feed, name)
    mean, std = own.normalisation
    model = renormalised(model, (mean - shift * std / gain, std / gain), (MEAN, STD))
    return Pretrained(donor, unfolded(model), model)


def _short_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).lstrip("0123456789_")[:32] or "donor"


def _take_our_input(weights: dict[str, Tensor], donor: Donor, config: dict[str, Any]) -> None:
    """Fold another normalisation into the stem. That is exact but for the image's border."""
    stem = f"{donor.name}.stem.conv"
    mean = torch.tensor(config.get("mean", MEAN))
    std = torch.tensor(config.get("std", STD))
    weight = weights[f"{stem}.weight"]
    weights[f"{stem}.mean"] -= weight.sum((2, 3)) @ ((torch.tensor(MEAN) - mean) / std)
    weight *= (torch.tensor(STD) / std).view(3, 1, 1)
