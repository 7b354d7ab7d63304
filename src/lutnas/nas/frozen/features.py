"""Features of images from networks that were not trained on them."""

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.graph import Graph
from lutnas.graph.ops import Pool
from lutnas.images import views
from lutnas.images.catalogue import Pixels
from lutnas.nas.pretrained.donors import frozen_donor
from lutnas.nas.supernet.network import Supernet

SIDE = 96
_FILTERS = 96
_KERNEL = 5
_FILTERED_SIDE = 48
_BATCH = 32


class FrozenFeatures:
    """Random filters see edges, and which way they face. A donor, if given, also sees objects."""

    def __init__(self, donor: str | None, device: torch.device | str = "cpu") -> None:
        generator = torch.Generator().manual_seed(0)
        filters = torch.randn(_FILTERS, 3, _KERNEL, _KERNEL, generator=generator)
        self._filters = (filters - filters.mean((2, 3), keepdim=True)).to(device)
        self._donor: tuple[Supernet, Graph] | None = None
        if donor:
            supernet, arch = frozen_donor(donor, SIDE)
            graph = arch.graph(1)
            last_pool = max(n for n, node in enumerate(graph.nodes) if isinstance(node.op, Pool))
            self._donor = (
                supernet.to(torch.device(device)),
                Graph(graph.input, graph.nodes[: last_pool + 1]),
            )

    @torch.no_grad()
    def __call__(self, pixels: Pixels) -> list[Tensor]:
        """Return a matrix for each kind of feature, edges first, with a row for each image."""
        parts = [self._of(pixels[n : n + _BATCH]) for n in range(0, len(pixels), _BATCH)]
        return [torch.cat(kind).cpu() for kind in zip(*parts, strict=True)]

    def _of(self, pixels: Pixels) -> list[Tensor]:
        device = self._filters.device
        images = views.plain(pixels, device, min(pixels.shape[1], _FILTERED_SIDE))
        images = functional.pad(images, [_KERNEL // 2] * 4, mode="replicate")
        edges = functional.conv2d(images, self._filters).relu_().square_()
        found = [functional.adaptive_avg_pool2d(edges, 3).sqrt().flatten(1)]
        if self._donor:
            supernet, body = self._donor
            found.append(supernet.run(body, views.plain(pixels, device, SIDE)).flatten(1))
        return found
