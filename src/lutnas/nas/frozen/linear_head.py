"""A frozen vision transformer as a classifier: only a linear head is fitted, to a run's images."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images.collection import UNLABELLED, Images
from lutnas.images.views import plain
from lutnas.nas.frozen.folds import Folds
from lutnas.nas.pretrained.dinov2 import body_of
from lutnas.nas.pretrained.hub import read_weights
from lutnas.nas.runs.trained import Trained
from lutnas.nas.training import heads
from lutnas.nas.training.threads import fit_threads
from lutnas.progress import OnProgress, counter
from lutnas.runtimes.model import Model, Parameters
from lutnas.runtimes.pytorch.module import to_module
from lutnas.spaces import Architecture

_BATCH = 16
_MOST_LABELLED = 2000
_MOST_IMAGES = 1000  # that the labelled ones are filled up to, with the teacher's soft labels


class LinearHeads:
    """Fits and cross-validates heads on a transformer, at any resolution and depth."""

    def __init__(self, source: str, trained: Trained, on_progress: OnProgress) -> None:
        self._source = source
        self._cached = trained.cached
        self._classes = trained.run.domain.classes
        self._device = trained.supernet.device
        self._on_progress = on_progress
        training = self._cached.training
        self._labelled = training[training.labels != UNLABELLED][:_MOST_LABELLED]
        self.folds = Folds.of(self._labelled, trained.validation, self._classes)
        self.cross_validated: dict[Architecture, Tensor] = {}  # the logits of `folds.held`
        self._heads: dict[Architecture, heads.Head] = {}

    def agreement(self, arch: Architecture) -> float:
        """Return the mean probability, in percent, that cross-validation gives the right class.

        That ranks with less noise than accuracy does. With too few labels, larger is better.
        """
        if not self.folds:
            return arch.macs(self._classes) / 1e9
        features = self._features(arch, self.folds.images)
        logits = self.folds.head_logits(features, heads.TEACHER_PENALTY)
        self.cross_validated[arch] = logits
        right = logits.softmax(1)[range(len(logits)), self.folds.held.labels.tolist()]
        return 100 * float(right.mean())

    def logits(self, arch: Architecture, images: Images) -> Tensor:
        return self._head(arch)(self._features(arch, images))

    def model(self, arch: Architecture) -> Model:
        graph = arch.graph(self._classes)
        head = Parameters(*(each.numpy() for each in self._head(arch)))
        return Model(graph, {**body_of(self._state, arch).weights, graph.output.name: head})

    def _head(self, arch: Architecture) -> heads.Head:
        if arch not in self._heads:
            images, targets = self._examples()
            features = self._features(arch, images)
            self._heads[arch] = heads.fitted(
                features, targets, self._classes, heads.TEACHER_PENALTY
            )
        return self._heads[arch]

    def _examples(self) -> tuple[Images, Tensor]:
        cached = self._cached
        labels = functional.one_hot(torch.as_tensor(self._labelled.labels), self._classes).float()
        if not cached.targets:
            return self._labelled, labels
        is_unlabelled = cached.training.labels == UNLABELLED
        room = max(_MOST_IMAGES - len(labels), 0)
        soft_labels = cached.targets["training"][cached.rows[is_unlabelled], : self._classes]
        images = self._labelled + cached.training[is_unlabelled][:room]
        return images, torch.cat([labels, soft_labels[:room]])

    @torch.no_grad()
    def _features(self, arch: Architecture, images: Images) -> Tensor:
        body = to_module(body_of(self._state, arch)).to(self._device)
        batches = images.batches(_BATCH)
        advance = counter(self._on_progress, "Running the transformer", len(batches))
        found = []
        for batch in batches:
            fit_threads()
            found.append(body(plain(batch.pixels(), self._device, arch.resolution)).cpu())
            advance()
        return torch.cat(found)

    @cached_property
    def _state(self) -> dict[str, Tensor]:
        return read_weights(self._source)
