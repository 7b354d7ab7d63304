"""The request for a run from pretrained donors, which is the default for photos."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import torch

from lutnas.budgets.budgets import Budgets
from lutnas.budgets.target import Target
from lutnas.errors import InputError
from lutnas.images.split import Data
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.pretrained.hub import announce_downloads, require
from lutnas.nas.pretrained.stock import SPACE, STOCK, TEACHER
from lutnas.nas.recipes import RECIPES
from lutnas.nas.runs.donor_plan import (
    FEATURE_TARGETS,
    MOST_ENLARGED,
    DonorPlan,
    Fits,
    Student,
    students_for,
)
from lutnas.nas.runs.donors import rate_factor
from lutnas.nas.runs.run import DonorRun, Run, SupernetRun, earlier_run
from lutnas.nas.runs.trained import latest_weights
from lutnas.nas.training.settings import METHODS, Settings
from lutnas.options import StrPath, refuse_options
from lutnas.pipeline.train.request import Request
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Domain, load_space
from lutnas.spaces.donors import Donor, DonorSpace, has_transformer
from lutnas.tables.attach import select

THUMBNAIL = 64  # px; larger images are photos
_HIGHEST = {"cpu": 192, "cuda": 256}  # px, in training
_LEAST_DECODED = 224  # px, of a large photo, so that a crop of it is not blurred
_LIKE_SIDES = 0.2
_ORIGINAL = "own"  # the name of the model of --from, as a donor
_FEW_IMAGES = 600  # with fewer, the donor's batch-norm statistics are better than any new ones
_COMMON = {"subnets": 1, "shift": 0.0, "weight_decay": 0.02, "warmup_steps": 0}
_FROZEN = {"steps": 300, "learning_rate": 1.5e-4}


@dataclass(frozen=True)
class DonorRequest:
    """A new run from donors, as far as it is known before the images are read.

    `sources` has each donor's source, by name.
    """

    request: Request
    space: DonorSpace
    sources: dict[str, str]
    recipe: str
    teacher: str | None
    image_side: int
    budgets: Sequence[Fits] = ()

    @classmethod
    def of(
        cls, request: Request, side: float, on_progress: OnProgress, known: Donor | None = None
    ) -> "DonorRequest | None":
        """Return the request, or None if the options or images call for another kind of run.

        `side` is that of a typical image. `known` is the shape of `--init`, if it was read before.
        """
        given = request.given
        space = _donor_space(given, side)
        if not space:
            return None
        recipe, teacher = _recipe_and_teacher(given)
        _announce_downloads(given, space, teacher, on_progress)
        space, sources = _donors(space, given.get("init", "auto"), known)
        if "original" in given:
            space, sources = _with_original(space, sources, given["original"], on_progress)
        if teacher and "teacher" not in given:
            require(teacher, "--teacher")
        resolution = given.get("resolution")
        if resolution in space.resolutions and space.name == SPACE:
            space = space.only_at(resolution)  # under the same name, so that the same table serves
        elif resolution:
            space = DonorSpace.of(space.donors, (resolution,))
        largest_side = max(_highest(), _LEAST_DECODED)
        image_side = max(min(round(side), largest_side), resolution or THUMBNAIL)
        earlier = earlier_run(given.get("init", "auto"))
        if earlier and not resolution and abs(earlier.image_side / image_side - 1) < _LIKE_SIDES:
            image_side = earlier.image_side  # so that its images keep their digests
        return cls(request, space, sources, recipe, teacher, image_side)

    @property
    def frozen_donor(self) -> str | None:
        """The smallest donor, whose features help to compare images."""
        source = next(iter(self.sources.values()))
        earlier = earlier_run(source)
        if not isinstance(earlier, DonorRun):
            return source
        # An earlier run has seen the labels. What it began from may be gone, unless it is ours.
        origin = earlier.plan.students[0].pretrained
        return origin if origin in [each.source for each in STOCK.values()] else None

    def domain(self, classes: int) -> Domain:
        return Domain(self.space, self.space.resolutions[-1], classes)

    def without_slow_donors(self) -> "DonorRequest":
        """Leave out the stock donors that a CPU cannot train well in minutes."""
        is_stock = self.request.given.get("init", "auto") == "auto"
        slow = [stock.source for stock in STOCK.values() if is_stock and not stock.usual]
        sources = {name: each for name, each in self.sources.items() if each not in slow}
        return replace(self, sources=sources or self.sources)

    def new_run(self, folder: Path, classes: list[str], data: Data) -> DonorRun:
        """Return the run by the usual recipe, or by the one that the options name."""
        given = self.request.given
        refuse_options(given, ["narrow_count"], "A run from donors has no family of subnets.")
        of_subnets = ["subnets", "sandwich", "strong_students"]
        refuse_options(given, of_subnets, "Donors are trained whole, and a search rewrites them.")
        highest = min(_highest(), self.image_side * (MOST_ENLARGED if self.budgets else 1))
        students = [self._with_rate(student) for student in self._students(highest)]
        run = DonorRun(
            folder=folder,
            domain=self.domain(len(classes)),
            classes=classes,
            recipe=self.recipe,
            settings=self.request.settings,
            data_fingerprint=data.fingerprint,
            request=given,
            started_from=" and ".join(dict.fromkeys(student.source for student in students)),
            plan=DonorPlan(students, self.image_side, is_frozen=False, feature_targets=0),
        )
        return self.with_recipe(run, self.recipe, self.teacher, data)

    def with_recipe(self, run: DonorRun, recipe: str, teacher: str | None, data: Data) -> DonorRun:
        """Return the run with the settings that suit this recipe, and the images that it uses."""
        earlier = earlier_run(run.plan.students[0].source)
        images = data.pool if RECIPES[recipe].uses_unlabelled else data.labelled
        is_frozen = len(images) < _FEW_IMAGES
        if isinstance(earlier, DonorRun):
            is_frozen = earlier.plan.is_frozen
        defaults = {**_COMMON, **RECIPES[recipe].defaults}
        if is_frozen:
            defaults |= _FROZEN
        defaults["batch"] = max(defaults["batch"], 2 * int(os.environ.get("WORLD_SIZE", 1)))
        settings = Settings(**{**defaults, **self.request.overrides, "teacher": teacher})
        feature_targets = FEATURE_TARGETS if teacher else 0
        plan = msgspec.structs.replace(
            run.plan, is_frozen=is_frozen, feature_targets=feature_targets
        )
        return replace(run, recipe=recipe, settings=settings, plan=plan)

    def with_one_student(self, run: DonorRun, donor: str, resolution: int) -> DonorRun:
        """Return the run with only this donor, at the resolution nearest to this one."""
        source = self.sources[donor]
        side = self.space.closest_to(resolution)
        student = self._with_rate(Student(donor, source, side, side))
        return replace(run, plan=msgspec.structs.replace(run.plan, students=[student]))

    def _students(self, highest: int) -> list[Student]:
        """Return the donors that the budgets choose, and the user's own model wherever it fits."""
        original = self.request.given.get("original")
        own = {name: each for name, each in self.sources.items() if each == original}
        others = {name: each for name, each in self.sources.items() if each != original}
        students = students_for(self.space, others, self.budgets, highest) if others else []
        for donor in own:
            least = self.space.chain(donor, self.space.resolutions[0]).plain
            if not (students and self.budgets) or any(fits(least) for fits in self.budgets):
                students += students_for(self.space, own, self.budgets, highest)
        return sorted(students, key=lambda each: list(self.sources).index(each.donor))

    def _with_rate(self, student: Student) -> Student:
        earlier = earlier_run(student.source)
        if isinstance(earlier, DonorRun):
            weights = latest_weights(earlier)
            origin = earlier.plan.student(student.donor).pretrained
            student = msgspec.structs.replace(student, origin=origin)
        else:
            donor, weights, _ = read_donor(student.source, student.donor)
            if donor not in self.space.donors:
                raise InputError(
                    f"{student.source} is not {student.donor} of {self.space.name}. "
                    "Leave out --space."
                )
        return msgspec.structs.replace(student, rate_factor=rate_factor(weights, student.donor))


def refuse_offline_run(run: Run, side: float) -> None:
    """Refuse a run that version 0.1 began from scratch because it could not download a donor."""
    is_from_scratch = not (run.started_from or run.settings.teacher)
    if is_from_scratch and "teacher" not in run.request and _donor_space(run.request, side):
        raise InputError(
            f"{run.folder} was begun from scratch at {run.image_side} px, with no pretrained "
            "donor, and is far less accurate for it. Train anew, with another --out."
        )


def _donor_space(given: dict[str, Any], side: float) -> DonorSpace | None:
    """Return the space, if these options and images of this size call for a run from donors."""
    init = given.get("init", "auto")
    earlier = earlier_run(init)
    space = load_space(given.get("space", SPACE))
    if not isinstance(space, DonorSpace):
        return None
    if has_transformer(space):
        raise InputError(
            f"{space.name} needs no training. Leave out --space, and then search the run with it."
        )
    wants_own_supernet = (
        given.keys() & {"preset", "narrow", "arch"}
        or given.get("method") == "fixmatch"
        or init == "none"
        or isinstance(earlier, SupernetRun)
    )
    if wants_own_supernet and "space" in given:
        raise InputError(
            f"{space.name} starts from its donors, with no --preset, --narrow, fixmatch or "
            "other --init. Leave those out, or choose an mbv3 space."
        )
    if wants_own_supernet:
        return None
    wants_donors = "space" in given or earlier or given.get("recipe", "matchnas") != "matchnas"
    is_photo = min(side, given.get("resolution", side)) > THUMBNAIL
    return space if wants_donors or is_photo else None


def _recipe_and_teacher(given: dict[str, Any]) -> tuple[str, str | None]:
    """Return the recipe that the options name or imply, and its teacher."""
    earlier = earlier_run(given.get("init", "auto"))
    if earlier and earlier.tried and not given.keys() & {"recipe", "teacher", "method"}:
        return earlier.recipe, earlier.settings.teacher  # as its images chose
    uses_labels_only = not METHODS[given.get("method", "matchnas")].labeller
    teacher = given.get("teacher", "none" if uses_labels_only else TEACHER)
    recipe = given.get("recipe", "matchnas" if teacher == "none" else "distil")
    if not RECIPES[recipe].needs_teacher:
        if given.get("teacher", "none") != "none":
            raise InputError(f"--recipe {recipe} gives donors no teacher. Leave out --teacher.")
        return recipe, None
    if given.get("teacher") == "none":
        raise InputError(f"--recipe {recipe} needs a teacher. Leave out --teacher none.")
    return recipe, given.get("teacher", TEACHER)


def _donors(space: DonorSpace, init: str, known: Donor | None) -> tuple[DonorSpace, dict[str, str]]:
    """Return the space that has the donors of `--init`, and their sources."""
    earlier = earlier_run(init)
    if isinstance(earlier, DonorRun):
        return earlier.space, {each.donor: init for each in earlier.plan.students}
    if init != "auto":
        donor = known or read_donor(init).donor
        for twin in space.donors:
            if twin.blocks == donor.blocks:  # then the same table serves
                return space, {twin.name: init}
        return DonorSpace.of((donor,), _resolutions_of(donor, space)), {donor.name: init}
    sources = {each.name: STOCK[each.name].source for each in space.donors if each.name in STOCK}
    if not sources:
        raise InputError(f"The donors of {space.name} are not known. Give one as --init.")
    require(next(iter(sources.values())), "--init")
    return space, sources


def _with_original(
    space: DonorSpace, sources: dict[str, str], original: str, on_progress: OnProgress
) -> tuple[DonorSpace, dict[str, str]]:
    """Return the space and the sources with the user's own model among them, if it lowers."""
    try:
        donor = read_donor(original, _ORIGINAL).donor
    except InputError as error:
        cause = str(error).partition(": ")[2].partition(". Give")[0]
        on_progress(Progress(f"{Path(original).name} only teaches, and is no donor: {cause}."))
        return space, sources
    for twin in space.donors:
        if twin.blocks == donor.blocks:  # then the same table serves
            return space, sources | {twin.name: original}
    both = DonorSpace.of((*space.donors, donor), _resolutions_of(donor, space))
    return both, sources | {donor.name: original}


def _resolutions_of(donor: Donor, space: DonorSpace) -> tuple[int, ...]:
    resolutions = tuple(filter(donor.runs_at, space.resolutions))
    if not resolutions:
        raise InputError(f"{donor.name} runs at none of the resolutions of {space.name}.")
    return resolutions


def _highest() -> int:
    return _HIGHEST["cuda" if torch.cuda.is_available() else "cpu"]


def _announce_downloads(
    given: dict[str, Any], space: DonorSpace, teacher: str | None, on_progress: OnProgress
) -> None:
    sources = [given.get("init", "auto")]
    if sources == ["auto"]:
        stock = [STOCK[each.name] for each in space.donors if each.name in STOCK]
        sources = [each.source for each in stock if each.usual or "latency" in given]
    if teacher:
        sources.append(teacher)
    announce_downloads(sources, on_progress)


def latency_budgets(
    request: Request, domain: Domain, store: StrPath | None, on_progress: OnProgress
) -> list[Fits]:
    """Return two tests for each device's budget: with the margin, and without.

    The margin will have changed by the time of the search.
    """
    tests: list[Fits] = []
    for device, latency_ms in request.budgets:
        query = select(device, request.table_options(store), on_progress).within(domain)
        budgets = Budgets(latency_ms=latency_ms)
        target = Target.prepare(replace(query, follows=True), budgets, True, on_progress)
        tests += [partial(domain.fits, limits=target.limits(each)) for each in (True, False)]
    return tests
