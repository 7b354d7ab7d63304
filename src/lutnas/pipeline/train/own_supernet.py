"""The request for a supernet of our own: the two presets, and a narrowed family of subnets."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch

from lutnas._util.units import count
from lutnas.budgets.budgets import Budgets
from lutnas.budgets.target import Target
from lutnas.errors import InputError
from lutnas.images.split import Data
from lutnas.nas.pretrained.hub import require
from lutnas.nas.pretrained.stock import STOCK
from lutnas.nas.runs.run import FROM_RUN, SupernetRun, earlier_run
from lutnas.nas.search.strategies import SAMPLES, random_within
from lutnas.nas.search.zen import additive_score
from lutnas.nas.training.settings import METHODS, WARMUP_BATCH, Settings
from lutnas.options import Options, StrPath
from lutnas.pipeline.train.request import NARROW_COUNT, PRESET_SPACES, Request
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Architecture, Domain, Limit, Space, load_space
from lutnas.spaces.donors import DonorSpace
from lutnas.spaces.schema import SMALL_INPUT
from lutnas.tables.attach import select

DEFAULT_TEACHER = "timm/resnet18.a1_in1k"
_SMALL = STOCK["mobilenetv3_small"].source
_LARGE = STOCK["mobilenetv3_large"].source
_DONORS = {"mbv3-compact": _SMALL, "mbv3-small": _SMALL, "mbv3-large": _LARGE, "ofa-mbv3": _LARGE}
_LAPTOP = {"mu": 3, "threshold": 0.8, "shift": 1 / 16, "init": "none"}
_FRESH_RATES = {"warmup_learning_rate": 3e-3, "learning_rate": 3e-3}
_TAUGHT_RATES = {"warmup_learning_rate": 2e-3, "learning_rate": 5e-4}  # more would undo the start
_TEACHER_PASSES = 5
_MOST_TEACHER_STEPS = 1200
_PAPER_EPOCHS = 50
_RUNGS = 20  # how many evenly spaced budgets stand for a range of MACs


@dataclass(frozen=True)
class SupernetRequest:
    """A new run in one of our own spaces, as far as it is known before the images are read."""

    request: Request
    preset: str
    space: Space
    image_side: int
    frozen_donor = None  # whose features would help to compare images

    @classmethod
    def of(cls, request: Request, side: float) -> "SupernetRequest":
        """`side` is that of a typical image."""
        given = request.given
        preset = given.get("preset", "paper" if torch.cuda.is_available() else "laptop")
        earlier = earlier_run(request.settings.init)
        if earlier:
            space = earlier.domain.space
            resolution = earlier.domain.resolution
        else:
            space = load_space(PRESET_SPACES[preset])
            resolution = 224 if preset == "paper" and side > SMALL_INPUT else SMALL_INPUT
        space = load_space(given["space"]) if "space" in given else space
        if isinstance(space, DonorSpace):
            raise InputError(
                f"{space.name} needs its donors. Give one as --init, or leave out --space."
            )
        if space.trained_by != "train":
            command = f"`lutnas {space.trained_by}`"
            raise InputError(f"{space.name} is trained by {command}. Use an mbv3 space.")
        if given.get("recipe", "matchnas") != "matchnas":
            raise InputError(
                f"--recipe {given['recipe']} trains pretrained donors, and --space, --preset, "
                "--narrow, fixmatch or --init asks for a supernet of our own. Leave one out."
            )
        return cls(request, preset, space, given.get("resolution", resolution))

    def new_run(
        self,
        folder: Path,
        classes: list[str],
        data: Data,
        store: StrPath | None,
        on_progress: OnProgress,
    ) -> SupernetRun:
        given = self.request.given
        settings = self._settings(classes, data)
        run = SupernetRun(
            folder=folder,
            domain=Domain(self.space, self.image_side, len(classes)),
            classes=classes,
            recipe="matchnas",
            settings=settings,
            data_fingerprint=data.fingerprint,
            request=given,
            started_from=self._source(settings.init),
        )
        if settings.method == "fixmatch":
            return replace(run, family=[run.subnet(given.get("arch", "largest"))])
        budgets = given.get("narrow", []) + [f"{name}={ms}" for name, ms in self.request.budgets]
        if not budgets:
            return run
        limits = _limits(budgets, run.domain, self.request.table_options(store), on_progress)
        size = given.get("narrow_count", NARROW_COUNT)
        family = _narrowed_family(run.domain, limits, size, Random(settings.seed), on_progress)
        return replace(run, family=family)

    def _settings(self, classes: list[str], data: Data) -> Settings:
        overrides = self.request.overrides
        asked = self.request.settings
        earlier = earlier_run(asked.init)
        if earlier and earlier.classes == classes and not asked.teacher:
            overrides.setdefault("warmup_steps", 0)
        if self.preset == "laptop" and _wants_teacher(overrides, data):
            require(DEFAULT_TEACHER, "--teacher")
            overrides["teacher"] = DEFAULT_TEACHER
        return settings_for(self.preset, overrides, len(data.labelled), len(data.pool))

    def _source(self, init: str) -> str | None:
        """Return where the first weights come from, or None if they are random."""
        if init == "none":
            return None
        if init != "auto":
            return f"{FROM_RUN}{init}" if earlier_run(init) else init
        donor = _DONORS.get(self.space.name)
        if donor:
            require(donor, "--init")
        return donor


def settings_for(preset: str, given: dict[str, Any], labelled: int, pool: int) -> Settings:
    """Return the given settings, with the preset's defaults for the rest."""
    asked = Settings(**given)
    defaults: dict[str, Any]
    if preset == "paper":  # section 4.2; this rule gives its mu on each of its four data sets
        mu = given.get("mu") or min(max(pool // labelled, 2), 10)
        steps_per_epoch = math.ceil(pool / (asked.batch * mu))
        defaults = {"mu": mu, "steps": _PAPER_EPOCHS * steps_per_epoch}
    else:
        is_taught = asked.teacher or given.get("init", "none") != "none"
        defaults = _LAPTOP | (_TAUGHT_RATES if is_taught else _FRESH_RATES)
        defaults["sandwich"] = asked.trains_largest and asked.subnets > 2
    if asked.teacher:
        steps = min(_TEACHER_PASSES * pool // WARMUP_BATCH, _MOST_TEACHER_STEPS)
        defaults["warmup_steps"] = max(steps, asked.warmup_steps)
    return Settings(**defaults | given)


def _wants_teacher(given: dict[str, Any], data: Data) -> bool:
    """Return whether a run should get the default teacher.

    Photographs are hard to learn from a few labels. Grey drawings and scans are not.
    """
    if given.keys() & {"init", "teacher"} or given.get("warmup_steps") == 0:
        return False
    if not METHODS[given.get("method", "matchnas")].labeller:  # this method uses only the labels
        return False
    return bool(np.ptp(data.pool[:100].pixels(), axis=3).mean() > 2)


def _limits(
    budgets: Sequence[str], domain: Domain, options: Options, on_progress: OnProgress
) -> list[Limit]:
    """Return the limits for budgets as people write them: 60M, 50M-90M or s23=20ms."""
    limits = []
    for budget in budgets:
        device, is_latency, latency = budget.rpartition("=")
        if is_latency:
            query = replace(select(device, options, on_progress).within(domain), follows=True)
            target = Target.prepare(query, Budgets.given(latency), True, on_progress)
            limits += target.limits()
            continue
        ends = [count(end, "MACs") for end in budget.split("-", 1)]
        for macs in np.unique(np.linspace(ends[0], ends[-1], _RUNGS)):
            limits += Budgets(macs=float(macs)).count_limits(domain, tells_strangers=True)
    return limits


def _narrowed_family(
    domain: Domain, budgets: Sequence[Limit], size: int, rng: Random, on_progress: OnProgress
) -> list[Architecture]:
    """Return the family of section 3.4, Eq. 14.

    Budgets take turns, each keeping the best of twenty subnets that fit. Those are
    ranked by the Zen-score's surrogate, since there are thousands.
    """
    turns = Counter(islice(cycle(budgets), max(size, len(budgets))))
    family: list[Architecture] = []
    for budget, times in turns.items():
        samples = random_within(domain, [budget], rng)
        for _ in range(times):
            on_progress(Progress("Narrowing the space", len(family) / turns.total()))
            family.append(
                max(islice(samples, SAMPLES), key=lambda a: domain.total(a, additive_score))
            )
    return list(dict.fromkeys(family))
