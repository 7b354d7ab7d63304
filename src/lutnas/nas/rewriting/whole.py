"""A trained donor, block by block, from which any rewritten network gets its weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lutnas.graph import Graph
from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.nas.rewriting.repair import Exact, repaired
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import extract, features_of
from lutnas.nas.supernet.unfold import unfolded
from lutnas.nas.training import heads
from lutnas.runtimes.model import Model, Parameters, Weights
from lutnas.runtimes.pytorch.module import ACTIVATIONS, layer_outputs
from lutnas.spaces import Architecture, Block
from lutnas.spaces.blocks import lower
from lutnas.spaces.donor_chain import DonorChain

_VIEWS = 96  # that blocks are repaired on
_NORM_IMAGES = 128
_HEAD_IMAGES = 512
_HEAD_PENALTY = 5.0


@dataclass(frozen=True)
class Whole:
    """`weights` are folded, and `images` are views at the chain's resolution."""

    chain: DonorChain
    weights: Weights
    images: Tensor

    @classmethod
    def of(
        cls, supernet: Supernet, chain: DonorChain, images: Images, least_crop: float
    ) -> "Whole":
        """Return one of a supernet's donors, with views of these training images."""
        model = extract(supernet, chain.whole, images[:_NORM_IMAGES], supernet.outputs)
        pixels = views.varied(images, _VIEWS, chain.whole.resolution, least_crop)
        return cls(chain, model.weights, views.normalised(views.to_tensor(pixels)))

    def in_supernet(
        self, like: Supernet, arch: Architecture, images: Images, targets: Tensor
    ) -> Supernet:
        """Return the network repaired, with a classifier that is fitted to the images' targets."""
        supernet = like.holding(unfolded(self.rewritten(arch), self.images))
        features = features_of(supernet, arch, images[:_HEAD_IMAGES])
        classes = like.domain.classes
        head = heads.fitted(features, targets[:_HEAD_IMAGES], classes, _HEAD_PENALTY)
        name = arch.graph(classes).output.name
        supernet.take({f"{name}.weight": head.weight, f"{name}.bias": head.bias})
        return supernet

    @property
    def blocks(self) -> dict[str, Block]:
        return self.chain.place(self.chain.whole)

    def model(self, blocks: Mapping[str, Block]) -> Model:
        """Return some of its blocks, in their order, as a model."""
        return Model(lower(blocks), self.weights)

    @torch.no_grad()
    def rewritten(self, arch: Architecture) -> Model:
        """Return the network, repaired. If it ends early, its classifier is zeros."""
        blocks = self.chain.place(arch)
        ended_at = self._end_of(arch)
        weights: dict[str, Parameters] = {}
        exact_map = rough_map = self.images
        for position, block in self.blocks.items():
            model = self.model({position: block})
            if rough_map is exact_map and blocks.get(position) == block:
                # Nothing needs repair yet, and a repair of the first maps can take a gigabyte.
                layers = [node.name for node in model.graph.nodes if node.weight_shape]
                weights |= {name: self.weights[name] for name in layers}
                exact_map = rough_map = output_of(model, exact_map)
            else:
                exact = Exact.of(model, exact_map)
                exact_map = exact.output
                if position in blocks:
                    rewritten = lower({position: blocks[position]})
                    own, rough_map = repaired(exact, rewritten, rough_map)
                    weights |= own.weights
            if position == ended_at:
                break
        graph = lower(blocks)
        return Model(graph, {graph.output.name: _zeros(graph)} | weights)

    def _end_of(self, arch: Architecture) -> str | None:
        pairs = zip(self.chain.links, arch.stages[0], strict=True)
        return next((link.position for link, choice in pairs if choice.ends), None)


def output_of(model: Model, source: Tensor) -> Tensor:
    for node, value in layer_outputs(model, source):
        output = ACTIVATIONS[node.activation](value) if node is model.graph.output else value
    return output


def _zeros(graph: Graph) -> Parameters:
    shape = graph.output.weight_shape
    return Parameters(torch.zeros(shape).numpy(), torch.zeros(shape[0]).numpy())
