"""The Zen-score (Lin et al., ICCV 2021), and an additive surrogate that needs no forward pass."""

import math
from functools import cache
from itertools import takewhile
from zlib import crc32

from lutnas.graph import Node
from lutnas.graph.ops import Conv, Pool
from lutnas.spaces import Architecture, Block

PERTURBATION = 0.01
NORM_EPSILON = 1e-3
# The mean squared slope of each activation under a standard normal input.
_SQUARED_SLOPE = {"none": 1.0, "relu": 0.5, "relu6": 0.5, "hswish": 0.3585, "silu": 0.3795}


def zen_score(arch: Architecture) -> float:
    """Return the log of how much the network magnifies a small change of its input.

    The network has random weights, and no residuals or squeeze-excite.
    """
    import torch
    from torch.nn import functional

    from lutnas.runtimes.pytorch.module import ACTIVATIONS, one_thread

    def normal(shape: tuple[int, ...], name: str) -> torch.Tensor:
        # Seeding by name gives similar networks the same draws, so they compare with less noise.
        generator = torch.Generator().manual_seed(crc32(name.encode()))
        return torch.randn(shape, generator=generator).contiguous(memory_format=torch.channels_last)

    layers = _feature_layers(arch)
    last_node, _ = layers[-1]
    batch = _batch_size(last_node.shape.size)
    shape = (batch, 3, arch.resolution, arch.resolution)
    with torch.inference_mode(), one_thread():
        images = normal(shape, "images")
        maps = [images, images + PERTURBATION * normal(shape, "change")]
        log_scale = 0.0
        for node, conv in layers:
            weight = normal(node.weight_shape, node.name)
            for index, source in enumerate(maps):
                raw = functional.conv2d(
                    source, weight, None, conv.stride, conv.margins, 1, conv.groups
                )
                mean, variance = torch.zeros(conv.channels), torch.zeros(conv.channels)
                # With momentum 1 the running statistics are this batch's.
                normed = functional.batch_norm(
                    raw, mean, variance, training=True, momentum=1.0, eps=NORM_EPSILON
                )
                maps[index] = ACTIVATIONS[conv.activation](normed)
                if index == 0:
                    count = raw.numel() / conv.channels
                    log_scale += 0.5 * math.log(float(variance.mean()) * (count - 1) / count)
        change = float((maps[0] - maps[1]).abs_().sum()) / batch
    return math.log(change) + log_scale


@cache
def additive_score(block: Block) -> float:
    """Return a block's share of the Zen-score, up to a constant for the whole network.

    A convolution with N(0, 1) weights multiplies the variance of a change by its fan-in, padding
    aside, and an activation by its mean squared slope.
    """
    gains = (
        node.fan_in * _unpadded_share(node, node.op) * _SQUARED_SLOPE[node.op.activation]
        for node in block.graph.main_path()
        if isinstance(node.op, Conv) and node.op.norm
    )
    return sum(0.5 * math.log(gain) for gain in gains)


def _unpadded_share(node: Node, conv: Conv) -> float:
    """Return the share of a convolution's taps that fall on the map and not on its padding."""
    size = node.source.size
    radius = conv.margins[0]
    centres = range(0, size, conv.stride)
    taps = sum(min(centre + radius, size - 1) - max(centre - radius, 0) + 1 for centre in centres)
    return (taps / (len(centres) * conv.kernel[0])) ** 2


def _feature_layers(arch: Architecture) -> list[tuple[Node, Conv]]:
    """Return the convolutions on the main path, up to the global pooling."""
    path = arch.graph(classes=1).main_path()
    before_pooling = takewhile(lambda node: not isinstance(node.op, Pool), path)
    return [(node, node.op) for node in before_pooling if isinstance(node.op, Conv)]


def _batch_size(last_size: int) -> int:
    """Return 16, or fewer large images if batch norm still gets about 200 values a channel."""
    return min(16, max(2, round(200 / last_size**2)))
