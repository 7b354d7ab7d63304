"""The one training loop. Runs, winners and fleets differ in the losses that they give it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from lutnas.errors import RunError
from lutnas.nas.training.checkpoints import Checkpoint, Tensors
from lutnas.nas.training.processes import ALONE, ProcessGroup
from lutnas.nas.training.threads import fit_threads

CHECKPOINT_STEPS = 50


@dataclass
class Learner:
    """Weights, and how to train them.

    `losses` gives a step's losses. It seeds every draw with the step's number, so that training
    resumes exactly. The gradients are averaged over `processes`.
    """

    weights: Tensors
    optimiser: torch.optim.Optimizer
    losses: Callable[[int], Iterable[Tensor]]
    learning_rate: Callable[[int], float]
    processes: ProcessGroup = ALONE
    last_loss: Tensor = field(default_factory=lambda: torch.zeros(()))

    def back_propagate(self, step: int) -> Tensor:
        """Add this process's share of a step's gradients, and return the mean loss."""
        fit_threads()
        losses = []
        for loss in self.losses(step):  # one at a time, to save memory
            torch.autograd.backward(loss / self.processes.size)
            losses.append(loss.detach())
        return torch.stack(losses).mean()

    def take_step(self, step: int) -> None:
        self.optimiser.zero_grad()
        self.last_loss = self.back_propagate(step)
        gradients = [weight.grad for weight in self.weights.values() if weight.grad is not None]
        self.processes.add_up(gradients)
        for group in self.optimiser.param_groups:
            group["lr"] = self.learning_rate(step) * group["factor"]
        self.optimiser.step()

    def checkpoint(self, step: int, extras: dict[str, Tensors], **facts: Any) -> Checkpoint:
        optimiser = {
            f"{name}/{key}": value
            for name, weight in self.weights.items()
            for key, value in self.optimiser.state.get(weight, {}).items()
        }
        return Checkpoint(step, self.weights, optimiser, extras, facts)

    @torch.no_grad()
    def restore(self, checkpoint: Checkpoint) -> None:
        for name, weight in self.weights.items():
            saved = checkpoint.weights[name]
            if saved.shape != weight.shape:
                raise ValueError(f"{name} has the shape {list(saved.shape)}")
            weight.copy_(saved)
        for path, value in checkpoint.optimiser.items():
            name, _, key = path.rpartition("/")
            if name in self.weights:  # an older run of donors also has weights for smaller kernels
                weight = self.weights[name]
                self.optimiser.state[weight][key] = value.to(weight.device)


def train(
    learners: Sequence[Learner],
    steps: range,
    report: Callable[[], None],
    *,
    after_step: Callable[[int], None] | None = None,
    save: Callable[[int], None] | None = None,
    save_every: int | None = None,
    is_taken: Callable[[int], bool] = lambda step: True,
) -> None:
    """Take these steps with every learner. `after_step` and `save` get the number that are done."""
    for step in steps:
        if is_taken(step):
            for learner in learners:
                learner.take_step(step)
        done = step + 1
        if after_step:
            after_step(done)
        is_due = done % (save_every or CHECKPOINT_STEPS) == 0 or done == steps.stop
        if save and is_due:
            _refuse_divergence(learners)
            save(done)
        report()


def new_optimiser(
    weights: Mapping[str, Tensor],
    weight_decay: float,
    factors: Mapping[str, float] | None = None,
    betas: tuple[float, float] = (0.9, 0.999),
) -> torch.optim.Optimizer:
    """Return AdamW, with no weight decay on biases, batch norm or kernel transforms.

    `factors` maps the start of a weight's name to a factor on its learning rate. If it is given,
    weights that match none are not trained.
    """
    groups: list[dict[str, Any]] = []
    for start, factor in (factors or {"": 1.0}).items():
        own = {n: weight.requires_grad_() for n, weight in weights.items() if n.startswith(start)}
        decayed = [weight for name, weight in own.items() if name.endswith(".weight")]
        others = [weight for name, weight in own.items() if not name.endswith(".weight")]
        groups.append({"params": decayed, "weight_decay": weight_decay, "factor": factor})
        groups.append({"params": others, "weight_decay": 0.0, "factor": factor})
    return torch.optim.AdamW(groups, betas=betas, fused=True)


def mixed_precision(device: torch.device) -> AbstractContextManager[None]:
    """Use bfloat16, which needs no loss scaling, on a GPU that has it. On a CPU it is slower."""
    wanted = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted)


def _refuse_divergence(learners: Sequence[Learner]) -> None:
    weights = (weight for learner in learners for weight in learner.weights.values())
    if not all(weight.isfinite().all() for weight in weights):
        raise RunError("Training diverged. Train into a new folder, with a lower learning rate.")
