"""A run's teacher: a pretrained backbone, or the largest network of a finished run."""

from functools import cached_property

import torch
from torch import Tensor

from lutnas.images.collection import Images
from lutnas.images.views import plain
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.runs.run import Run, earlier_run
from lutnas.nas.runs.trained import Trained
from lutnas.nas.supernet.subnets import extract
from lutnas.runtimes.model import Model
from lutnas.runtimes.pytorch.module import to_module


def open_teacher(source: str, device: torch.device) -> Backbone:
    run = earlier_run(source)
    return _RunBackbone(run, device) if run else Backbone(source, device)


class _LargestSubnet:
    """A run's largest subnet, without its classifier."""

    def __init__(self, run: Run, device: torch.device) -> None:
        trained = Trained.read(run)
        arch = run.landmarks["largest"]
        model = extract(trained.supernet, arch, trained.calibration)
        body = model.graph.without_classifier()
        self._module = to_module(Model(body, model.weights)).to(device)
        self._resolution = arch.resolution
        self._device = device

    @torch.no_grad()
    def features(self, images: Images) -> Tensor:
        found: Tensor = self._module(plain(images.pixels(), self._device, self._resolution))
        return found.flatten(1).cpu()


class _RunBackbone(Backbone):
    def __init__(self, run: Run, device: torch.device) -> None:
        super().__init__(str(run.folder), device, weights=run.checkpoint)
        self._run = run

    @cached_property
    def _network(self) -> _LargestSubnet:
        return _LargestSubnet(self._run, self._device)
