"""Linear heads fitted to every site's features, while the sites exchange only sums."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lutnas.nas.training.processes import ProcessGroup

ABSENT = -20.0  # on the logit of a class that a site does not have


class Head(NamedTuple):
    """Its rows are the classes, and then any hints."""

    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)

    def with_classes(self, old: Sequence[str], new: Sequence[str]) -> "Head":
        """A class that is new has zeros."""
        rows = [old.index(name) if name in old else -1 for name in new]
        rows += range(len(old), len(self.bias))
        return Head(*(torch.cat([each, torch.zeros_like(each[:1])])[rows] for each in self))


class Examples(NamedTuple):
    """One site's. `targets` are for the first of its features, and `absent` is added to logits."""

    features: Tensor
    targets: Tensor
    absent: Tensor


def summed(parts: Iterable[Tensor], processes: ProcessGroup) -> Tensor:
    processes.add_up([total := torch.stack([*parts]).sum(0)])
    return total


def refitted(
    head: Head, sites: Sequence[Examples], penalty: float, processes: ProcessGroup
) -> Head:
    """`penalty` is on the change, against the summed loss. Hints move only if targets have some."""
    mean, scale, _ = _moments([each.features for each in sites], processes)
    classes = len(sites[0].absent)
    if not head.weight[:classes].any(1).all():  # a new class starts at zero, so level the others
        head = head._replace(bias=torch.cat([-head.weight[:classes] @ mean, head.bias[classes:]]))
    known = [each.features[: len(each.targets)] for each in sites]
    inputs = [functional.pad((each - mean) / scale, [0, 1], value=1) for each in known]
    starts, change = [head(each) for each in known], torch.zeros(len(head.bias), len(mean) + 1)
    logits = torch.zeros(classes, len(mean) + 1, requires_grad=True)
    optimiser = torch.optim.LBFGS([logits], max_iter=60, line_search_fn="strong_wolfe")
    count = summed((torch.tensor(float(len(each))) for each in known), processes)

    def loss() -> Tensor:
        own = torch.zeros(())
        for rows, start, (_, targets, absent) in zip(inputs, starts, sites, strict=True):
            outputs = start[:, :classes] + rows @ logits.T + absent
            own = own + functional.cross_entropy(outputs, targets[:, :classes], reduction="sum")
        [slope] = torch.autograd.grad(own, logits)
        processes.add_up([total := own.detach(), slope])
        logits.grad = (slope + 2 * penalty * logits.detach()) / count
        return (total + penalty * logits.detach().square().sum()) / count

    optimiser.step(loss)  # type: ignore[no-untyped-call]
    change[:classes] = logits.detach()
    if sites[0].targets.shape[1] > classes:
        gram = summed((rows.T @ rows for rows in inputs), processes)
        errors = (
            (each.targets - start)[:, classes:] for each, start in zip(sites, starts, strict=True)
        )
        pulls = summed(
            (rows.T @ each for rows, each in zip(inputs, errors, strict=True)), processes
        )
        change[classes:] = torch.linalg.solve(gram + len(mean) * torch.eye(len(gram)), pulls).T
    weight = change[:, :-1] / scale
    return Head(head.weight + weight, head.bias + change[:, -1] - weight @ mean)


def with_hints(
    features: Sequence[Tensor], classes: int, hints: int, processes: ProcessGroup
) -> Head:
    """No class is fitted yet. The hints are the fleet's leading principal components."""
    mean, scale, count = _moments(features, processes)
    weight = torch.zeros(classes + hints, len(mean))
    if hints:
        centred = [(each - mean) / scale for each in features]
        values, vectors = torch.linalg.eigh(summed((c.T @ c for c in centred), processes) / count)
        leading = vectors[:, -hints:].T / values[-hints:].mean().clamp(min=1e-9).sqrt() / scale
        weight[classes : classes + len(leading)] = leading
        weight = processes.from_leader(weight)  # another processor may turn a vector round
    return Head(weight, -weight @ mean)


def _moments(features: Sequence[Tensor], processes: ProcessGroup) -> tuple[Tensor, Tensor, Tensor]:
    """Each scale is drawn halfway to the mean scale, since some of a donor's features are dead."""
    count = summed((torch.tensor(float(len(each))) for each in features), processes)
    mean = summed((each.sum(0) for each in features), processes) / count
    spread = (
        summed(((each - mean).square().sum(0) for each in features), processes) / count
    ).sqrt()
    return mean, ((spread + spread.mean()) / 2).clamp(min=1e-6), count
