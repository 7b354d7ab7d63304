"""What the choices of a teacher and a recipe share: the draft of a run, the clock, the findings."""

from dataclasses import dataclass, field, replace
from typing import Any

from lutnas._util.deadline import Deadline
from lutnas.images.split import Data
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.recipes import RECIPES
from lutnas.nas.runs.donors import DonorTrainer
from lutnas.nas.runs.run import DonorRun
from lutnas.nas.training.processes import ProcessGroup
from lutnas.pipeline.train.donors import DonorRequest
from lutnas.progress import OnProgress, Progress
from lutnas.results import Attempt

RACE_SHARE = 0.35  # of the time that is spare after the teacher
RUN_OVERHEAD = 25  # in steps: to fit the heads before a run, and test it after


@dataclass
class Planning:
    """`draft` is the run by the usual recipe. `processes` is the leader alone."""

    request: DonorRequest
    draft: DonorRun
    data: Data
    deadline: Deadline | None
    processes: ProcessGroup
    on_progress: OnProgress
    tried: list[Attempt] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    _step_seconds: dict[tuple[object, ...], float] = field(default_factory=dict)

    def is_given(self, option: str) -> bool:
        return option in self.request.request.given

    def say(self, reason: str) -> None:
        self.reasons.append(reason)
        self.on_progress(Progress(reason))

    def by_recipe(
        self, run: DonorRun, recipe: str, teacher: Backbone | None, data: Data
    ) -> DonorRun:
        """Return the run with this recipe's settings, and the teacher if the recipe has one."""
        source = teacher.source if teacher and RECIPES[recipe].needs_teacher else None
        revised = self.request.with_recipe(run, recipe, source, data)
        return with_settings(revised, flip=run.settings.flip)

    def seconds_a_step(self, run: DonorRun, data: Data) -> float:
        kind = (run.recipe, run.plan.is_frozen, *run.plan.students)
        if kind not in self._step_seconds:
            self._step_seconds[kind] = DonorTrainer(run, data, self.processes).seconds_a_step()
        return self._step_seconds[kind]


def with_settings(run: DonorRun, **changes: Any) -> DonorRun:
    return replace(run, settings=replace(run.settings, **changes))
