"""Cutting a donor where it hurts least."""

from collections.abc import Mapping, Sequence
from random import Random

import torch
from torch import Tensor

from lutnas.nas.search.solver import best_in_chain
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.weights import sort_channels
from lutnas.spaces import Architecture, Limit
from lutnas.spaces.donors import DonorChain

DEEPEST = 0.6  # of a donor's cost. Below that, a lower resolution or a smaller donor does better
_MIDDLES = (".expand", ".depthwise", ".middle")

Damage = Mapping[str, Tensor]


def sort_by_usefulness(supernet: Supernet, chain: DonorChain, images: Tensor, outputs: int) -> None:
    """Sort the blocks' middle channels by how much the outputs change with each."""
    graph = chain.whole.graph(outputs)
    generator = torch.Generator().manual_seed(0)
    gates = {
        node.name: images.new_ones(len(images), node.shape.channels, 1, 1).requires_grad_()
        for node in graph.nodes
        if node.name.endswith(_MIDDLES)
    }
    result = supernet.run(graph, images, gates=gates)
    direction = torch.randn(result.shape, generator=generator).to(result.device)
    slopes = torch.autograd.grad((result * direction).sum(), list(gates.values()))
    usefulness = {name: s.square().sum((0, 2, 3)) for name, s in zip(gates, slopes, strict=True)}
    sort_channels(supernet, graph, usefulness)


@torch.no_grad()
def measure_damage(
    supernet: Supernet, chain: DonorChain, images: Tensor, outputs: int
) -> dict[str, Tensor]:
    """Return, by position, the mean squared change of the outputs with each cut made alone."""
    [whole] = chain.whole.stages
    wanted = supernet.run(chain.whole.graph(outputs), images)
    damage = {}
    for index, (link, offer) in enumerate(zip(chain.links, chain.options, strict=True)):
        changes = []
        for choice in list(offer)[:-1]:  # the last choice is the uncut block
            arch = chain.architecture([*whole[:index], choice, *whole[index + 1 :]])
            result = supernet.run(arch.graph(outputs), images)
            changes.append((result - wanted).square().mean())
        damage[link.position] = torch.tensor([*changes, 0.0])
    return damage


def least_damaged(
    chain: DonorChain, damage: Damage, limits: Sequence[Limit], rng: Random | None = None
) -> Architecture | None:
    """Return the least damaged cut within the limits, or None if none fits.

    `rng` adds noise to the damage, so that training also meets the cuts that other devices prefer.
    """
    harm = {
        (link.position, choice): value * (rng.lognormvariate(0, 0.5) if rng else 1)
        for link, offer in zip(chain.links, chain.options, strict=True)
        for choice, value in zip(offer, damage[link.position].tolist(), strict=True)
    }
    return best_in_chain(chain, lambda block: 0, limits, lambda link, c: -harm[link.position, c])
