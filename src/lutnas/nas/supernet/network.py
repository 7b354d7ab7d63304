"""The supernet: a subnet's graph, run on the leading channels of shared weights.

It keeps no batch-norm statistics, since they would be wrong for any one subnet. It normalises by
each batch, and `subnets.extract` measures a subnet's own. A frozen one keeps its donors' instead.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import copy
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.graph import INPUT, Graph, Node
from lutnas.graph.ops import Conv
from lutnas.runtimes.pytorch.module import ACTIVATIONS, compute
from lutnas.spaces import Architecture, Domain
from lutnas.spaces.blocks import lower

NORM_EPSILON = 1e-5
DROPOUT = 0.1
_SHRINK = 0.3  # before a batch norm, smaller weights compute the same and turn faster

Watcher = Callable[[str, Tensor], None]
_SMALL_MAP = 4


class Supernet:
    """`weights` holds, for a node, `.weight`, `.bias`, batch norm's `.scale`, and `.toK`.

    A frozen one also holds `.mean` and `.variance`. `feature_targets` counts the outputs after
    the classes, which only training reads.
    """

    def __init__(
        self, domain: Domain, seed: int = 0, feature_targets: int = 0, is_frozen: bool = False
    ) -> None:
        self.domain = domain
        self.outputs = domain.classes + feature_targets
        self.is_frozen = is_frozen
        self.weights: dict[str, Tensor] = {}
        self._kernels: dict[str, list[int]] = {}  # from the largest down
        generator = torch.Generator().manual_seed(seed)
        variants = defaultdict(list)
        for position, block in domain.space.layout(domain.resolution, self.outputs).placements():
            for node in lower({position: block}).nodes:
                if node.weight_shape:
                    variants[node.name].append(node)
        for name, nodes in variants.items():
            self._add_layer(name, nodes, generator)
        for position, block in domain.layout.placements():
            # It starts as the identity, so that subnets of any depth start alike.
            if block.residual and not block.layers:
                self.weights[f"{position}.project.scale"].zero_()

    @property
    def device(self) -> torch.device:
        return next(iter(self.weights.values())).device

    def to(self, device: torch.device) -> "Supernet":
        return self.load(self.weights, device)

    def load(self, weights: dict[str, Tensor], device: torch.device | str = "cpu") -> "Supernet":
        for name, own in self.weights.items():
            if weights[name].shape != own.shape:
                raise ValueError(f"{name} has the shape {list(weights[name].shape)}")
        self.weights = {name: weights[name].detach().to(device, copy=True) for name in self.weights}
        return self

    def holding(self, weights: Mapping[str, Tensor]) -> "Supernet":
        """Return a supernet of one network with these weights, which is frozen if this one is."""
        other = copy(self)
        other._kernels = defaultdict(list)
        other.weights = {
            name: each.to(self.device)
            for name, each in weights.items()
            if self.is_frozen or not name.endswith((".mean", ".variance"))
        }
        return other

    def take(self, weights: Mapping[str, Tensor]) -> None:
        """Copy the weights that have a place here. A classifier of another size has none."""
        for name, own in self.weights.items():
            if name in weights and weights[name].shape == own.shape:
                own.copy_(weights[name])

    def __call__(
        self,
        arch: Architecture,
        images: Tensor,
        dropout: torch.Generator | None = None,
        watch: Watcher | None = None,
    ) -> Tensor:
        """Return a subnet's logits. `watch` is called with the input of each batch norm."""
        return self.run(arch.graph(self.domain.classes), images, dropout, watch)

    def run(
        self,
        graph: Graph,
        images: Tensor,
        dropout: torch.Generator | None = None,
        watch: Watcher | None = None,
        gates: Mapping[str, Tensor] | None = None,
    ) -> Tensor:
        """Run any part of a network. `gates` multiply the outputs of the nodes that they name."""

        def layer(node: Node, source: Tensor) -> Tensor:
            if isinstance(node.op, Conv):
                return self._convolution(node, node.op, source, watch)
            features = _drop_out(source, dropout)
            return functional.linear(features, self.weight(node), self.vector(node, "bias"))

        values = {INPUT: images}
        for node in graph.nodes:
            inputs = [values[name] for name in node.inputs]
            if not torch.is_grad_enabled() and node.name.endswith(".expand"):
                values = {node.inputs[0]: inputs[0]}  # earlier blocks' maps are no longer needed
            value = ACTIVATIONS[node.activation](compute(node, inputs, layer))
            if gates and node.name in gates:
                value = value * gates[node.name]
            values[node.name] = value
        return value

    def weight(self, node: Node) -> Tensor:
        """Return the node's part of the shared weight.

        A smaller kernel is the centre of the next larger one, multiplied by a learned matrix.
        """
        rows, columns, *kernel = node.weight_shape
        weight = _leading(_leading(self.weights[f"{node.name}.weight"], 0, rows), 1, columns)
        for larger, size in pairwise(self._kernels[node.name]):
            if size >= kernel[0]:
                edge = (larger - size) // 2
                centre = weight.narrow(2, edge, size).narrow(3, edge, size)
                matrix = self.weights[f"{node.name}.to{size}"]
                weight = functional.linear(centre.flatten(2), matrix).view(centre.shape)
        return weight

    def vector(self, node: Node, role: str) -> Tensor:
        return _leading(self.weights[f"{node.name}.{role}"], 0, node.shape.channels)

    def _convolution(self, node: Node, conv: Conv, source: Tensor, watch: Watcher | None) -> Tensor:
        value = convolve(source, self.weight(node), conv)
        bias = self.vector(node, "bias")
        if not conv.norm:
            return value + bias.view(-1, 1, 1)
        if watch:
            watch(node.name, value)
        scale = self.vector(node, "scale")
        mean = variance = None
        if self.is_frozen:
            mean = self.vector(node, "mean").detach()
            variance = self.vector(node, "variance").detach()
        return functional.batch_norm(
            value, mean, variance, scale, bias, not self.is_frozen, eps=NORM_EPSILON
        )

    def _add_layer(self, name: str, nodes: list[Node], generator: torch.Generator) -> None:
        shape = [max(sizes) for sizes in zip(*(n.weight_shape for n in nodes), strict=True)]
        op = nodes[0].op
        deviation = 0.01
        if isinstance(op, Conv):  # He initialisation, by fan-out
            deviation = (2 / (shape[2] ** 2 * (1 if op.depthwise else shape[0]))) ** 0.5
            deviation *= _SHRINK ** (op.norm + op.depthwise)
        self.weights[f"{name}.weight"] = deviation * torch.randn(shape, generator=generator)
        self.weights[f"{name}.bias"] = torch.zeros(shape[0])
        if isinstance(op, Conv) and op.norm:
            self.weights[f"{name}.scale"] = torch.ones(shape[0])
            if self.is_frozen:
                self.weights[f"{name}.mean"] = torch.zeros(shape[0])
                self.weights[f"{name}.variance"] = torch.ones(shape[0])
        kernels = {node.op.kernel[0] for node in nodes if isinstance(node.op, Conv)}
        self._kernels[name] = sorted(kernels, reverse=True)
        for size in self._kernels[name][1:]:
            self.weights[f"{name}.to{size}"] = torch.eye(size**2)


def _leading(tensor: Tensor, dimension: int, size: int) -> Tensor:
    """Return the first `size` entries along a dimension.

    Even a slice of the whole tensor would cost a copy in the backward pass, so it is avoided.
    """
    return tensor if tensor.shape[dimension] == size else tensor.narrow(dimension, 0, size)


def _drop_out(features: Tensor, generator: torch.Generator | None) -> Tensor:
    if generator is None:
        return features
    kept = torch.rand(features.shape, generator=generator) >= DROPOUT
    return features * kept.to(features.device) / (1 - DROPOUT)


def convolve(source: Tensor, weight: Tensor, conv: Conv) -> Tensor:
    """Convolve, with short cuts for the small maps where torch's CPU code trains slowly."""
    size = source.shape[2]
    is_usual = conv.padding == "centred" and conv.dilation == 1 and conv.kernel[0] == conv.kernel[1]
    is_small = source.is_cpu and size <= _SMALL_MAP and not torch.is_autocast_enabled("cpu")
    if is_usual and is_small:
        if conv.kernel == (1, 1) and conv.stride == conv.groups == 1:
            rows = functional.linear(source.permute(0, 2, 3, 1), weight.flatten(1))
            return rows.permute(0, 3, 1, 2)
        is_depthwise = conv.groups == conv.channels == source.shape[1]
        is_slow_in_torch = conv.kernel[0] > 3 or size < 3
        if is_depthwise and conv.kernel[0] % 2 and is_slow_in_torch:
            result: Tensor = _SmallDepthwise.apply(source, weight, conv.stride)  # type: ignore[no-untyped-call]
            return result
    return functional.conv2d(
        source, weight, None, conv.stride, conv.margins, conv.dilation, conv.groups
    )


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
