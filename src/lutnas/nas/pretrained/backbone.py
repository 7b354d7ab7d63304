"""A frozen image backbone, such as a teacher, and the cache of its features."""

import hashlib
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from time import monotonic
from typing import Protocol

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lutnas._util.home import cache_folder, cached
from lutnas.images.collection import Images
from lutnas.nas.pretrained.convnet import ConvNet
from lutnas.nas.pretrained.hub import locate, read_config
from lutnas.nas.pretrained.own_model import OwnModel, is_own_model
from lutnas.nas.pretrained.own_network import OwnNetwork
from lutnas.nas.pretrained.stock import public_name
from lutnas.nas.pretrained.transformer import Transformer
from lutnas.nas.training.threads import fit_threads
from lutnas.progress import OnProgress, counter

_BATCH = {"cpu": 4, "cuda": 32}
_TIMED_BATCHES = 3
_IMAGES_A_FILE = 128  # so an interruption loses little
_VERSION = 2  # raise it whenever the same images would get other features


class Network(Protocol):
    def features(self, images: Images) -> Tensor:
        """Return a row for each image of one batch."""


class Backbone:
    """Computes the features of images. They take minutes, so each image's are cached."""

    def __init__(self, source: str, device: torch.device, weights: Path | None = None) -> None:
        self.source = source
        self._device = device
        self._batch = _BATCH.get(device.type, _BATCH["cpu"])
        if is_own_model(source):
            digest = OwnModel.read(source).digest
        else:
            weights = weights or locate(source)
            digest = _file_digest(weights, weights.stat().st_mtime_ns)
        self._prefix = f"{digest}-{_VERSION}-{device.type}-"
        self._known: dict[int, Tensor] = {}  # by the image's digest
        self._computed = 0
        self._seconds = 0.0

    def features(self, images: Images, on_progress: OnProgress) -> Tensor:
        """Return a row of features for each image."""
        lacking = self._lacking(images)
        advance = counter(on_progress, f"Running {public_name(self.source)}", len(lacking))
        for part in lacking.batches(_IMAGES_A_FILE):
            found = []
            for batch in part.batches(self._batch):
                found.append(self._compute(batch))
                for _ in range(len(batch)):
                    advance()
            self._store(part, torch.cat(found))
        return torch.stack([self._known[digest] for digest in images.digests.tolist()])

    def expected_seconds(self, images: Images) -> float:
        lacking = self._lacking(images)
        return len(lacking) * self.seconds_an_image(lacking) if len(lacking) else 0.0

    def affordable(self, images: Images, seconds: float) -> Images:
        """Return the images that have features, and the first others that this time allows."""
        lacking = self._lacking(images)
        if not len(lacking):
            return images
        costs = np.isin(images.digests, lacking.digests) * self.seconds_an_image(lacking)
        return images[(costs == 0) | (costs.cumsum() <= seconds)]

    def seconds_an_image(self, images: Images) -> float:
        """Return the pace so far, after timing a few of these images if there is none yet."""
        if not self._computed:
            self._network.features(images[: self._batch])  # the first batch is slow
            for batch in images[: _TIMED_BATCHES * self._batch].batches(self._batch):
                self._compute(batch)
        return self._seconds / self._computed

    def unload(self) -> None:
        """Free the network's memory. It is loaded again if it is needed."""
        vars(self).pop("_network", None)

    @cached_property
    def _network(self) -> Network:
        if is_own_model(self.source):
            return OwnNetwork(self.source, self._device)
        is_transformer = "model_type" in read_config(self.source)
        return (Transformer if is_transformer else ConvNet)(self.source, self._device)

    def _compute(self, batch: Images) -> Tensor:
        network = self._network
        began = monotonic()
        fit_threads()
        features = network.features(batch)
        self._seconds += monotonic() - began
        self._computed += len(batch)
        return features

    def _lacking(self, images: Images) -> Images:
        """Read what the cache has of these images, and return the distinct others."""
        wanted = set(images.digests.tolist()) - self._known.keys()
        for path in cache_folder("features").glob(f"{self._prefix}*") if wanted else []:
            # A file that is damaged or has just been evicted is only a miss.
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
                digests = file.get_tensor("digests").tolist()
                if not wanted.isdisjoint(digests):
                    rows = file.get_tensor("features").clone()
                    self._known.update(zip(digests, rows, strict=True))
                    path.touch()
        distinct = images[np.sort(np.unique(images.digests, return_index=True)[1])]
        return distinct[~np.isin(distinct.digests, np.array([*self._known], np.int64))]

    def _store(self, images: Images, features: Tensor) -> None:
        self._known.update(zip(images.digests.tolist(), features, strict=True))
        content = save({"digests": torch.tensor(images.digests), "features": features})
        name = hashlib.sha256(content).hexdigest()[:16]
        cached("features", f"{self._prefix}{name}.safetensors", lambda: content)


@lru_cache
def _file_digest(path: Path, modified_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
