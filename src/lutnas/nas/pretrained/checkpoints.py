"""timm's checkpoints that need no timm, since timm.toml has their shapes and layers' names."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from lutnas.graph import Node
from lutnas.graph.ops import Conv
from lutnas.spaces import Block
from lutnas.spaces.blocks import lower
from lutnas.spaces.donors import Donor

_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
_NORM_EPSILON = 1e-5


class Architecture(NamedTuple):
    """For each node that has weights, `layers` has timm's layer, and then any batch norm."""

    blocks: tuple[Block, ...]
    layers: list[list[str]]


@cache
def architectures() -> dict[str, Architecture]:
    tables = tomllib.loads(Path(__file__).with_name("timm.toml").read_text("utf-8"))
    return {
        name: Architecture(
            tuple(Block.from_key(key) for key, _, _ in rows),
            [
                [prefix + part for part in layer.split("+")]
                for _, prefix, layers in rows
                for layer in layers.split()
            ],
        )
        for name, rows in tables.items()
    }


def renamed(
    state: Mapping[str, Tensor], donor: Donor, architecture: Architecture
) -> dict[str, Tensor] | None:
    """Return the weights under our names, or None if they are those of another network.

    The classifier may be missing, or be for any number of classes.
    """
    *nodes, classifier = (node for node in lower(donor.placed(1, 1)).nodes if node.weight_shape)
    *layers, [last] = architecture.layers
    left = {key: value for key, value in state.items() if not key.endswith("num_batches_tracked")}
    weights: dict[str, Tensor] = {}
    try:
        for node, names in zip(nodes, layers, strict=True):
            own = _of_layer(node, left, *names)
            weights |= {f"{node.name}.{role}": tensor for role, tensor in own.items()}
    except (KeyError, ValueError):
        return None
    for role in ("weight", "bias"):
        if f"{last}.{role}" in left:
            weights[f"{classifier.name}.{role}"] = left.pop(f"{last}.{role}")
    return None if left else weights


def _of_layer(
    node: Node, state: dict[str, Tensor], layer: str, norm: str | None = None
) -> dict[str, Tensor]:
    """Take one node's tensors out of `state`, and return them by role."""
    weight = state.pop(f"{layer}.weight")
    if weight.shape != node.weight_shape:
        raise ValueError(layer)
    if not norm:
        return {"weight": weight, "bias": state.pop(f"{layer}.bias")}
    own = {ours: state.pop(f"{norm}.{theirs}") for ours, theirs in _NORM.items()}
    if isinstance(node.op, Conv) and node.op.norm:
        return {"weight": weight, **own}
    gain = own["scale"] / (own["variance"] + _NORM_EPSILON).sqrt()  # our dense layers have no norm
    return {"weight": weight * gain.view(-1, 1, 1, 1), "bias": own["bias"] - gain * own["mean"]}
