"""What a run has trained, and the data that it keeps so that its folder is enough to ship from."""

import io
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lutnas.errors import InputError
from lutnas.images.catalogue import Pixels
from lutnas.images.collection import Images, Indices
from lutnas.images.fingerprints import FINGERPRINT, Fingerprints, fingerprint
from lutnas.images.seen import Seen
from lutnas.nas.runs.run import DonorRun, Run
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training import checkpoints
from lutnas.nas.training.checkpoints import Checkpoint, Tensors
from lutnas.nas.training.processes import best_device

_FIRST_NAMES = {"studied": "training", "calibration": "training", "held": "held_out"}  # version 1


@dataclass(frozen=True)
class CachedData:
    """A run's images, and what it worked out from them before its first step.

    `training` is a random sample of the training set. A teacher's `targets` are by the kind of
    image, and the sample's are these `rows` of `targets["training"]`.
    """

    training: Images
    held_out: Images
    validation: Images
    rows: Tensor
    targets: Tensors = field(default_factory=dict)

    def write(self, path: Path, as_jpeg: bool) -> None:
        """Store the data. JPEG takes a fifth of the room, and would spoil very small images."""
        kinds = ("training", "held_out", "validation")
        groups = {kind: _packed(getattr(self, kind), as_jpeg) for kind in kinds}
        groups["training"]["rows"] = self.rows
        checkpoints.write(path, groups | {"targets": self.targets})

    @classmethod
    def read(cls, path: Path) -> "CachedData":
        with checkpoints.opened(path) as (stored, _):
            groups = {_FIRST_NAMES.get(name, name): each for name, each in stored.items()}
            targets = groups.get("targets", {}).items()
            training = _unpacked(groups["training"])
            return cls(
                training,
                held_out=_unpacked(groups["held_out"]) if "held_out" in groups else training[:0],
                validation=_unpacked(groups["validation"]),
                rows=groups["training"].get("rows", torch.arange(len(training))),
                targets={_FIRST_NAMES.get(name, name): each for name, each in targets},
            )


@dataclass(frozen=True)
class Trained:
    run: Run
    supernet: Supernet
    cached: CachedData

    @classmethod
    def read(cls, run: Run) -> "Trained":
        """Return a finished run."""
        with Checkpoint.opened(run.checkpoint) as checkpoint:
            supernet = blank_supernet(run).load(checkpoint.weights, best_device())
        if checkpoint.step < run.settings.total_steps:
            raise InputError(
                f"{run.folder} has made {checkpoint.step} of its {run.settings.total_steps} steps. "
                "Run the same `lutnas train` command again to finish it."
            )
        return cls(run, supernet, CachedData.read(run.samples))

    @property
    def calibration(self) -> Images:
        return self.cached.training[: self.run.calibration_images]

    @property
    def validation(self) -> Images:
        return self.cached.validation

    @cached_property
    def seen(self) -> Seen:
        return seen_by_run(self.run)


def blank_supernet(run: Run) -> Supernet:
    """Return the run's supernet with random weights."""
    if isinstance(run, DonorRun):
        plan = run.plan
        return Supernet(
            run.trained_domain, feature_targets=plan.feature_targets, is_frozen=plan.is_frozen
        )
    return Supernet(run.domain, run.settings.seed)


def latest_weights(run: Run) -> Tensors:
    """Return the weights of a run's checkpoint, whether or not it has finished."""
    with Checkpoint.opened(run.checkpoint) as checkpoint:
        return blank_supernet(run).load(checkpoint.weights).weights


def seen_by_run(run: Run) -> Seen:
    """Return a run's record of images. One that has none is known by the images that it keeps."""
    stored = Seen.read(run.seen)
    if stored:
        return stored
    cached = CachedData.read(run.samples)
    trained = cached.training + cached.held_out
    is_complete = len(trained) < run.most_cached
    return Seen(_fingerprints(trained), _fingerprints(cached.validation), is_complete)


def _fingerprints(images: Images) -> Fingerprints:
    pictures = (Image.fromarray(each) for batch in images.batches(256) for each in batch.pixels())
    joined = b"".join(fingerprint(each, each.tobytes()) for each in pictures)
    return np.frombuffer(joined, FINGERPRINT)


def _packed(images: Images, as_jpeg: bool) -> Tensors:
    group = {name: torch.tensor(getattr(images, name)) for name in ("labels", "groups", "digests")}
    if not as_jpeg:
        return group | {"pixels": torch.tensor(images.pixels())}
    data = io.BytesIO()
    ends = [0]
    for batch in images.batches(256):
        for pixels in batch.pixels():
            Image.fromarray(pixels).save(data, "JPEG", quality=95, subsampling=0)
            ends.append(data.tell())
    jpeg = torch.tensor(np.frombuffer(data.getvalue(), np.uint8))
    return group | {"jpeg": jpeg, "ends": torch.tensor(np.array(ends))}


def _unpacked(group: Tensors) -> Images:
    labels = group["labels"].numpy()
    if "jpeg" in group:
        images = _from_jpeg(group["jpeg"].numpy(), group["ends"].numpy(), labels)
    else:
        images = Images.of(group["pixels"].numpy(), labels)
    groups = np.asarray(group.get("groups", images.groups))
    return replace(images, groups=groups, digests=np.asarray(group.get("digests", images.digests)))


def _from_jpeg(data: Pixels, ends: Indices, labels: Indices) -> Images:
    def fetch(rows: Indices) -> Pixels:
        files = (io.BytesIO(data[ends[row] : ends[row + 1]].tobytes()) for row in rows)
        return np.array([np.asarray(Image.open(file, formats=["JPEG"])) for file in files])

    rows = np.arange(len(labels))
    return Images(fetch, rows, labels, digests=rows, groups=rows)
