"""Convolutions for training, with short cuts for the small maps where torch's CPU code is slow."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.graph.ops import Conv

_SMALL_MAP = 4


def convolve(source: Tensor, weight: Tensor, conv: Conv) -> Tensor:
    size = source.shape[2]
    if source.is_cpu and size <= _SMALL_MAP and not torch.is_autocast_enabled("cpu"):
        if conv.kernel == (1, 1) and conv.stride == conv.groups == 1:
            rows = functional.linear(source.permute(0, 2, 3, 1), weight.flatten(1))
            return rows.permute(0, 3, 1, 2)
        if conv.depthwise and (conv.kernel[0] > 3 or size < 3):
            result: Tensor = _SmallDepthwise.apply(source, weight, conv.stride)  # type: ignore[no-untyped-call]
            return result
    return functional.conv2d(source, weight, None, conv.stride, conv.margins, 1, conv.groups)


class _SmallDepthwise(torch.autograd.Function):
    """A tap's gradient is the sum over the pairs of positions that it joins."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(source, weight)
        ctx.stride = stride
        return functional.conv2d(source, weight, None, stride, weight.shape[2] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        source, weight = ctx.saved_tensors
        [gradient] = gradients
        kernel = weight.shape[2]
        size = source.shape[2]
        extra = (size - 1) % ctx.stride
        to_source = functional.conv_transpose2d(
            gradient, weight, None, ctx.stride, kernel // 2, extra, len(weight)
        )
        outputs, inputs = (
            each.flatten(2).permute(1, 2, 0).contiguous() for each in (gradient, source)
        )
        pairs = torch.bmm(outputs, inputs.mT).flatten(1)
        to_weight = pairs @ _taps(size, kernel, ctx.stride).to(pairs.dtype)
        return to_source, to_weight.view(weight.shape), None


@cache
def _taps(size: int, kernel: int, stride: int) -> Tensor:
    """Return a row for each pair of output and input positions, marking the tap between them."""
    offsets = torch.arange(size) - torch.arange(0, size, stride)[:, None] + kernel // 2
    line = (offsets[..., None] == torch.arange(kernel)).float()
    return torch.einsum("aik,bjl->abijkl", line, line).reshape(-1, kernel**2)
