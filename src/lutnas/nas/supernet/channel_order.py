"""Putting the channels that matter most first, where the narrow subnets take theirs."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from lutnas.graph import INPUT, Graph, Node
from lutnas.nas.supernet.network import Supernet
from lutnas.spaces import Architecture


@torch.no_grad()
def sort_channels(
    supernet: Supernet, graph: Graph | None = None, usefulness: Mapping[str, Tensor] | None = None
) -> None:
    """Sort the channels in place, with the most useful first.

    Nodes that `usefulness` names are sorted by it, and others by the L1 norm of their readers.

    The output of `graph`, by default the largest subnet, is unchanged.
    """
    domain = supernet.domain
    weights = supernet.weights
    graph = graph or Architecture.largest(domain.space, domain.resolution).graph(domain.classes)
    group_of = _tied_channels(graph)
    main_path = set(graph.main_path())
    writers, readers = defaultdict(list), defaultdict(list)
    for node in graph.nodes:
        if node.weight_shape:
            writers[group_of[node.name]].append(node)
        if _mixes_channels(node):
            readers[group_of[node.inputs[0]]].append(node)
    del readers[group_of[INPUT]]

    known = {group_of[name]: values for name, values in (usefulness or {}).items()}
    for group, nodes in readers.items():
        judges = [node for node in nodes if node in main_path] or nodes
        columns = [weights[f"{node.name}.weight"].transpose(0, 1).flatten(1) for node in judges]
        worth = known.get(group, torch.cat(columns, 1).abs().sum(1))
        order = worth.argsort(descending=True, stable=True)
        for node in nodes:
            weight = weights[f"{node.name}.weight"]
            weight.copy_(weight[:, order])
        for node in writers[group]:
            for role in ("weight", "bias", "scale", "mean", "variance"):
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
