"""What each rewrite costs a donor once it is repaired, and the least harmful set that fits."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from lutnas.nas.rewriting.repair import Exact, repaired
from lutnas.nas.rewriting.whole import Whole, output_of
from lutnas.nas.search.solver import best_in_chain
from lutnas.nas.training.heads import left_out_residuals
from lutnas.spaces import Architecture, Choice, Limit
from lutnas.spaces.blocks import lower
from lutnas.spaces.donor_chain import DonorChain

# The share of the outputs' variance that is lost, by position and choice. An absent one is 0.
Damage = Mapping[tuple[str, Choice], float]

LEAST_GAIN = 0.005  # as damage, for which a rewrite is worth its tuning
TYPICAL_RESOLUTION = 128  # at which damage is measured
_DETAIL = 39  # px
_FITTED = 40  # images, that a block is repaired on
_TESTED = 24  # others, that it is then tested on
_PROBE_PENALTY = 0.1


@torch.no_grad()
def measure_damage(whole: Whole, advance: Callable[[], None]) -> Damage:
    """Make each rewrite alone, and measure how far it moves the outputs."""
    chain = whole.chain
    blocks = whole.blocks
    outputs, variance = outputs_and_variance(whole)
    tested = slice(-_TESTED, None)
    source = whole.images
    damage = {}
    for number, link in enumerate(chain.links):
        position = link.position
        own = whole.model({position: blocks[position]})
        exact = Exact.of(own, source[:_FITTED])
        rest = whole.model(dict(list(blocks.items())[number + 1 :]))
        for choice, block in list(chain.options[number].items())[:-1]:  # the last is the whole one
            found = source[tested]
            if block:
                rewritten, _ = repaired(exact, lower({position: block}), source[:_FITTED])
                found = output_of(rewritten, found)
            errors = _contrasts(output_of(rest, found)) - outputs[tested]
            damage[position, choice] = float(errors.var(0).sum()) / variance
        for choice, block in chain.ends[number].items():
            last = source
            if block:
                rewritten, _ = repaired(exact, lower({position: block}), source[:_FITTED])
                last = output_of(rewritten, source)
            damage[position, choice] = _unexplained(last.mean((2, 3)), outputs) / variance
        source = output_of(own, source)
        advance()
    # A probe on few images misses some of the outputs even at the whole network's end.
    floor = _unexplained(source.mean((2, 3)), outputs) / variance
    return {
        (position, choice): max(value - floor, 1e-4) if choice.ends else value
        for (position, choice), value in damage.items()
    }


@torch.no_grad()
def outputs_and_variance(whole: Whole) -> tuple[Tensor, float]:
    """Return the whole donor's centred outputs, and the variance that damage is a share of."""
    outputs = _contrasts(output_of(whole.model(whole.blocks), whole.images))
    return outputs, float(outputs.var(0).sum()) + 1e-12


def blur(resolution: int) -> float:
    """Return what a donor loses at this resolution against a very high one, as damage."""
    return (_DETAIL / resolution) ** 2


def least_damaged(
    chain: DonorChain, damage: Damage, limits: Sequence[Limit]
) -> Architecture | None:
    """Return the network with the least total damage within the limits, or None if none fits."""
    return best_in_chain(
        chain, lambda block: 0, limits, lambda link, c: -damage.get((link.position, c), 0)
    )


def total_damage(chain: DonorChain, damage: Damage, arch: Architecture) -> float:
    pairs = zip(chain.links, arch.stages[0], strict=True)
    return sum(damage.get((link.position, choice), 0) for link, choice in pairs)


def _contrasts(logits: Tensor) -> Tensor:
    return logits - logits.mean(1, keepdim=True)


def _unexplained(features: Tensor, outputs: Tensor) -> float:
    """Return the variance of the outputs that a linear probe of these features misses."""
    spread = features.std(0)
    standard = (features - features.mean(0)) / (spread + spread.mean() + 1e-9)
    residuals = left_out_residuals(standard, outputs - outputs.mean(0), _PROBE_PENALTY)
    return float(residuals.var(0).sum())
