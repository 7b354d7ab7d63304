"""From a trained network's features to honest probabilities, and to a score of familiarity.

The score is a layer of ReLUs. Most units answer to a prototype, which is the centre of a cluster of
training images, and count for the image. The last ones answer to strangers, and count against it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lutnas.nas.training import heads
from lutnas.nas.training.heads import Head
from lutnas.runtimes.familiarity import TYPICAL

FEWEST_HELD = 2
_MISSED = 0.045  # of new known images. The least threshold costs a little, which leaves 95%
FEW_HELD = 12  # with so few images it aims to miss half as many, since its aim is unsure
_CONE_MARGIN = 0.3  # wider cones overlap, and then an image between classes wakes many
_LEAST_REACH = 0.03  # in cosine, or int8's rounding would put very uniform images outside
# As shares of the usual closeness. An image that wakes no unit must be unknown.
_THRESHOLDS = (0.03, 0.25)
_LEAST_DEPTH = 0.2  # how far below zero it then is, which must be more than int8 rounds by
_STRANGER_PENALTY = 50.0
_STRANGER_GAIN = 16.0  # in the output weight, so that such a unit's own values stay small in int8
_TEMPERATURES = np.geomspace(1 / 4, 8, 61)
_TEMPERATURE_DOUBT = 0.5  # the deviation of its logarithm, before any image is seen


def calibrated(classifier: Head, features: Tensor, labels: Tensor) -> Head:
    """Return the classifier at the temperature that suits these held-out images.

    Its logits sum to zero. A prior keeps a few easy images from making it certain of everything.
    """
    logits = classifier(features)

    def loss(temperature: float) -> float:
        misfit = functional.cross_entropy(logits / temperature, labels, reduction="sum")
        return float(misfit + (np.log(temperature) / _TEMPERATURE_DOUBT) ** 2 / 2)

    temperature = float(min(_TEMPERATURES, key=loss))
    weight, bias = ((each - each.mean(0)) / temperature for each in classifier)
    return Head(weight, bias)


def familiarity(
    known: Tensor, held: Tensor, held_images: int, strangers: Sequence[Tensor], width: int
) -> tuple[Head, Head]:
    """Return a layer of `width` ReLUs, and the layer that sums them into the familiarity.

    Each tensor has a row of features for each view of an image. The network learned from `known`,
    and not from the `held_images` in `held`. Each set of `strangers` gets a unit.
    """
    missed = _MISSED * held_images / (held_images + FEW_HELD)
    units = Head.zeros(width, known.shape[1])
    prototypes = _prototypes(known, width - len(strangers))
    cones = _cones(prototypes, held, torch.cat([known, *strangers]), missed)
    units.weight[: len(prototypes)] = cones.weight
    units.bias[: len(prototypes)] = cones.bias
    closeness = units(held).relu().sum(1)
    usual = closeness.median().clamp(min=1e-3)
    total = Head(torch.ones(1, width) / usual, torch.zeros(1))
    for place, examples in enumerate(strangers, width - len(strangers)):
        weight, bias = _against(examples, known, held)
        units.weight[place] = weight * usual / _STRANGER_GAIN
        units.bias[place] = bias * usual / _STRANGER_GAIN
        total.weight[0, place] = -_STRANGER_GAIN / usual
    scores = total(units(held).relu())[:, 0]
    threshold = float(np.clip(_lowest_kept(scores, missed), *_THRESHOLDS))
    scale = TYPICAL / max(float(scores.median()) - threshold, 0.1)
    scale = max(scale, _LEAST_DEPTH / threshold)
    return units, Head(scale * total.weight, total.bias - scale * threshold)


def _prototypes(known: Tensor, count: int) -> Tensor:
    """Return the directions of up to `count` clusters of the images."""
    from sklearn.cluster import KMeans

    directions = np.unique(functional.normalize(known).numpy(), axis=0)
    if len(directions) > count:
        directions = KMeans(count, n_init=1, random_state=0).fit(directions).cluster_centers_
    return functional.normalize(torch.as_tensor(directions))


def _cones(prototypes: Tensor, held: Tensor, every: Tensor, missed: float) -> Head:
    """Return units that are positive within an angle of their prototype, which suits `held`.

    A cosine needs the features' length. A linear estimate of that serves as well, and spares the
    file a square root, which integer kernels lack.
    """
    length = heads.ridge(every, every.norm(dim=1, keepdim=True))
    cosines = (held @ prototypes.T).amax(1) / length(held)[:, 0].clamp(min=1e-6)
    usual = float(cosines.median())
    reach = max(usual - _lowest_kept(cosines, missed), _LEAST_REACH)
    least = usual - (1 + _CONE_MARGIN) * reach
    return Head(prototypes - least * length.weight, -least * length.bias.expand(len(prototypes)))


def _against(strangers: Tensor, known: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
    """Return a unit that is below zero for nearly all known images, and large for strangers."""
    features = torch.cat([known, strangers])
    is_stranger = torch.arange(len(features)) >= len(known)
    targets = functional.one_hot(is_stranger.long(), 2).float()
    head = heads.fitted(features, targets, 2, _STRANGER_PENALTY)
    weight = head.weight[1] - head.weight[0]
    own = held @ weight
    spread = own.std().clamp(min=1e-6)
    usual = own.median()
    gap = (strangers @ weight).median() - usual
    furthest = torch.minimum(own.quantile(0.98) - usual, gap / 2)  # a few may be strangers too
    reach = torch.stack([2.5 * spread, gap / 4, furthest]).max()
    # The unit reaches 1, which cancels a usual image's closeness, well before the usual stranger.
    width = ((gap - reach) / 4).clamp(spread / 4, 2 * spread)
    return weight / width, -(usual + reach) / width


def _lowest_kept(scores: Tensor, missed: float) -> float:
    """Return the score that a new image falls below with a chance of `missed`.

    Among very few images that lies below the lowest, so their tail is taken to be exponential.
    """
    lowest = float(np.quantile(scores.numpy(), missed, method="weibull"))
    below_lowest = 1 / (len(scores) + 1)
    further = max(np.log(below_lowest / missed) / np.log(0.5 / below_lowest), 0)
    return float(lowest - further * (float(scores.quantile(0.5)) - lowest))
