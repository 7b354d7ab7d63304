"""The training loop, from a run's checkpoint to its last step."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from lutnas.errors import RunError
from lutnas.images.splitting import Data
from lutnas.nas import checkpoints
from lutnas.nas.matchnas import metrics
from lutnas.nas.matchnas.forecast import Forecast
from lutnas.nas.matchnas.run import Run
from lutnas.nas.matchnas.state import State
from lutnas.nas.matchnas.steps import Steps
from lutnas.nas.supernet.sorting import sort_channels
from lutnas.nas.team import Team
from lutnas.progress import OnProgress, Progress

CHECKPOINT_SECONDS = 30


def train_to_end(
    run: Run, data: Data, team: Team, forecast: Forecast | None, on_progress: OnProgress
) -> State:
    """Only the leader has a forecast, and only it reports and writes."""
    settings, state = run.settings, State.read(run, team.device)
    weights = state.supernet.weights
    steps = Steps(state.supernet, run, data, team, state.lessons)
    optimiser = new_optimiser(weights, settings.weight_decay)
    checkpoints.restore_optimiser(optimiser, weights, state.optimiser)
    recent = torch.tensor(state.recent, device=team.device)
    saved_at = ticked_at = monotonic()

    for step in range(state.step, settings.total_steps):
        optimiser.zero_grad()
        loss = steps.back_propagate(step)
        team.add_up([weight.grad for weight in weights.values() if weight.grad is not None])
        for group in optimiser.param_groups:
            group["lr"] = settings.learning_rate_at(step)
        optimiser.step()
        recent[0] += loss
        recent[1] += steps.mask_rate
        recent[2] += 1

        state.step = step + 1
        if state.step == settings.warmup_steps:
            if state.lessons is None and not run.is_continued:
                sort_channels(state.supernet)  # only the largest subnet has been trained so far
            optimiser = new_optimiser(weights, settings.weight_decay)
        if not forecast:
            continue
        if metrics.is_due(settings, state.step):
            state.rows.append(metrics.row(run, data, state, recent.tolist()))
            recent.zero_()
        took, ticked_at = monotonic() - ticked_at, monotonic()
        state.seconds += took
        forecast.learn(step, took)
        if monotonic() - saved_at > CHECKPOINT_SECONDS or state.step == settings.total_steps:
            _refuse_divergence(weights.values())
            state.optimiser = checkpoints.optimiser_tensors(optimiser, weights)
            state.recent, saved_at = recent.tolist(), monotonic()
            state.write(run)
        message, left = metrics.headline(settings, state), forecast.seconds_left(state.step)
        on_progress(Progress(message, state.seconds / (state.seconds + left), left))
    return state


def new_optimiser(weights: dict[str, Tensor], weight_decay: float) -> torch.optim.Optimizer:
    """Only weights decay: no bias, batch norm or kernel transform."""
    decayed = [w.requires_grad_() for name, w in weights.items() if name.endswith(".weight")]
    others = [w.requires_grad_() for name, w in weights.items() if not name.endswith(".weight")]
    groups: list[dict[str, Any]] = [
        {"params": decayed, "weight_decay": weight_decay},
        {"params": others},
    ]
    return torch.optim.AdamW(groups, weight_decay=0, fused=True)


def _refuse_divergence(weights: Iterable[Tensor]) -> None:
    if not all(weight.isfinite().all() for weight in weights):
        raise RunError("Training diverged. Train into a new folder, with a lower --learning-rate.")
