"""What a build is asked for, and the folder in which it keeps its run."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from lutnas._util.units import job_seconds
from lutnas.budgets.budgets import Quantity
from lutnas.errors import InputError
from lutnas.images.catalogue import Reading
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
    strangers: Path | None = None
    labels: int | None = None
    goals: tuple[Goal, ...]
    training: dict[str, Any]
    seconds: float | None = None
    verify: bool = True
    out: Path
    original: "StrPath | nn.Module | None" = None  # of --from
    compared: tuple[Path, ...] = ()  # models of the user's own, to test and time beside the winner
    model_options: ModelOptions = field(default_factory=ModelOptions)

    def __post_init__(self) -> None:
        if not self.goals[0].query.name and not self.verify:
            raise InputError("With no --device, nothing is timed. Leave out --no-verify.")
        if self.compared and not self.test:
            raise InputError("Your models may have learned from the photos. Give others as --test.")
        if self.original is None and not self.compared:
            cause = "Only --from and --compare take a model."
            refuse_options(self.model_options, [*self.model_options], cause)
        if self.original is not None:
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

    @property
    def options_key(self) -> str:
        """A digest of everything but the photos, which builds on a growing folder share."""
        goals = [(query.name, query.conditions, budgets.to_dict()) for query, budgets in self.goals]
        return _digest([bool(self.unlabelled), self.labels, goals, self.training, self.seconds])

    def run_folder(self) -> Path:
        """Return the folder of this request's run, so that the same command resumes it."""
        return self.runs / f"{self.options_key}-{_digest(self._listings)}"

    @property
    def labelled(self) -> list[tuple[str, str]]:
        """The name and the label of each photo that has one."""
        return [(name, label) for name, label in self._listings[0] if label]

    @property
    def image_count(self) -> int:
        return sum(map(len, self._listings))

    @cached_property
    def _listings(self) -> list[list[tuple[str, str | None]]]:
        catalogues = [read_catalogue(self.photos, "train", self.reading)]
        if self.unlabelled:
            catalogues.append(read_catalogue(self.unlabelled, "unlabelled", Reading()))
        return [[(item.name, item.label) for item in each.items] for each in catalogues]


def _digest(facts: object) -> str:
    text = json.dumps(facts, sort_keys=True, default=os.fspath)
    return hashlib.sha256(text.encode()).hexdigest()[:6]
