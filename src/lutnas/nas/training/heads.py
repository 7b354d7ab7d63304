"""Linear heads on frozen features, for teachers and for donors.

A head can be fitted to the features of several sites, which exchange only sums.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.nas.training.processes import ALONE, ProcessGroup

TEACHER_PENALTY = 8.0
DONOR_PENALTY = 20.0
_NEIGHBOURS = 10


class Head(NamedTuple):
    """A linear layer whose rows are the classes, and then any feature targets."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def zeros(cls, outputs: int, inputs: int) -> "Head":
        return cls(torch.zeros(outputs, inputs), torch.zeros(outputs))

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)

    def with_classes(self, old: Sequence[str], new: Sequence[str]) -> "Head":
        """Return the head for another list of classes. A new class gets zeros."""
        rows = [old.index(name) if name in old else -1 for name in new]
        rows += range(len(old), len(self.bias))
        return Head(*(torch.cat([each, torch.zeros_like(each[:1])])[rows] for each in self))


class Examples(NamedTuple):
    """What one site has to fit a head to.

    `targets` are for the first rows of `features`. `offsets` are added to the logits, so that a
    site does not teach against a class that it lacks.
    """

    features: Tensor
    targets: Tensor
    offsets: Tensor


def summed(parts: Iterable[Tensor], processes: ProcessGroup) -> Tensor:
    """Return the sum of the parts over all processes."""
    total = torch.stack(list(parts)).sum(0)
    processes.add_up([total])
    return total


def fitted(features: Tensor, targets: Tensor, classes: int, penalty: float) -> Head:
    """Return a new head for one site's examples."""
    blank = Head.zeros(targets.shape[1], features.shape[1])
    return refitted(blank, [Examples(features, targets, torch.zeros(classes))], penalty)


def refitted(
    head: Head, sites: Sequence[Examples], penalty: float, processes: ProcessGroup = ALONE
) -> Head:
    """Return the head refitted to every site's examples.

    The classes are fitted by logistic regression, in which `penalty` weighs the change against the
    summed loss. Any feature targets among the examples are fitted by ridge regression.
    """
    mean, scale, _ = _moments([each.features for each in sites], processes)
    classes = len(sites[0].offsets)
    if not head.weight[:classes].any(1).all():  # a new class starts at zero, so level the others
        head = head._replace(bias=torch.cat([-head.weight[:classes] @ mean, head.bias[classes:]]))
    standardised = []
    outputs = []
    for site in sites:
        known = site.features[: len(site.targets)]
        inputs = functional.pad((known - mean) / scale, [0, 1], value=1)
        standardised.append(site._replace(features=inputs))
        outputs.append(head(known))
    change = torch.zeros(len(head.bias), len(mean) + 1)
    change[:classes] = _logistic_change(standardised, outputs, penalty, processes)
    if sites[0].targets.shape[1] > classes:
        change[classes:] = _ridge_change(standardised, outputs, processes)[classes:]
    weight = change[:, :-1] / scale
    return Head(head.weight + weight, head.bias + change[:, -1] - weight @ mean)


def ridge(features: Tensor, targets: Tensor) -> Head:
    """Return the linear layer that comes nearest to the targets, with a light penalty."""
    mean = features.mean(0)
    centred = features - mean
    gram = centred.T @ centred
    gram.diagonal().add_(0.1 * gram.diagonal().mean() + 1e-9)
    weight = torch.linalg.solve(gram, centred.T @ targets).T
    return Head(weight, targets.mean(0) - weight @ mean)


def principal_head(
    features: Sequence[Tensor], classes: int, count: int, processes: ProcessGroup = ALONE
) -> Head:
    """Return a head whose feature targets are the `count` leading principal components.

    They tell a student how images differ within a class, which a handful of probabilities cannot.
    The rows for the classes are not fitted yet.
    """
    mean, scale, images = _moments(features, processes)
    weight = torch.zeros(classes + count, len(mean))
    if count:
        centred = [(each - mean) / scale for each in features]
        covariance = summed((each.T @ each for each in centred), processes) / images
        values, vectors = torch.linalg.eigh(covariance)
        leading = vectors[:, -count:].T / values[-count:].mean().clamp(min=1e-9).sqrt() / scale
        weight[classes : classes + len(leading)] = leading
        weight = processes.from_leader(weight)  # another processor may flip an eigenvector's sign
    return Head(weight, -weight @ mean)


def with_neighbours(features: Tensor) -> Tensor:
    """Move each row halfway to its nearest others, so that unlabelled images help the head too."""
    directions = functional.normalize(features - features.mean(0))
    count = min(_NEIGHBOURS, len(features) // 100)
    nearest = (
        (part @ directions.T).topk(1 + count).indices for part in torch.split(directions, 1024)
    )
    return (features + torch.cat([features[rows].mean(1) for rows in nearest])) / 2


def left_out_residuals(features: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """Return what ridge regression misses of each row's targets when it is fitted without that row.

    Both are centred. `penalty` is against a kernel whose diagonal averages 1.
    """
    kernel = features @ features.T / features.square().sum(1).mean().clamp(min=1e-12)
    inverse: Tensor = torch.linalg.inv(kernel + 1 + penalty * torch.eye(len(kernel)))
    return inverse @ targets / inverse.diagonal()[:, None]


def _logistic_change(
    sites: Sequence[Examples], outputs: Sequence[Tensor], penalty: float, processes: ProcessGroup
) -> Tensor:
    """Return the weights whose logits, added to `outputs`, best give the targets' classes."""
    classes = len(sites[0].offsets)
    change = torch.zeros(classes, sites[0].features.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=60, line_search_fn="strong_wolfe")
    count = summed((torch.tensor(float(len(each))) for each in outputs), processes)

    def loss() -> Tensor:
        own = torch.zeros(())
        for (features, targets, offsets), start in zip(sites, outputs, strict=True):
            logits = start[:, :classes] + features @ change.T + offsets
            own = own + functional.cross_entropy(logits, targets[:, :classes], reduction="sum")
        [slope] = torch.autograd.grad(own, change)
        total = own.detach()
        processes.add_up([total, slope])
        change.grad = (slope + 2 * penalty * change.detach()) / count
        return (total + penalty * change.detach().square().sum()) / count

    optimiser.step(loss)  # type: ignore[no-untyped-call]
    return change.detach()


def _ridge_change(
    sites: Sequence[Examples], outputs: Sequence[Tensor], processes: ProcessGroup
) -> Tensor:
    """Return the weights whose values, added to `outputs`, come nearest to the targets."""
    gram = summed((site.features.T @ site.features for site in sites), processes)
    pairs = zip(sites, outputs, strict=True)
    pulls = summed((site.features.T @ (site.targets - start) for site, start in pairs), processes)
    penalty = len(gram) - 1  # the number of features
    change: Tensor = torch.linalg.solve(gram + penalty * torch.eye(len(gram)), pulls)
    return change.T


def _moments(features: Sequence[Tensor], processes: ProcessGroup) -> tuple[Tensor, Tensor, Tensor]:
    """Return the features' mean and scale over all sites, and the number of rows.

    Each scale is drawn halfway to the mean scale, since some of a donor's features are dead.
    """
    count = summed((torch.tensor(float(len(each))) for each in features), processes)
    mean = summed((each.sum(0) for each in features), processes) / count
    squares = summed(((each - mean).square().sum(0) for each in features), processes)
    spread = (squares / count).sqrt()
    return mean, ((spread + spread.mean()) / 2).clamp(min=1e-6), count
