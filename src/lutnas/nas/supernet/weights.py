"""Changing a supernet's weights in place: sorting its channels, and embedding a trained network."""

import re
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.graph import INPUT, Graph, Node
from lutnas.nas.supernet.network import Supernet
from lutnas.spaces import Architecture

_SE = {"se.conv_reduce": "se_reduce", "se.conv_expand": "se_expand"}
_FIRST = {"conv_dw": "depthwise", "bn1": "depthwise", "conv_pw": "project", "bn2": "project", **_SE}
_SEARCHED = {
    "conv_pw": "expand",
    "bn1": "expand",
    "conv_dw": "depthwise",
    "bn2": "depthwise",
    "conv_pwl": "project",
    "bn3": "project",
    **_SE,
}
_OUTER = {
    "conv_stem": "stem.conv",
    "bn1": "stem.conv",
    "conv_head": "features.conv",
    "classifier": "classifier.linear",
}


@torch.no_grad()
def sort_channels(supernet: Supernet) -> None:
    """Sort the channels in place, with the most useful first, where narrow subnets take theirs.

    They go by the L1 norm of their readers. The output of the largest subnet is unchanged.
    """
    domain = supernet.domain
    weights = supernet.weights
    graph = Architecture.largest(domain.space, domain.resolution).graph(domain.classes)
    group_of = _tied_channels(graph)
    main_path = set(graph.main_path())
    writers, readers = defaultdict(list), defaultdict(list)
    for node in graph.nodes:
        if node.weight_shape:
            writers[group_of[node.name]].append(node)
        if _mixes_channels(node):
            readers[group_of[node.inputs[0]]].append(node)
    del readers[group_of[INPUT]]

    for group, nodes in readers.items():
        judges = [node for node in nodes if node in main_path] or nodes
        columns = [weights[f"{node.name}.weight"].transpose(0, 1).flatten(1) for node in judges]
        worth = torch.cat(columns, 1).abs().sum(1)
        order = worth.argsort(descending=True, stable=True)
        for node in nodes:
            weight = weights[f"{node.name}.weight"]
            weight.copy_(weight[:, order])
        for node in writers[group]:
            for role in ("weight", "bias", "scale"):
                rows = weights.get(f"{node.name}.{role}")
                if rows is not None:
                    rows.copy_(rows[order])


def _mixes_channels(node: Node) -> bool:
    return bool(node.weight_shape) and not node.is_depthwise


def _tied_channels(graph: Graph) -> dict[str, str]:
    """Return each map's group. A group's maps must share one order of channels.

    Maps are tied when they are added, scaled or filtered channel by channel.
    """
    group_of = {INPUT: INPUT}
    for node in graph.nodes:
        tied = set() if _mixes_channels(node) else {group_of[name] for name in node.inputs}
        group_of = {name: node.name if group in tied else group for name, group in group_of.items()}
        group_of[node.name] = node.name
    return group_of


class MisfitError(ValueError):
    pass


def from_timm(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return timm's MobileNetV3 weights under our names, without the running statistics."""
    renamed = {}
    for key, tensor in state.items():
        layer, _, role = key.rpartition(".")
        if role not in ("weight", "bias"):
            continue
        node = _OUTER.get(layer)
        if match := re.fullmatch(r"blocks\.(\d+)\.(\d+)\.(.+)", layer):
            stage, index, part = match.groups()
            if f"blocks.{stage}.{index}.conv.weight" in state:
                node = "head.conv"
            elif (stage, index) == ("0", "0") and part in _FIRST:
                node = f"first.{_FIRST[part]}"
            elif part in _SEARCHED:
                node = f"stage{stage}.{index}.{_SEARCHED[part]}"
        if not node:
            raise MisfitError(f"{key} is no part of a MobileNetV3")
        is_scale = role == "weight" and tensor.ndim == 1
        renamed[f"{node}.{'scale' if is_scale else role}"] = tensor.float()
    return renamed


@torch.no_grad()
def embed(supernet: Supernet, donor: Mapping[str, Tensor], with_classifier: bool) -> None:
    """Copy the donor into a fresh supernet, so that the largest subnet computes the same.

    The donor's channels come first, and read no others.
    """
    own = supernet.weights
    domain = supernet.domain
    for name, tensor in donor.items():
        if name.startswith("classifier.") and not with_classifier:
            continue
        if re.search(r"\.to\d+$", name):
            if name in own:
                own[name].copy_(tensor)
            continue
        if name not in own or any(
            a > b for a, b in zip(tensor.shape, own[name].shape, strict=True)
        ):
            raise MisfitError(f"there is no room for its {name}, of shape {list(tensor.shape)}")
        target = own[name][: len(tensor)].zero_()
        if tensor.ndim == 4:
            tensor = functional.pad(tensor, [(target.shape[2] - tensor.shape[2]) // 2] * 4)
        if tensor.ndim > 1:
            target = target[:, : tensor.shape[1]]
        target.copy_(tensor)

    largest = Architecture.largest(domain.space, domain.resolution)
    for position, block in largest.blocks(domain.classes).items():
        layers = [f"{position}.{n.name.partition('.')[2]}" for n in block.graph.nodes if n.params]
        missing = [layer for layer in layers if f"{layer}.weight" not in donor]
        is_silent = missing == layers and block.residual  # a fresh one is the identity
        if missing and not is_silent and position != "classifier":
            raise MisfitError(f"it has no {missing[0]}")
