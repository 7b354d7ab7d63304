"""A pretrained classifier, fitted to the labels, that says what each image of the pool may be."""

from time import monotonic

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.nas.pretrained.resnet import BATCH, ResNet
from lutnas.progress import OnProgress, Progress

_PENALTY = 20.0  # on the head's squared weights, against the summed loss


class Teacher:
    """A frozen ResNet with a linear head. It teaches the first `count` images of the pool."""

    def __init__(self, source: str, data: Data, count: int, device: torch.device) -> None:
        self._resnet, self._data = ResNet(source, device), data
        self._pupils = data.pool[:count]
        everything = data.labelled + data.validation + self._pupils
        self._distinct = everything[np.unique(everything.digests, return_index=True)[1]]

    def expected_seconds(self) -> float:
        batch = self._distinct[:BATCH]
        self._resnet.features(batch)
        began = monotonic()
        self._resnet.features(batch)
        return (monotonic() - began) * len(self._distinct) / len(batch)

    def soft_labels(self, classes: int, on_progress: OnProgress) -> Tensor:
        """Class probabilities. An image whose label is known gets that label."""
        features = self._resnet.all_features(self._distinct, on_progress)
        features = (features - features.mean(0)) / (features.std(0) + 1e-3)
        row_of = {digest: row for row, digest in enumerate(self._distinct.digests)}

        def rows(images: Images) -> list[int]:
            return [row_of[digest] for digest in images.digests]

        labelled, validation = self._data.labelled, self._data.validation
        labels = torch.as_tensor(labelled.labels)
        head = _fit_head(features[rows(labelled)], labels, classes)
        guesses = torch.softmax(head(features), 1).detach()
        if len(validation):
            right = guesses[rows(validation)].argmax(1).numpy() == validation.labels
            on_progress(Progress(f"The teacher gets {right.mean():.1%} of the validation images."))
        guesses[rows(labelled)] = functional.one_hot(labels, classes).float()
        return guesses[rows(self._pupils)]


def _fit_head(features: Tensor, labels: Tensor, classes: int) -> torch.nn.Linear:
    head = torch.nn.Linear(features.shape[1], classes)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        penalty = _PENALTY * head.weight.square().sum() / len(labels)
        torch.autograd.backward(value := functional.cross_entropy(head(features), labels) + penalty)
        return value

    optimiser.step(loss)  # type: ignore[no-untyped-call]
    return head
