"""Fine-tuning the largest donor as a teacher, for photos on which the frozen ones do harm."""

from dataclasses import replace

from lutnas.images.split import Data
from lutnas.nas.frozen.folds import FOLDS, Folds, lead
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.runs.donors import DonorTrainer
from lutnas.nas.runs.run import DonorRun
from lutnas.nas.runs.teacher import open_teacher
from lutnas.pipeline.train.planning import RUN_OVERHEAD, Planning, with_settings
from lutnas.pipeline.train.race import race
from lutnas.pipeline.train.recipe_choice import WITHOUT_TEACHER, Trial

_RESOLUTION = 160
_MOST_SHARE = 0.6  # of the spare time


def own_teacher(planning: Planning, data: Data, folds: Folds, rival: Trial) -> Backbone | None:
    """Return the largest donor, fine-tuned, if its trial clearly beats the best recipe's.

    What it knows can reach a student only through unlabelled images.
    """
    donor = list(planning.request.without_slow_donors().sources)[-1]
    is_student = any(each.donor == donor for each in planning.draft.plan.students)
    if is_student or len(data.unlabelled) < len(data.labelled):
        return None
    labels_only = replace(data, pool=data.labelled)
    run = _teachers_run(planning, donor, labels_only)
    if planning.deadline:
        steps = FOLDS * (rival.steps + RUN_OVERHEAD) + run.settings.steps + RUN_OVERHEAD
        seconds = steps * planning.seconds_a_step(run, labels_only)
        if seconds > _MOST_SHARE * planning.deadline.spare:
            return None
    trial = {donor: with_settings(run, steps=rival.steps)}
    marks = race(trial, labels_only, folds, None, planning.processes, planning.on_progress)[donor]
    planning.tried.append(folds.attempt(marks, run.recipe, str(run.landmarks["largest"])))
    if lead(marks, rival.marks) <= 1:
        return None
    planning.say(f"{donor} did clearly better still, so it is fine-tuned to be the teacher.")
    trainer = DonorTrainer(run, labels_only, planning.processes)
    forecast = trainer.begin(planning.on_progress)
    run.write()
    trainer.train_to_end(forecast, planning.deadline, planning.on_progress)
    return open_teacher(str(run.folder), planning.processes.device)


def _teachers_run(planning: Planning, donor: str, data: Data) -> DonorRun:
    """Return a run that fine-tunes this donor whole, in a folder inside the planned run's."""
    run = planning.request.with_one_student(planning.draft, donor, _RESOLUTION)
    run = planning.by_recipe(run, WITHOUT_TEACHER, None, data)
    return replace(run, folder=run.folder.resolve() / f"fine-tuned-{donor}")
