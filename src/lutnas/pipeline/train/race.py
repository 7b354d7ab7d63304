"""Choosing a recipe by successive halving: short runs, each tested on a fold of the labels."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from lutnas.images.split import Data
from lutnas.nas.frozen.folds import FOLDS, Fold, Folds, Marks, lead
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.runs.donors import DonorTrainer
from lutnas.nas.runs.run import DonorRun
from lutnas.nas.supernet.subnets import extracted_logits
from lutnas.nas.training.processes import ProcessGroup
from lutnas.progress import OnProgress, counter

_FINALISTS = 2
_HOPELESS = 2.5  # standard errors behind the leader


def heats(contenders: int) -> int:
    """Return the most short runs that a race takes."""
    return contenders + (FOLDS - 1) * min(contenders, _FINALISTS)


def race(
    runs: Mapping[str, DonorRun],
    data: Data,
    folds: Folds,
    teacher: Backbone | None,
    processes: ProcessGroup,
    on_progress: OnProgress,
) -> dict[str, Marks]:
    """Return each recipe's marks on the folds that it took part in.

    After each fold two stay in: the leader, and the first of `runs` or else the runner-up.
    """
    steps = max(run.settings.steps for run in runs.values())
    advance = counter(on_progress, "Comparing recipes", steps * heats(len(runs)))
    logits = dict.fromkeys(runs, torch.empty(0, folds.classes))
    staying = list(runs)
    for fold in folds.folds:
        for recipe in staying:
            found = _heat(runs[recipe], data, folds, fold, teacher, processes, advance)
            logits[recipe] = torch.cat([logits[recipe], found])
        staying = _staying({recipe: folds.marks(logits[recipe]) for recipe in staying})
    return {recipe: folds.marks(each) for recipe, each in logits.items()}


def _staying(marks: Mapping[str, Marks]) -> list[str]:
    leader, *others = sorted(marks, key=lambda recipe: -marks[recipe].sum())
    hopeful = [each for each in others if lead(marks[leader], marks[each]) < _HOPELESS]
    usual = next(iter(marks))
    hopeful.sort(key=lambda recipe: recipe != usual)
    kept = [leader, *hopeful][:_FINALISTS]
    return [recipe for recipe in marks if recipe in kept]


def _heat(
    run: DonorRun,
    data: Data,
    folds: Folds,
    fold: Fold,
    teacher: Backbone | None,
    processes: ProcessGroup,
    advance: Callable[[], None],
) -> torch.Tensor:
    """Train without the fold's held images or their groups, and return the logits for those."""
    held = folds.images[fold.held]
    pool = data.pool[~np.isin(data.pool.groups, held.groups)]
    trainer = DonorTrainer(run, Data(folds.images[fold.training], pool, held[:0]), processes)
    trainer.rehearse(teacher if run.settings.teacher else None, advance)
    calibration = pool[: run.calibration_images]
    arch = run.landmarks["largest"]
    return torch.as_tensor(extracted_logits(trainer.supernet, arch, calibration, held))
