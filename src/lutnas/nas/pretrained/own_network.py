"""A model of the user's as a teacher."""

from contextlib import suppress

import torch
from torch import Tensor

from lutnas.errors import InputError
from lutnas.images.collection import Images
from lutnas.images.views import plain
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.pretrained.own_model import OwnModel
from lutnas.runtimes.model import Model
from lutnas.runtimes.pytorch.module import to_module


class OwnNetwork:
    def __init__(self, source: str, device: torch.device) -> None:
        self._model = OwnModel.read(source)
        self._model.check()
        self._device = device
        self._body = None
        with suppress(InputError):  # it need not lower to be a teacher
            folded = read_donor(source).folded
            assert folded
            body = folded.graph.without_classifier()
            self._body = to_module(Model(body, folded.weights)).to(device)

    @torch.no_grad()
    def features(self, images: Images) -> Tensor:
        """Return its logits, and then, if it lowers, the features that they are made from."""
        pixels = images.pixels()
        parts = [torch.from_numpy(self._model.logits(pixels))]
        if self._body:
            found = self._body(plain(pixels, self._device, self._model.sides[0]))
            parts.append(found.flatten(1).cpu())
        return torch.cat(parts, 1)
