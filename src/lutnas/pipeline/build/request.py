"""What a build is asked for, and the folder in which it keeps its run."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from lutnas._util.units import job_seconds
from lutnas.budgets.budgets import Quantity
from lutnas.errors import InputError
from lutnas.images.catalogue import Purpose, Reading
from lutnas.images.layouts import read_catalogue
from lutnas.options import ModelOptions, Options, StrPath, refuse_options
from lutnas.pipeline.search.request import Goal

if TYPE_CHECKING:
    from torch import nn

REPORT_FILE = "report.html"
USUAL_SECONDS = 15 * 60


class BuildOptions(Options, total=False):
    """The options of a table, and those of `train` that settle what a build would choose."""

    recipe: str | None
    teacher: "StrPath | nn.Module | None"
    init: "StrPath | nn.Module | None"
    steps: int | None
    seed: int | None
    fit: Literal["crop", "pad", "stretch"] | None
    flip: bool | None
    layout: Literal["classes", "sheet"] | None
    label_column: str | None
    group_pattern: str | None
    group_column: str | None


def divided(options: BuildOptions) -> tuple[Options, dict[str, Any]]:
    """Return the options that choose the tables, and those that are passed to training."""
    refuse_options(options, ["supernet", "classes"], "A build trains on the photos' own classes.")
    own = BuildOptions.__annotations__.keys() - Options.__annotations__.keys()
    given = {key: value for key, value in options.items() if value is not None}
    of_tables = {key: value for key, value in given.items() if key not in own}
    of_training = {key: given[key] for key in given.keys() & {*own, "space", "resolution"}}
    return cast(Options, of_tables), of_training


def seconds_allowed(time: Quantity | None, training: Mapping[str, Any]) -> float | None:
    """Return the build's time, or None if its steps are given in place of that."""
    if "steps" not in training:
        return USUAL_SECONDS if time is None else job_seconds(time)
    if time is not None:
        raise InputError("--time chooses the steps. Leave out one of --time and --steps.")
    return None


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    """`training` has options of `train`. With `labels`, only so many photos keep their label."""

    photos: Path
    unlabelled: Path | None = None
    test: Path | None = None
    labels: int | None = None
    goals: tuple[Goal, ...]
    training: dict[str, Any]
    seconds: float | None = None
    verify: bool = True
    out: Path
    original: "StrPath | nn.Module | None" = None  # of --from
    model_options: ModelOptions = field(default_factory=ModelOptions)

    def __post_init__(self) -> None:
        if not self.goals[0].query.name and not self.verify:
            raise InputError("With no --device, nothing is timed. Leave out --no-verify.")
        if self.original is None:
            refuse_options(self.model_options, [*self.model_options], "Only --from takes a model.")
        else:
            refuse_options(
                self.training, ["teacher", "recipe"], "The model of --from is the teacher."
            )

    @property
    def reading(self) -> Reading:
        return Reading(self.training.get("layout"), self.training.get("label_column"))

    @property
    def runs(self) -> Path:
        """Where its runs go. They hold photos, and the winner's folder may be passed on."""
        has_name = self.out.name not in ("", "..")
        return self.out.with_name(f"{self.out.name}-runs") if has_name else self.out / "runs"

    def run_folder(self) -> Path:
        """Return the folder of this request's run, so that the same command resumes it."""
        facts = {
            "photos": _listing(self.photos, "train", self.reading),
            "unlabelled": self.unlabelled and _listing(self.unlabelled, "unlabelled", Reading()),
            "labels": self.labels,
            "goals": [(q.name, q.conditions, budgets.to_dict()) for q, budgets in self.goals],
            "training": self.training,
            "seconds": self.seconds,
        }
        text = json.dumps(facts, sort_keys=True, default=os.fspath)
        return self.runs / hashlib.sha256(text.encode()).hexdigest()[:8]


def _listing(path: Path, purpose: Purpose, reading: Reading) -> list[tuple[str, str | None]]:
    return [(item.name, item.label) for item in read_catalogue(path, purpose, reading).items]
