"""DINOv2's weights under our names, for any depth and resolution of its space."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.graph import Node
from lutnas.runtimes.model import Model, Parameters
from lutnas.spaces import Architecture
from lutnas.spaces.transformer import HEAD_CHANNELS

_OUTER = {"stem.conv": "embeddings.patch_embeddings.projection", "readout.norm": "layernorm"}
_IN_A_LAYER = {
    "attention_norm": "norm1",
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "output": "attention.output.dense",
    "norm": "norm2",
    "expand": "mlp.fc1",
    "project": "mlp.fc2",
}
_LAYER_SCALES = {"output": "layer_scale1", "project": "layer_scale2"}


def body_of(state: Mapping[str, Tensor], arch: Architecture) -> Model:
    """Return the network up to its features. `state` is a checkpoint of `transformers`."""
    graph = arch.graph(1)
    body = graph.without_classifier()
    weights = {}
    for node in body.nodes:
        if node.weight_shape:
            tensors = _parameters(state, node)
            weights[node.name] = Parameters(*(each.contiguous().numpy() for each in tensors))
    return Model(body, weights)


def _parameters(state: Mapping[str, Tensor], node: Node) -> tuple[Tensor, Tensor]:
    _, position, role = node.name.split(".")
    if role == "embed":
        return _embedding(state, node.source.size).T, torch.zeros(node.shape.channels)
    if name := _OUTER.get(f"{position}.{role}"):
        return state[f"{name}.weight"], state[f"{name}.bias"]
    layer = f"encoder.layer.{int(position.removeprefix('block')) - 1}"
    weight = state[f"{layer}.{_IN_A_LAYER[role]}.weight"]
    bias = state[f"{layer}.{_IN_A_LAYER[role]}.bias"]
    if role == "query":
        return weight / math.sqrt(HEAD_CHANNELS), bias / math.sqrt(HEAD_CHANNELS)
    if role in _LAYER_SCALES:
        scale = state[f"{layer}.{_LAYER_SCALES[role]}.lambda1"]
        return weight * scale[:, None], bias * scale
    return weight, bias


def _embedding(state: Mapping[str, Tensor], across: int) -> Tensor:
    """Return a row for each patch's position, resized to this many across, and the class token."""
    [positions] = state["embeddings.position_embeddings"]
    class_token = state["embeddings.cls_token"][0] + positions[:1]
    stored_across = math.isqrt(len(positions) - 1)
    grid = positions[1:].T.reshape(1, -1, stored_across, stored_across)
    grid = functional.interpolate(grid, across, mode="bicubic")
    return torch.cat([grid[0].flatten(1).T, class_token])
