"""Choosing how images are made square, and whether they may be mirrored and cropped.

Each way is tried with ridge regression on frozen features, leaving out one image at a time. The
usual way stays unless another is clearly better. Errors are counted against a constant guess's.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.images.catalogue import Fit, Pixels
from lutnas.images.collection import Images, Indices
from lutnas.nas.frozen.features import FrozenFeatures
from lutnas.nas.training.heads import left_out_residuals

_PENALTY = 0.3
_FEWEST_IMAGES = 5
_FLIP_IMAGES = 1000
_CROP_IMAGES = 400


def best_fit(versions: Mapping[Fit, Images], features: FrozenFeatures) -> Fit:
    """Return the best way to make images square.

    `versions` holds the same labelled images under each fit.
    """
    errors = {
        fit: _least_errors(images.pixels(), images.labels, features)
        for fit, images in versions.items()
    }
    better = [fit for fit in errors if _is_clear(errors["crop"] - errors[fit], 0.05, 2)]
    return min(better, key=lambda fit: float(errors[fit].mean()), default="crop")


def may_flip(labelled: Images, features: FrozenFeatures) -> bool:
    """Say whether every class can still be told once an image and its mirror image look alike."""
    images = labelled.shuffled()[:_FLIP_IMAGES]
    pixels = images.pixels()
    labels = images.labels
    mirrored = np.ascontiguousarray(pixels[:, :, ::-1])
    for plain, other in zip(features(pixels), features(mirrored), strict=True):
        harm = _left_out_errors((plain + other) / 2, labels) - _left_out_errors(plain, labels)
        # Two mirrored classes among many would be lost in the mean.
        by_class = (harm[torch.tensor(labels == label)] for label in np.unique(labels))
        if _is_clear(harm, 0.07, 2) or any(_is_clear(each, 0.2, 3) for each in by_class):
            return False
    return True


def may_crop(labelled: Images, features: FrozenFeatures, share: float) -> bool:
    """Say whether the classes can still be told from the middle `share` of each side."""
    images = labelled.shuffled()[:_CROP_IMAGES]
    pixels = images.pixels()
    side = pixels.shape[1]
    edge = round(side * (1 - share) / 2)
    middles = np.ascontiguousarray(pixels[:, edge : side - edge, edge : side - edge])
    whole_errors = _least_errors(pixels, images.labels, features)
    harm = _least_errors(middles, images.labels, features) - whole_errors
    return not _is_clear(harm, 0.2, 3)  # crops help so much that a small harm is worth it


def _least_errors(pixels: Pixels, labels: Indices, features: FrozenFeatures) -> Tensor:
    """Return each image's error, by the kind of feature that tells the classes best."""
    # Edges are blind to a plain colour, except where it meets the padding.
    colours = torch.tensor(pixels.mean((1, 2)))
    by_kind = [_left_out_errors(kind, labels) for kind in [colours, *features(pixels)]]
    return min(by_kind, key=lambda each: float(each.mean()))


def _is_clear(differences: Tensor, least: float, standard_errors: float) -> bool:
    """Return whether the mean difference exceeds both `least` and so many standard errors."""
    if len(differences) < _FEWEST_IMAGES:
        return False
    doubt = standard_errors * float(differences.std()) / len(differences) ** 0.5
    return float(differences.mean()) > max(least, doubt)


def _left_out_errors(features: Tensor, labels: Indices) -> Tensor:
    """Return each image's leave-one-out error under ridge regression."""
    classes = torch.as_tensor(np.unique(labels, return_inverse=True)[1])
    targets = functional.one_hot(classes).double()
    targets -= targets.mean(0)
    features = features.double() - features.mean(0)
    spreads = features.square().mean(0).sqrt()
    features /= spreads + 0.1 * spreads.mean() + 1e-9
    residuals = left_out_residuals(features, targets, _PENALTY)
    return residuals.square().sum(1) / targets.square().sum(1).mean().clamp(min=1e-12)
