"""Finding unlabelled images that belong to none of the classes.

A stranger is far from every labelled image, and about as near to one class as to another. An image
that is only far may be of a known class in a new setting, and those are the most useful of all.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lutnas.images.collection import Images

# The yardsticks are these quantiles among the labelled images, each seen from outside its group.
_FAR = 0.03
_UNDECIDED = 0.25
_MANY = 0.15  # a smaller share of such images may be only hard ones, and does no harm
_FEWEST_GROUPS = 10


def find_strangers(labelled: Images, known: Tensor, unknown: Tensor) -> NDArray[np.bool_]:
    """Mark the strangers among the rows of `unknown`, if there are many.

    `known` has a row of features for each labelled image.
    """
    nobody = np.zeros(len(unknown), bool)
    if labelled.group_count < _FEWEST_GROUPS or len(set(labelled.labels)) < 2:
        return nobody
    known = functional.normalize(known)
    is_same_group = torch.as_tensor(labelled.groups[:, None] == labelled.groups)
    own_nearest, own_margins = _nearness((known @ known.T).masked_fill(is_same_group, -1), labelled)
    nearest, margins = _nearness(functional.normalize(unknown) @ known.T, labelled)
    is_far = nearest < own_nearest.quantile(_FAR)
    is_undecided = margins < own_margins.quantile(_UNDECIDED)
    is_stranger = np.asarray(is_far & is_undecided)
    return is_stranger if is_stranger.sum() > _MANY * len(unknown) else nobody


def _nearness(similarities: Tensor, labelled: Images) -> tuple[Tensor, Tensor]:
    """Return each row's similarity to the nearest class, and its lead for that distance."""
    members = (torch.as_tensor(labelled.labels == each) for each in np.unique(labelled.labels))
    by_class = torch.stack([similarities[:, each].amax(1) for each in members], 1)
    first, second = by_class.topk(2).values.T
    return first, (first - second) / (1 - first).clamp(min=1e-6)
