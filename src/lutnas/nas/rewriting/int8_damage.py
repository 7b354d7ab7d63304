"""What each block loses in int8, as damage. A hard-swish loses more than a ReLU."""

from collections import defaultdict

from lutnas.nas.int8 import clipped
from lutnas.nas.rewriting.damage import Damage, outputs_and_variance
from lutnas.nas.rewriting.whole import Whole
from lutnas.runtimes.model import Model, before_activation
from lutnas.runtimes.quantise import calibrated

_IMAGES = 16


def int8_damage(whole: Whole) -> Damage:
    """Return the noise that rounding adds in each block, with its own activations or with ReLU."""
    chain = whole.chain
    with_relu = []
    for offer in chain.options:
        own = [*offer][-1]
        relu = own._replace(relu=True)
        with_relu.append(relu if relu in offer else own)
    noise = {False: _noise_by_block(whole.model(whole.blocks), whole)}
    if any(choice.relu for choice in with_relu):
        noise[True] = _noise_by_block(whole.rewritten(chain.architecture(with_relu)), whole)
    _, variance = outputs_and_variance(whole)
    return {
        (link.position, choice): noise[choice.relu][link.position] / variance
        for link, options, ends in zip(chain.links, chain.options, chain.ends, strict=True)
        for choice, block in (options | ends).items()
        if block
    }


def _noise_by_block(model: Model, whole: Whole) -> dict[str, float]:
    images = whole.images[:_IMAGES]
    balanced, calibration = calibrated(model, images.numpy())
    by_map = clipped(balanced, calibration, images).noise
    by_block: dict[str, float] = defaultdict(float)
    for node in balanced.graph.nodes:
        maps = {node.name, before_activation(node)}
        by_block[node.block] += sum(by_map.get(name, 0) for name in maps)
    return by_block
