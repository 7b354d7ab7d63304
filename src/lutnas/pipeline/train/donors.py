"""The default for photos: a run that starts from pretrained donors, with a teacher."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lutnas.budgets.budgets import Budgets
from lutnas.budgets.target import Target
from lutnas.errors import InputError
from lutnas.images.split import Data
from lutnas.nas.donors import plan
from lutnas.nas.donors.teaching import HINTS
from lutnas.nas.matchnas.initial_weights import earlier_run
from lutnas.nas.matchnas.run import Run
from lutnas.nas.matchnas.settings import METHODS, Settings
from lutnas.nas.pretrained.hub import needs_download, require
from lutnas.nas.pretrained.timm import read_donor
from lutnas.options import Options, StrPath
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Architecture, Domain, load_space
from lutnas.spaces.donors import DonorSpace
from lutnas.tables.attach import select

THUMBNAIL = 64  # px; larger images are photos
_HIGHEST = {"cpu": 192, "cuda": 256}  # px, in training
_LEAST_DECODED = 224  # px, of a large photo, so that a crop of it is not blurred
_FEW_IMAGES = 600  # with fewer, the donor's batch-norm statistics are better than any new ones
_COMMON = {"subnets": 2, "shift": 0.0, "weight_decay": 0.02, "warmup_steps": 0}
_TAUGHT = {"steps": 800, "batch": 2, "mu": 15, "learning_rate": 2e-3}
_UNTAUGHT = {"steps": 400, "batch": 8, "mu": 3, "learning_rate": 4e-4, "threshold": 0.9}
_FROZEN = {"steps": 300, "learning_rate": 1.5e-4}


@dataclass(frozen=True)
class DonorRequest:
    """The donors and the teacher of a new run. `sources` has each donor's source, by name."""

    space: DonorSpace
    sources: dict[str, str]
    teacher: str | None
    image_side: int

    @classmethod
    def of(
        cls, given: dict[str, Any], side: float, on_progress: OnProgress
    ) -> "DonorRequest | None":
        """Return the request, or None if the options or images call for another kind of run."""
        space = donor_space(given, side)
        if not space:
            return None
        init = given.get("init", "auto")
        earlier = earlier_run(init)
        labels_only = not METHODS[given.get("method", "matchnas")].labeller
        teacher = given.get("teacher", "none" if labels_only else plan.TEACHER)
        sources = {d.name: plan.STOCK[d.name].source for d in space.donors if d.name in plan.STOCK}
        unlikely = [] if "latency" in given else [plan.STOCK["efficientnet_b0"].source]
        likely = [each for each in sources.values() if each not in unlikely]
        needed = likely if init == "auto" else [init]
        if teacher != "none":
            needed.append(teacher)
        _announce(needed, on_progress)
        if earlier and earlier.plan:
            space = earlier.donor_space
            sources = {each.donor: init for each in earlier.plan.pupils}
        elif init != "auto":
            donor = read_donor(init).donor
            if twin := next((d for d in space.donors if d.blocks == donor.blocks), None):
                donor = twin  # so that the same table serves
            else:
                space = DonorSpace.of((donor,), space.resolutions)
            sources = {donor.name: init}
        elif not sources:
            raise InputError(f"The donors of {space.name} are not known. Give one as --init.")
        else:
            require(next(iter(sources.values())), "--init")
        if "teacher" not in given and teacher != "none":
            require(teacher, "--teacher")
        resolution = given.get("resolution")
        if resolution in space.resolutions and space.name == plan.SPACE:
            space = space.only_at(resolution)  # under the same name, so that the same table serves
        elif resolution:
            space = DonorSpace.of(space.donors, (resolution,))
        largest_side = max(_highest(), _LEAST_DECODED)
        image_side = max(min(round(side), largest_side), resolution or THUMBNAIL)
        return cls(space, sources, None if teacher == "none" else teacher, image_side)

    @property
    def first_source(self) -> str | None:
        """The smallest pretrained donor. An earlier run's weights are no longer frozen."""
        source = next(iter(self.sources.values()))
        return None if earlier_run(source) else source

    def new_run(
        self,
        folder: Path,
        given: dict[str, Any],
        overrides: dict[str, Any],
        classes: list[str],
        data: Data,
        store: StrPath | None,
        on_progress: OnProgress,
    ) -> Run:
        domain = Domain(self.space, self.space.resolutions[-1], len(classes))
        pairs = zip(given.get("device", []), given.get("latency", []), strict=True)
        budgets = [fits for pair in pairs for fits in _fitting(*pair, domain, store, on_progress)]
        pupils = plan.pupils_for(
            self.space, self.sources, budgets, min(_highest(), self.image_side)
        )
        earlier = earlier_run(pupils[0].source)
        is_frozen = (
            earlier.plan.is_frozen if earlier and earlier.plan else len(data.pool) < _FEW_IMAGES
        )
        defaults = _COMMON | (_TAUGHT if self.teacher else _UNTAUGHT)
        if is_frozen:
            defaults |= _FROZEN
        defaults["batch"] = max(defaults["batch"], 2 * int(os.environ.get("WORLD_SIZE", 1)))
        settings = Settings(**{**defaults, **overrides, "teacher": self.teacher})
        chosen = plan.DonorPlan(pupils, self.image_side, is_frozen, HINTS if self.teacher else 0)
        start = " and ".join(dict.fromkeys(pupil.source for pupil in pupils))
        return Run(folder, domain, classes, settings, data.fingerprint, given, [], start, chosen)


def donor_space(given: dict[str, Any], side: float) -> DonorSpace | None:
    """Return the space, if these options and images of this size call for a run from donors."""
    init = given.get("init", "auto")
    earlier = earlier_run(init)
    space = load_space(given.get("space", plan.SPACE))
    if not isinstance(space, DonorSpace):
        return None
    is_classic = (
        given.keys() & {"preset", "narrow", "arch"}
        or given.get("method") == "fixmatch"
        or init == "none"
        or (earlier and not earlier.plan)
    )
    if is_classic and "space" in given:
        raise InputError(
            f"{space.name} starts from its donors, with no --preset, --narrow, fixmatch or "
            "other --init. Leave those out, or choose an mbv3 space."
        )
    is_small = min(side, given.get("resolution", side)) <= THUMBNAIL
    if is_classic or (is_small and "space" not in given and not earlier):
        return None
    return space


def refuse_offline_run(run: Run, side: float) -> None:
    """Refuse a run that version 0.1 began from scratch because it could not download a donor."""
    is_from_scratch = not (run.plan or run.started_from or run.settings.teacher)
    if is_from_scratch and "teacher" not in run.request and donor_space(run.request, side):
        raise InputError(
            f"{run.folder} was begun from scratch at {run.image_side} px, with no pretrained "
            "donor, and is far less accurate for it. Train anew, with another --out."
        )


def _highest() -> int:
    return _HIGHEST["cuda" if torch.cuda.is_available() else "cpu"]


def _announce(sources: list[str], on_progress: OnProgress) -> None:
    sized = [
        f"{source} ({plan.MEGABYTES[source]} MB)" if source in plan.MEGABYTES else source
        for source in sources
        if needs_download(source)
    ]
    if sized:
        on_progress(Progress(f"To download from Hugging Face, once: {', '.join(sized)}."))


def _fitting(
    device: str, latency: str, domain: Domain, store: StrPath | None, on_progress: OnProgress
) -> list[Callable[[Architecture], bool]]:
    """Return two tests of whether a network fits the budget: with the margin, and without.

    The margin will have changed by the time of the search.
    """
    query = replace(select(device, Options(store=store), on_progress).within(domain), follows=True)
    target = Target.prepare(query, Budgets.given(latency), True, on_progress)
    return [partial(domain.fits, limits=target.limits(each)) for each in (True, False)]
