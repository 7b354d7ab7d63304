"""Planning a run from donors by evidence from the user's images: crops, teacher, recipe, steps.

Whatever the options settle is left alone.
"""

from dataclasses import replace

import msgspec

from lutnas._util.deadline import Deadline
from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.nas.frozen.features import FrozenFeatures
from lutnas.nas.frozen.folds import Folds
from lutnas.nas.frozen.view_choice import may_crop
from lutnas.nas.recipes import RECIPES
from lutnas.nas.runs.donor_plan import LEAST_GENTLE_CROP
from lutnas.nas.runs.donors import DonorTrainer
from lutnas.nas.runs.run import DonorRun, earlier_run
from lutnas.nas.runs.teacher import open_teacher
from lutnas.pipeline.train.own_teacher import own_teacher
from lutnas.pipeline.train.planning import RUN_OVERHEAD, Planning, with_settings
from lutnas.pipeline.train.recipe_choice import best_recipe, trial_steps
from lutnas.pipeline.train.teacher_choice import best_teacher, images_to_leave_out
from lutnas.progress import Progress

# Any other setting suits one recipe, so giving it keeps the usual one.
_NEUTRAL_SETTINGS = {"steps", "seed", "init", "flip", "shift"}
FEWEST_STEPS = 40
_MOST_STEPS = 2  # times a recipe's usual number; by then the images are the limit


def plan(
    planning: Planning, examples: Images, most_steps: int | None
) -> tuple[DonorRun, tuple[int, ...]]:
    """Return the run, and the digests of the unlabelled images that it leaves out.

    `examples` are labelled images to choose the crops by.
    """
    planning.on_progress(Progress("Planning", 0))
    planning.draft = _with_crops(planning, examples)
    run, left_out = _with_teacher_and_recipe(planning)
    if planning.deadline and not planning.is_given("steps"):
        run = _sized(planning, run, planning.data.without(left_out), planning.deadline)
        run = with_settings(run, steps=min(run.settings.steps, most_steps or run.settings.steps))
    return replace(run, tried=planning.tried, reasons=planning.reasons), left_out


def _with_crops(planning: Planning, examples: Images) -> DonorRun:
    draft = planning.draft
    features = FrozenFeatures(planning.request.frozen_donor, planning.processes.device)
    if may_crop(examples, features, draft.plan.least_crop):
        return draft
    planning.say("The edges of the images help to tell the classes, so they are hardly cropped.")
    return replace(draft, plan=msgspec.structs.replace(draft.plan, least_crop=LEAST_GENTLE_CROP))


def _with_teacher_and_recipe(planning: Planning) -> tuple[DonorRun, tuple[int, ...]]:
    draft = planning.draft
    if not draft.settings.teacher:
        return draft, ()
    teacher = open_teacher(draft.settings.teacher, planning.processes.device)
    folds = _folds(planning)
    if folds:
        teacher, marks = best_teacher(planning, teacher, folds)
    left_out = images_to_leave_out(planning, teacher)
    data = planning.data.without(left_out.with_teacher)
    recipe = draft.recipe
    trial = None
    is_open = planning.request.request.overrides.keys() <= _NEUTRAL_SETTINGS
    if folds and is_open and not planning.is_given("recipe"):
        recipe, trial = best_recipe(planning, data, folds, teacher, marks)
    if RECIPES[recipe].needs_teacher:
        return planning.by_recipe(draft, recipe, teacher, data), left_out.with_teacher
    data = planning.data.without(left_out.without)
    tuned = own_teacher(planning, data, folds, trial) if folds and trial else None
    if tuned:
        recipe = draft.recipe
    return planning.by_recipe(draft, recipe, tuned, data), left_out.without


def _folds(planning: Planning) -> Folds | None:
    """Return the folds to choose by, or None if there is no choice or no fair way to make it."""
    has_seen_labels = earlier_run(planning.draft.plan.students[0].source) is not None
    if has_seen_labels or planning.is_given("teacher") or not trial_steps(planning):
        return None
    data = planning.data
    return Folds.of(data.labelled, data.validation, len(planning.draft.classes))


def _sized(planning: Planning, run: DonorRun, data: Data, deadline: Deadline) -> DonorRun:
    """Return the run with as many steps as the time allows."""
    step_seconds = planning.seconds_a_step(run, data)
    for_teacher = 0.0
    if run.settings.teacher:
        shown = DonorTrainer(run, data, planning.processes).shown
        teacher = open_teacher(run.settings.teacher, planning.processes.device)
        for_teacher = teacher.expected_seconds(shown)
    affordable = int((deadline.spare - for_teacher) / step_seconds) - RUN_OVERHEAD
    steps = min(max(affordable, FEWEST_STEPS), _MOST_STEPS * run.settings.steps)
    return with_settings(run, steps=steps)
