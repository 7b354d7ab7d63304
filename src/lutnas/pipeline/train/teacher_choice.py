"""Choosing a teacher, and the unlabelled images that it is to label."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from lutnas._util.deadline import Deadline
from lutnas.errors import RunError
from lutnas.nas.frozen.folds import Folds, Marks, chosen
from lutnas.nas.frozen.strangers import find_strangers
from lutnas.nas.pretrained import stock
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.pretrained.hub import announce_downloads, locate
from lutnas.nas.pretrained.stock import public_name
from lutnas.nas.runs.run import most_taught
from lutnas.nas.training import heads
from lutnas.pipeline.train.planning import RACE_SHARE, RUN_OVERHEAD, Planning

_LEAST_SHARE = 0.45  # of the spare time, that a teacher may take
MOST_SECONDS = 600  # for the large teacher, in a run with no deadline
LARGE_COST = 3  # the large teacher takes at least this many times as long as the small one
_ENOUGH_UNLABELLED = 1500  # the large teacher on fewer is worse than the small one on all
_MOST_COMPARED = 2000  # labelled images, to find strangers by


class LeftOut(NamedTuple):
    """The digests of unlabelled images not to train on, by whether the recipe has a teacher."""

    with_teacher: tuple[int, ...] = ()
    without: tuple[int, ...] = ()


def best_teacher(planning: Planning, small: Backbone, folds: Folds) -> tuple[Backbone, Marks]:
    """Return the teacher whose features tell the classes best, of those there is time for."""
    large = _large_teacher(planning, small)
    marks = {}
    for teacher in [small, large] if large else [small]:
        features = teacher.features(folds.images, planning.on_progress)
        marks[teacher] = folds.marks(folds.head_logits(features, heads.TEACHER_PENALTY))
    best = chosen(marks, usual=large or small)
    figures = [f"{public_name(each.source)} gets {own.mean():.1%}" for each, own in marks.items()]
    verdict = f" The teacher to try is {public_name(best.source)}." if large else ""
    planning.say(f"In cross-validation, {' and '.join(figures)}.{verdict}")
    return best, marks[best]


def images_to_leave_out(planning: Planning, teacher: Backbone) -> LeftOut:
    """Run the teacher, and return the strangers and any images that it has no time for."""
    data = planning.data
    unlabelled = data.unlabelled
    if not len(unlabelled):
        return LeftOut()
    labelled = data.labelled[:_MOST_COMPARED]
    room = max(most_taught(planning.draft.settings) - len(data.labelled), 0)
    shown = unlabelled[:room]
    if planning.deadline:
        seconds = _seconds_allowed(planning, planning.deadline) - teacher.expected_seconds(labelled)
        shown = teacher.affordable(shown, seconds)
    features = teacher.features(labelled + shown, planning.on_progress)
    teacher.unload()
    known, unknown = features.tensor_split([len(labelled)])
    is_stranger = np.zeros(len(shown), bool)
    if not planning.draft.imitates:  # that model's answer for any image is worth learning
        is_stranger = find_strangers(labelled, known, unknown)
    others = tuple(np.setdiff1d(unlabelled.digests, shown.digests[~is_stranger]).tolist())
    if is_stranger.any():
        planning.say(
            f"Of {len(shown):,} unlabelled images, {is_stranger.sum():,} are like no labelled "
            "one, and are left out."
        )
        return LeftOut(others, others)
    if not planning.deadline:  # the trainer takes only as many as it has room for
        return LeftOut()
    if others:
        planning.say(f"The teacher has time for {len(shown):,} of the unlabelled images.")
    return LeftOut(with_teacher=others)


def _large_teacher(planning: Planning, small: Backbone) -> Backbone | None:
    """Return the large teacher, if it can be had and can label enough images in the time."""
    data = planning.data
    deadline = planning.deadline
    unlabelled = data.unlabelled[: most_taught(planning.draft.settings)]
    seconds = float(MOST_SECONDS)
    if deadline:
        seconds = _seconds_allowed(planning, deadline)
        unlabelled = unlabelled[:_ENOUGH_UNLABELLED]
    needed = data.labelled + data.validation + unlabelled
    too_slow = f"There is no time for {public_name(stock.LARGE_TEACHER)}, a larger teacher."
    if LARGE_COST * len(needed) * small.seconds_an_image(needed) > seconds:
        planning.say(too_slow)  # and so no reason to download it
        return None
    try:
        announce_downloads([stock.LARGE_TEACHER], planning.on_progress)
        with deadline.paused() if deadline else nullcontext():
            locate(stock.LARGE_TEACHER)
    except RunError:
        planning.say(f"{stock.LARGE_TEACHER}, a larger teacher, could not be downloaded.")
        return None
    large = Backbone(stock.LARGE_TEACHER, planning.processes.device)
    if large.expected_seconds(needed) > seconds:
        planning.say(too_slow)
        return None
    return large


def _seconds_allowed(planning: Planning, deadline: Deadline) -> float:
    """Return the time that a teacher may take. More images pay better than a longer run."""
    run = planning.draft
    to_train = (run.settings.steps + RUN_OVERHEAD) * planning.seconds_a_step(run, planning.data)
    to_race_and_train = to_train / (1 - RACE_SHARE)
    return max(deadline.spare - to_race_and_train, _LEAST_SHARE * deadline.spare)
