"""Putting the sites' features on one scale, on which what tells them apart stands out."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lutnas.nas.training.processes import ProcessGroup


def on_fleet_scale(own: Sequence[Tensor], processes: ProcessGroup) -> list[Tensor]:
    """Each has a row or more. Sites share only the mean of their rows."""
    means = np.array(
        [m for part in processes.gather([each.mean(0).tolist() for each in own]) for m in part]
    )
    centre = means.mean(axis=0)
    spread = max(float(np.sqrt(np.square(means - centre).mean())), 0.1 * float(centre.std()), 1e-6)
    return [((each - torch.tensor(centre).float()) / spread).to(processes.device) for each in own]
