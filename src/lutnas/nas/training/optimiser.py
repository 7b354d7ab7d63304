"""The optimiser that all training shares."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from lutnas.errors import RunError


def new_optimiser(weights: Mapping[str, Tensor], weight_decay: float) -> torch.optim.Optimizer:
    """Only weights decay: no bias, batch norm or kernel transform."""
    decayed = [w.requires_grad_() for name, w in weights.items() if name.endswith(".weight")]
    others = [w.requires_grad_() for name, w in weights.items() if not name.endswith(".weight")]
    groups: list[dict[str, Any]] = [{"params": decayed, "weight_decay": weight_decay}]
    return torch.optim.AdamW([*groups, {"params": others}], weight_decay=0, fused=True)


def step_at_rate(optimiser: torch.optim.Optimizer, learning_rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = learning_rate
    optimiser.step()


def refuse_divergence(weights: Iterable[Tensor]) -> None:
    if not all(weight.isfinite().all() for weight in weights):
        raise RunError("Training diverged. Train into a new folder, with a lower learning rate.")
