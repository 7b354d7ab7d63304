"""Choosing a fleet's teacher by cross-validation over all the sites' labels."""

import numpy as np
import torch
from torch import Tensor

from lutnas.errors import RunError
from lutnas.images.collection import Images
from lutnas.nas.ccdnas.founding import Founding
from lutnas.nas.frozen.folds import FOLDS, Marks, chosen
from lutnas.nas.pretrained import stock
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.pretrained.donors import frozen_donor
from lutnas.nas.pretrained.hub import announce_downloads, locate
from lutnas.nas.supernet.subnets import features_of
from lutnas.nas.training import heads
from lutnas.nas.training.processes import together
from lutnas.pipeline.train.donors import DonorRequest
from lutnas.pipeline.train.teacher_choice import LARGE_COST, MOST_SECONDS
from lutnas.progress import Progress

_MOST_LABELLED = 300  # of each site
_DONOR_SIDE = 160


def best_teacher(founding: Founding, small: str, donors: DonorRequest) -> str | None:
    """Return the teacher whose features tell the classes best, or None if the donor's own do."""
    processes = founding.processes
    labelled = [own.images[: min(own.labelled, _MOST_LABELLED)] for own in founding.sites]
    with together(processes):
        has_large = _can_have_large(founding, small)
    teachers = [small, stock.LARGE_TEACHER] if all(processes.gather(has_large)) else [small]
    side = donors.space.closest_to(_DONOR_SIDE)
    supernet, whole = frozen_donor(next(iter(donors.sources.values())), side)
    features: dict[str | None, list[Tensor]] = {}
    with together(processes):
        supernet.to(processes.device)
        features[None] = [features_of(supernet, whole, each) for each in labelled]
        for teacher in teachers:
            backbone = Backbone(teacher, processes.device)
            features[teacher] = [backbone.features(each, founding.on_progress) for each in labelled]
    marks = {name: _marks(founding, labelled, each) for name, each in features.items()}
    best = chosen(marks, usual=teachers[-1])
    names = {name: stock.public_name(name) if name else "the donor" for name in marks}
    figures = ", ".join(f"{names[name]} gets {own.mean():.1%}" for name, own in marks.items())
    founding.on_progress(Progress(f"In cross-validation, {figures}. The teacher is {names[best]}."))
    return best


def _can_have_large(founding: Founding, small: str) -> bool:
    """Return whether the large teacher can be downloaded, and has time for each site's images."""
    backbone = Backbone(small, founding.processes.device)
    for own in founding.sites:
        if LARGE_COST * len(own.images) * backbone.seconds_an_image(own.images) > MOST_SECONDS:
            return False
    try:
        announce_downloads([stock.LARGE_TEACHER], founding.on_progress)
        locate(stock.LARGE_TEACHER)
    except RunError:
        return False
    return True


def _marks(founding: Founding, labelled: list[Images], features: list[Tensor]) -> Marks:
    """Return whether each site's images are classified rightly by a head that never saw them."""
    sites = founding.sites
    blank = heads.Head.zeros(sites[0].classes, features[0].shape[1])
    folds = [np.unique(each.groups, return_inverse=True)[1] % FOLDS for each in labelled]
    marks = []
    for fold in range(FOLDS):
        examples = []
        held = []
        for own, rows, places in zip(sites, features, folds, strict=True):
            is_held = torch.as_tensor(places == fold)
            labels = own.labels[: len(rows)]
            examples.append(heads.Examples(rows[~is_held], labels[~is_held], own.absent))
            held.append(heads.Examples(rows[is_held], labels[is_held], own.absent))
        head = heads.refitted(blank, examples, heads.TEACHER_PENALTY, founding.processes)
        for rows, labels, absent in held:
            marks += ((head(rows) + absent).argmax(1) == labels.argmax(1)).tolist()
    return np.concatenate(founding.processes.gather(marks))
