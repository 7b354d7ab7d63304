"""A timm checkpoint as a donor: its shape, and its weights under our names. It needs no timm."""

import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from lutnas.errors import InputError
from lutnas.graph.ops import Activation
from lutnas.images.views import MEAN, STD
from lutnas.nas.pretrained.hub import read_config, read_weights
from lutnas.nas.pretrained.stock import IMAGENET_CLASSES
from lutnas.nas.supernet.network import Supernet
from lutnas.spaces import Architecture, Block, Domain
from lutnas.spaces.blocks import lower
from lutnas.spaces.donors import Donor, DonorSpace

# Weights do not tell strides, activations or padding, so only these families are taken.
_FAMILIES = re.compile(
    r"mobilenetv3_(small|large)_\d+|mobilenetv2_\d+d?|efficientnet_(b\d|lite\d)|(wide_)?resnet\d+(_2)?"
)
_STRIDES = (1, 2, 2, 2, 1, 2, 1)
_SMALL_STRIDES = (2, 2, 2, 1, 2)
_NORM = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "variance"}

Layers = dict[str, tuple[str, str | None]]  # by our role: timm's layer, and its batch norm
Part = tuple[Block, Layers]


class Pretrained(NamedTuple):
    """A donor and its weights, which include a classifier only if the checkpoint has one."""

    donor: Donor
    weights: dict[str, Tensor]


def read_donor(source: str, name: str | None = None) -> Pretrained:
    state = read_weights(source)
    config = read_config(source)
    architecture = str(config.get("architecture") or Path(source).name.partition(".")[0])
    try:
        is_stated = config or architecture.startswith("tf_")
        if is_stated and not _FAMILIES.fullmatch(architecture):
            raise ValueError(f"it is {config.get('model_type', architecture)}")
        parts = _resnet(state) if "conv1.weight" in state else _mobile(state)
        blocks, layers = zip(*parts, strict=True)
        own_name = re.sub(r"[^a-z0-9]+", "_", architecture.lower()).lstrip("0123456789_")[:32]
        donor = Donor(name or own_name or "donor", blocks)
        weights = _renamed(state, donor, layers)
    except (KeyError, IndexError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{source} cannot be a donor: {cause}. Give one of timm's MobileNetV3, MobileNetV2, "
            "EfficientNet or ResNet models, such as timm/resnet18.a1_in1k, and not a tf_ one."
        ) from None
    _take_our_input(weights, f"{donor.name}.stem.conv", config.get("pretrained_cfg", config))
    return Pretrained(donor, weights)


def frozen_donor(
    source: str, resolution: int, name: str | None = None
) -> tuple[Supernet, Architecture]:
    """Return a donor with its own statistics and ImageNet's classifier, and its whole network."""
    donor, weights = read_donor(source, name)
    space = DonorSpace.of((donor,), (resolution,))
    supernet = Supernet(Domain(space, resolution, IMAGENET_CLASSES), is_frozen=True)
    supernet.take(weights)
    return supernet, space.chain(donor.name, resolution).whole


def _mobile(state: dict[str, Tensor]) -> list[Part]:
    """Return the blocks of a MobileNet or an EfficientNet, each with timm's names of its layers."""
    is_v3 = "conv_head.bias" in state
    places = _places(state, r"blocks\.(\d+)\.(\d+)\.conv_dw")
    stages = 1 + places[-1][0]
    has_se = any(".se." in key for key in state)
    if stages not in ((5, 6) if is_v3 else (7,)) or (is_v3 and not has_se):
        raise ValueError(f"its {stages} stages are not those of a known network")
    outer: Activation = "hswish" if is_v3 else "silu" if has_se else "relu6"
    stem = Block("conv", 1, 3, len(state["conv_stem.weight"]), 0, 3, 2, 0, outer)
    parts: list[Part] = [(stem, {"conv": ("conv_stem", "bn1")})]
    for stage, index in places:
        at = f"blocks.{stage}.{index}."
        inputs = parts[-1][0].out_channels
        roles = {"depthwise": "conv_dw", "project": "conv_pw"}
        if f"{at}conv_pwl.weight" in state:
            roles = {"expand": "conv_pw", "depthwise": "conv_dw", "project": "conv_pwl"}
        layers: Layers = {
            role: (at + roles[role], f"{at}bn{number}") for number, role in enumerate(roles, 1)
        }
        if se := len(state.get(f"{at}se.conv_reduce.weight", ())):
            layers |= {f"se_{end}": (f"{at}se.conv_{end}", None) for end in ("reduce", "expand")}
        mid, _, kernel, _ = state[f"{at}conv_dw.weight"].shape
        outputs = len(state[f"{at}{roles['project']}.weight"])
        strides = _SMALL_STRIDES if stages == 5 else _STRIDES
        stride = strides[stage] if index == 0 else 1
        activation = "relu" if is_v3 and stage < stages - 3 else outer
        residual = stride == 1 and inputs == outputs
        block = Block("mbconv", 1, inputs, outputs, mid, kernel, stride, se, activation, residual)
        parts.append((block, layers))
    head = (f"blocks.{stages}.0.conv", f"blocks.{stages}.0.bn1") if is_v3 else ("conv_head", "bn2")
    width = len(state[f"{head[0]}.weight"])
    features = len(state["conv_head.weight"])
    parts.append((Block("conv", 1, outputs, width, activation=outer), {"conv": head}))
    parts.append((Block("pool", 1, width, width), {}))
    if is_v3:
        dense = Block("dense", 1, width, features, activation=outer)
        parts.append((dense, {"conv": ("conv_head", None)}))
    return [*parts, (Block("classifier", 1, features, 1), {"linear": ("classifier", None)})]


def _resnet(state: dict[str, Tensor]) -> list[Part]:
    """Return the blocks of a ResNet, each with timm's names of its layers."""
    width, _, kernel, _ = state["conv1.weight"].shape
    stem = Block("convpool", 1, 3, width, 0, kernel, 2, 0, "relu")
    parts: list[Part] = [(stem, {"conv": ("conv1", "bn1")})]
    for stage, index in _places(state, r"layer(\d)\.(\d+)\.conv1"):
        at = f"layer{stage}.{index}."
        is_basic = f"{at}conv3.weight" not in state
        residual = f"{at}downsample.0.weight" not in state
        roles = ["expand", "project"] if is_basic else ["expand", "middle", "project"]
        layers: Layers = {role: (f"{at}conv{n}", f"{at}bn{n}") for n, role in enumerate(roles, 1)}
        if not residual:
            layers["shortcut"] = (f"{at}downsample.0", f"{at}downsample.1")
        mid = len(state[f"{at}conv1.weight"])
        outputs = len(state[f"{at}conv{len(roles)}.weight"])
        stride = 2 if stage > 1 and index == 0 else 1
        shape = (width, outputs, mid, 3)
        block = Block("basic" if is_basic else "bottleneck", 1, *shape, stride, 0, "relu", residual)
        parts.append((block, layers))
        width = outputs
    classifier: Part = Block("classifier", 1, width, 1), {"linear": ("fc", None)}
    return [*parts, (Block("pool", 1, width, width), {}), classifier]


def _places(state: dict[str, Tensor], layer: str) -> list[tuple[int, int]]:
    """Return the stage and the index of each block with a layer that matches, in order."""
    found = (re.fullmatch(rf"{layer}\.weight", key) for key in state)
    places = sorted((int(match[1]), int(match[2])) for match in found if match)
    if not places:
        raise ValueError("its layers have other names")
    return places


def _renamed(
    state: dict[str, Tensor], donor: Donor, layers: tuple[Layers, ...]
) -> dict[str, Tensor]:
    """Return the weights under our names. Any tensor left over means it is another network."""
    left = dict(state)
    weights = {}
    for position, block, own in zip(donor.positions, donor.blocks, layers, strict=True):
        shapes = {node.name: node.weight_shape for node in lower({position: block}).nodes}
        for role, (layer, norm) in own.items():
            node = f"{position}.{role}"
            is_classifier = block.kind == "classifier"
            if is_classifier and f"{layer}.weight" not in left:
                continue
            weights[f"{node}.weight"] = weight = left.pop(f"{layer}.weight")
            if not is_classifier and weight.shape != shapes.get(node):
                raise ValueError(f"its {layer} has the shape {list(weight.shape)}")
            vectors = _NORM if norm else {"bias": "bias"}
            for theirs, ours in vectors.items():
                weights[f"{node}.{ours}"] = left.pop(f"{norm or layer}.{theirs}")
    if strays := [key for key in left if not key.endswith("num_batches_tracked")]:
        raise ValueError(f"{strays[0]} is no part of such a network")
    return weights


def _take_our_input(weights: dict[str, Tensor], stem: str, config: dict[str, list[float]]) -> None:
    """Fold another normalisation into the stem. That is exact but for the image's border."""
    mean = torch.tensor(config.get("mean", MEAN))
    std = torch.tensor(config.get("std", STD))
    weight = weights[f"{stem}.weight"]
    weights[f"{stem}.mean"] -= weight.sum((2, 3)) @ ((torch.tensor(MEAN) - mean) / std)
    weight *= (torch.tensor(STD) / std).view(3, 1, 1)
