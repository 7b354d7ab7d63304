"""What changes as a run trains, and its checkpoint."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from lutnas.files import write_whole
from lutnas.nas import checkpoints
from lutnas.nas.matchnas.run import Run
from lutnas.nas.supernet.network import Supernet
from lutnas.tidy import to_csv

_FACTS = ("step", "recent", "rows", "seconds")


@dataclass
class State:
    """`recent` sums loss, mask rate and steps since the last row."""

    supernet: Supernet
    step: int = 0
    lessons: Tensor | None = None
    optimiser: dict[str, Tensor] = field(default_factory=dict)
    recent: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    rows: list[dict[str, object]] = field(default_factory=list)
    seconds: float = 0.0

    @classmethod
    def read(cls, run: Run, device: torch.device) -> "State":
        groups, facts = checkpoints.read(run.checkpoint)
        return cls(
            supernet=Supernet(run.domain).load(groups["weights"], device),
            lessons=groups.get("teacher", {}).get("lessons"),
            optimiser=groups.get("optimiser", {}),
            **{key: facts[key] for key in _FACTS},
        )

    def write(self, run: Run) -> None:
        groups = {"weights": self.supernet.weights}
        if self.step < run.settings.total_steps:
            groups["optimiser"] = self.optimiser
        if self.lessons is not None and self.step < run.settings.warmup_steps:
            groups["teacher"] = {"lessons": self.lessons}
        if self.rows:
            write_whole({run.metrics: to_csv(self.rows).encode()})
        facts = {key: getattr(self, key) for key in _FACTS}
        checkpoints.write(run.checkpoint, groups, **facts)
