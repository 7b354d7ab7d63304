"""All that a fleet on photos knows before its first step, which is also what a later site needs."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from lutnas.nas.ccdnas.donor_decisions import DonorDecisions
from lutnas.nas.ccdnas.matcher import FleetScale
from lutnas.nas.ccdnas.photo_matching import PhotoMatcher
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.runs.donor_plan import DonorPlan
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training import checkpoints
from lutnas.nas.training.heads import Head
from lutnas.spaces import Architecture, Domain, Space
from lutnas.spaces.definition import read_record
from lutnas.spaces.donors import DonorSpace

START_FILE = "start.safetensors"


@dataclass(frozen=True)
class _Facts:
    space: Space
    options: list[str]
    plan: DonorPlan
    teacher: str | None
    classes: list[str]
    settings: Settings


@dataclass(frozen=True)
class Start:
    """The matcher picks one of `options` and rewrites it. Only the plan's donors are trained.

    `labeller` turns the teacher's features into targets; with no teacher, those of the last
    trained option. `mix` is the mean of the sites' probabilities for the options. A start from
    release 0.1 has no `matcher`, since its own knew no rewrites.
    """

    space: DonorSpace
    options: list[Architecture]
    plan: DonorPlan
    teacher: str | None
    classes: list[str]
    weights: dict[str, Tensor]  # as pretrained, but for the classifiers
    settings: Settings
    matcher: PhotoMatcher | None
    labeller: Head
    mix: Tensor

    @property
    def trained(self) -> list[Architecture]:
        donors = {student.donor for student in self.plan.students}
        return [arch for arch in self.options if arch.donor in donors]

    @property
    def decisions(self) -> DonorDecisions:
        every = DonorDecisions(self.space, self.options, len(self.classes))
        return every.only([student.donor for student in self.plan.students])

    def supernet(self, device: torch.device) -> Supernet:
        donors = {name.partition(".")[0] for name in self.weights}
        supernet = blank(self.space, donors, len(self.classes), self.plan.feature_targets)
        return supernet.load(self.weights, device)

    def with_classes(self, classes: list[str]) -> "Start":
        labeller = self.labeller.with_classes(self.classes, classes)
        weights = self.relabelled(self.weights, classes)
        return replace(self, classes=classes, labeller=labeller, weights=weights)

    def relabelled(self, weights: dict[str, Tensor], classes: list[str]) -> dict[str, Tensor]:
        """Return the weights with each donor's classifier rearranged for these classes."""
        weights = dict(weights)
        for donor in {name.partition(".")[0] for name in weights}:
            head = classifier(weights, donor).with_classes(self.classes, classes)
            weights |= dict(zip(classifier_names(donor), head, strict=True))
        return weights

    def write(self, folder: Path, history: dict[int, Tensor], request: object) -> None:
        assert self.matcher
        scale = self.matcher.scale
        groups = {
            "weights": self.weights,
            "matcher of rewrites": self.matcher.matcher.state_dict(),
            "fleet": self.labeller._asdict() | scale._asdict() | {"mix": self.mix},
            "history": {str(step): chances for step, chances in history.items()},
        }
        students = [
            msgspec.structs.replace(each, source=_without_folder(each.source))
            for each in self.plan.students
        ]
        checkpoints.write(
            folder / START_FILE,
            groups,
            space=self.space.to_dict(),
            options=list(map(str, self.options)),
            plan=msgspec.to_builtins(msgspec.structs.replace(self.plan, students=students)),
            settings=msgspec.to_builtins(self.settings),
            teacher=_without_folder(self.teacher or "") or None,
            classes=self.classes,
            request=request,
        )

    @classmethod
    def read(cls, folder: Path) -> tuple["Start", dict[int, Tensor]]:
        """Return the start in a site's folder, and that site's probabilities by step."""
        with checkpoints.opened(folder / START_FILE) as (groups, fields):
            facts = read_record(_Facts, fields)
            own = groups["fleet"]
            space = facts.space
            if not isinstance(space, DonorSpace):
                raise ValueError("its `space` has no donors")
            options = [Architecture.parse(text, space) for text in facts.options]
            matcher = None
            if "matcher of rewrites" in groups:
                decisions = DonorDecisions(space, options, len(facts.classes))
                scale = FleetScale(own["centre"], own["spread"])
                matcher = PhotoMatcher.untrained(decisions, scale, facts.settings)
                for name, each in matcher.matcher.requires_grad_(False).named_parameters():
                    each.copy_(groups["matcher of rewrites"][name])
            start = cls(
                space,
                options,
                facts.plan,
                facts.teacher,
                facts.classes,
                groups["weights"],
                facts.settings,
                matcher,
                Head(own["weight"], own["bias"]),
                own["mix"],
            )
            history = groups.get("history", {}).items()
            return start, dict(sorted((int(step), each) for step, each in history))


def _without_folder(source: str) -> str:
    """Strip the folder from a local path, since the start file is passed on to later sites."""
    return Path(source).name if Path(source).expanduser().exists() else source


def blank(space: DonorSpace, donors: set[str], classes: int, feature_targets: int) -> Supernet:
    """Return a frozen supernet of these donors, with random weights.

    A site's few images are better served by the donors' own statistics.
    """
    own = space.only(donors, space.resolutions[-1])
    domain = Domain(own, own.resolutions[-1], classes)
    return Supernet(domain, feature_targets=feature_targets, is_frozen=True)


def classifier_names(donor: str) -> tuple[str, str]:
    return f"{donor}.classifier.linear.weight", f"{donor}.classifier.linear.bias"


def classifier(weights: dict[str, Tensor], donor: str) -> Head:
    return Head(*(weights[name].detach().cpu() for name in classifier_names(donor)))
