"""Choosing a recipe: by a race on the smallest donor, or if time is short, by frozen features."""

from typing import NamedTuple

from lutnas.images.split import Data
from lutnas.nas.frozen.folds import Folds, Marks, chosen, lead
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.pretrained.donors import frozen_donor
from lutnas.nas.pretrained.stock import public_name
from lutnas.nas.recipes import RECIPES
from lutnas.nas.runs.run import DonorRun
from lutnas.nas.supernet.subnets import features_of
from lutnas.nas.training import heads
from lutnas.pipeline.train.planning import RACE_SHARE, RUN_OVERHEAD, Planning, with_settings
from lutnas.pipeline.train.race import heats, race

LINEAR_HEAD = "linear-head"  # in place of a recipe: a frozen network, with only its head fitted
WITHOUT_TEACHER = "fine-tune"
_RESOLUTION = 112
_STEPS = (20, 120)  # the fewest and the most in a trial


class Trial(NamedTuple):
    steps: int
    marks: Marks


def trial_steps(planning: Planning) -> int:
    """Return the most steps of a trial. A run that was asked to be short gets fewer, or none."""
    fewest, most = _STEPS
    if planning.is_given("steps"):
        most = min(most, planning.draft.settings.steps // 4)
    return most if most >= fewest else 0


def best_recipe(
    planning: Planning, data: Data, folds: Folds, teacher: Backbone, teachers_marks: Marks
) -> tuple[str, Trial | None]:
    """Return the recipe, and its trial if there was time for any."""
    untrained = _try_linear_head(planning, folds)
    usual = planning.draft.recipe
    resolution = min(_RESOLUTION, planning.draft.image_side)
    smallest = next(iter(planning.request.sources))
    small = planning.request.with_one_student(planning.draft, smallest, resolution)
    runs = {
        recipe: planning.by_recipe(small, recipe, teacher, data)
        for recipe in dict.fromkeys([usual, *RECIPES])
    }
    steps = trial_steps(planning)
    if planning.deadline:
        seconds = RACE_SHARE * planning.deadline.spare / heats(len(runs))
        steps = min(steps, int(seconds / planning.seconds_a_step(runs[usual], data)) - RUN_OVERHEAD)
    if steps >= _STEPS[0]:
        runs = {recipe: with_settings(run, steps=steps) for recipe, run in runs.items()}
        return _winner_of_race(planning, runs, data, folds, teacher)
    is_better = lead(teachers_marks, untrained) > 1
    recipe = usual if is_better else WITHOUT_TEACHER
    planning.say(
        f"There is no time to compare recipes. It is {recipe}, since the teacher is "
        f"{'clearly' if is_better else 'hardly or no'} better than the untrained donor."
    )
    return recipe, None


def _try_linear_head(planning: Planning, folds: Folds) -> Marks:
    """Cross-validate the largest donor untrained. Training should only add to that."""
    student = planning.draft.plan.students[-1]
    supernet, whole = frozen_donor(student.source, student.highest, student.donor)
    features = features_of(supernet.to(planning.processes.device), whole, folds.images)
    marks = folds.marks(folds.head_logits(features, heads.DONOR_PENALTY))
    arch = planning.draft.landmarks["largest"]
    planning.tried.append(folds.attempt(marks, LINEAR_HEAD, str(arch)))
    return marks


def _winner_of_race(
    planning: Planning, runs: dict[str, DonorRun], data: Data, folds: Folds, teacher: Backbone
) -> tuple[str, Trial]:
    marks = race(runs, data, folds, teacher, planning.processes, planning.on_progress)
    for recipe, run in runs.items():
        arch = str(run.landmarks["largest"])
        taught_by = run.settings.teacher and public_name(run.settings.teacher)
        planning.tried.append(folds.attempt(marks[recipe], recipe, arch, taught_by))
    finalists = {recipe: each for recipe, each in marks.items() if len(each) == len(folds.held)}
    winner = chosen(finalists, usual=planning.draft.recipe)
    is_ahead = marks[winner].sum() == max(each.sum() for each in finalists.values())
    why = "did best" if is_ahead else "is the usual one, and no other did clearly better"
    steps = runs[winner].settings.steps
    planning.say(f"The recipe is {winner}, which {why} in trials of {steps} steps.")
    return winner, Trial(steps, marks[winner])
