"""The paper's mixed supernet, whose output depends smoothly on the selection probabilities."""

from collections.abc import Callable

import torch
from torch import Tensor

from lutnas.nas.ccdnas.chain_decisions import ChainDecisions
from lutnas.nas.supernet.network import Supernet
from lutnas.spaces import Block
from lutnas.spaces.blocks import lower
from lutnas.spaces.layouts import OPERATORS, Link, widest_blocks


def mixed(supernet: Supernet, decisions: ChainDecisions, logs: Tensor, images: Tensor) -> Tensor:
    """Return the logits of all nine operators at full width, each channel scaled by its chance."""
    chain = decisions.chain
    chances = logs.exp()
    value = supernet.run(lower({"stem": chain.stem}), images)
    for link in decisions.links:
        gates = _masks(decisions, link, chances)
        outputs = [
            supernet.run(lower({link.position: block}), value, gates=gates) if block else value
            for block in widest_blocks(link)
        ]
        weights = chances[decisions.of(link)[0], : len(OPERATORS)]
        value = sum((w * each for w, each in zip(weights, outputs, strict=True)), torch.zeros(()))
    return supernet.run(lower(chain.widest_ending), value)


def _masks(decisions: ChainDecisions, link: Link, chances: Tensor) -> dict[str, Tensor]:
    _, expansion, width = decisions.of(link)
    source = decisions.input_of(link)
    inputs, outputs = link.input_widths, link.output_widths
    of_input = chances.new_ones(1) if source is None else chances[source, : len(inputs)]
    of_pairs = torch.outer(of_input, chances[expansion, : len(link.expansions)]).flatten()

    def inner(size: Callable[[Block], int]) -> Tensor:
        shapes = [max(shape for shape in link.offers if shape[0] == each) for each in inputs]
        blocks = [
            link.offers[shape][OPERATORS[-1].choice(each, shape[1], link.is_first)]
            for shape in shapes
            for each in link.expansions
        ]
        return _mask([size(block) for block in blocks if block], of_pairs)

    outer = _mask(outputs, chances[width, : len(outputs)])
    masks = {"conv": outer, "project": outer, "se_reduce": inner(lambda block: block.se_channels)}
    masks["depthwise"] = inner(lambda block: block.mid_channels)
    return {f"{link.position}.{role}": mask for role, mask in masks.items()}


def _mask(widths: list[int], chances: Tensor) -> Tensor:
    """Return, for each channel, the probability that the width includes it."""
    reaches = torch.arange(max(widths)) < torch.tensor(widths)[:, None]
    return (chances @ reaches.to(chances)).view(-1, 1, 1)
