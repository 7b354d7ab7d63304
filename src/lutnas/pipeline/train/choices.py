"""What was decided about a run's images. It is stored, so that the run resumes with its split."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from lutnas.images.catalogue import Fit, Pixels
from lutnas.images.collection import Images, Indices
from lutnas.images.fingerprints import connected
from lutnas.nas.training import checkpoints

CHOICES_FILE = "split.safetensors"
_ALIKE = 0.99  # the correlation of their edges
_MOST_APART = 3.0  # levels of grey, on average
_TABLES = 16
_BITS = 24
_NEIGHBOURS = 3
_CHUNK = 4096


@dataclass(frozen=True)
class Choices:
    """The choices made from the images. They are stored, since another machine may differ."""

    fit: Fit = "crop"
    flip: bool = True
    groups: Indices | None = None
    left_out: tuple[int, ...] = ()  # the digests of unlabelled images that are not trained on
    held: tuple[int, ...] = ()  # the digests of images that the run before this one held out

    def write(self, folder: Path) -> None:
        parts = {"groups": self.groups, "left_out": self.left_out, "held": self.held}
        tensors = {name: torch.tensor(each, dtype=torch.int64) for name, each in parts.items()}
        checkpoints.write(folder / CHOICES_FILE, {"split": tensors}, fit=self.fit, flip=self.flip)

    @classmethod
    def read(cls, folder: Path) -> "Choices":
        path = folder / CHOICES_FILE
        if not path.exists():  # the run was begun by a version that made no such choices
            return cls()
        with checkpoints.opened(path) as (tensors, facts):
            fit = msgspec.convert(facts["fit"], Fit)
            split = tensors["split"]
            left_out = tuple(split.get("left_out", torch.empty(0)).tolist())
            held = tuple(split.get("held", torch.empty(0)).tolist())
            return cls(fit, bool(facts["flip"]), split["groups"].numpy(), left_out, held)


@dataclass(frozen=True)
class Begun:
    """A run that is to be resumed with the split that it had."""

    choices: Choices
    fingerprint: str


def copies_as_first_found(images: Images) -> Indices:
    """For each image, return the row of the first one that was taken for the same picture.

    This is how version 0.1 found copies. Its runs stored no split, and so resume by these.
    """
    digests = images.digests
    greys = np.array([_thumbnail(each) for batch in images.batches(256) for each in batch.pixels()])
    edges = np.concatenate(
        [_edges(part) for part in np.array_split(greys, len(greys) // _CHUNK + 1)]
    )
    _, firsts, inverse = np.unique(digests, return_index=True, return_inverse=True)
    pairs = [np.c_[np.arange(len(digests)), firsts[inverse]]]
    rng = np.random.default_rng(0)
    for _ in range(_TABLES):
        signs = edges @ rng.standard_normal((edges.shape[1], _BITS), np.float32) > 0
        order = np.argsort(signs @ (1 << np.arange(_BITS)), kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            near = np.c_[order[:-step], order[step:]]
            for part in np.array_split(near, len(near) // _CHUNK + 1):
                part = part[np.einsum("ij,ij->i", edges[part[:, 0]], edges[part[:, 1]]) > _ALIKE]
                apart = np.abs(greys[part[:, 0]].astype(np.int16) - greys[part[:, 1]])
                pairs.append(part[apart.mean((1, 2)) < _MOST_APART])
    return connected(np.concatenate(pairs), len(digests))


def _thumbnail(image: Pixels) -> Pixels:
    small = Image.fromarray(image).convert("L").resize((16, 16), Image.Resampling.BILINEAR)
    return np.asarray(small)


def _edges(greys: Pixels) -> NDArray[np.float32]:
    values = greys.astype(np.float32)
    edges = np.concatenate([np.diff(values, axis=a).reshape(len(values), -1) for a in (1, 2)], 1)
    return np.asarray(edges / np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-6))
