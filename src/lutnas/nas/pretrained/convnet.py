"""A frozen donor as a source of features: a teacher, or what tells a fleet's sites apart."""

import torch
from torch import Tensor

from lutnas.images.collection import Images
from lutnas.images.views import enlarged, normalised, to_tensor
from lutnas.nas.pretrained.donors import frozen_donor
from lutnas.progress import OnProgress, counter
from lutnas.spaces.blocks import lower
from lutnas.spaces.donors import DonorSpace

_BATCH = 32
_SIDES = (128, 224)  # it sees four times the network's resolution, kept within these


class ConvNet:
    def __init__(self, source: str, device: torch.device) -> None:
        supernet, whole = frozen_donor(source, _SIDES[1])
        assert isinstance(whole.space, DonorSpace)
        [self._donor] = whole.space.donors
        self._supernet = supernet.to(device)

    @torch.no_grad()
    def features(self, images: Images) -> Tensor:
        """Return the features that its classifier would read, for one batch."""
        values = to_tensor(images.pixels(), self._supernet.device)
        side = min(max(4 * values.shape[2], _SIDES[0]), _SIDES[1])
        graph = lower(self._donor.placed(side, 1))
        body = graph.without_classifier()
        return self._supernet.run(body, normalised(enlarged(values, side))).flatten(1).cpu()

    def all_features(self, images: Images, on_progress: OnProgress) -> Tensor:
        batches = images.batches(_BATCH)
        found = []
        advance = counter(on_progress, f"Running {self._donor.name}", len(batches))
        for batch in batches:
            found.append(self.features(batch))
            advance()
        return torch.cat(found)
