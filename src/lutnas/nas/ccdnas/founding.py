"""From the sites' photos to their learners: for a new fleet, a resumed one, or a later site."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lutnas.errors import InputError
from lutnas.nas.ccdnas.donor_decisions import DonorDecisions
from lutnas.nas.ccdnas.photo_matching import PhotoMatcher, Profile, trained_matcher
from lutnas.nas.ccdnas.photo_site import Photos, PhotoSite
from lutnas.nas.ccdnas.photo_start import Start, blank, classifier, classifier_names
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.ccdnas.survey import losses_of, profile_of, typical_networks
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.pretrained.stock import pays_from
from lutnas.nas.runs.donor_plan import FEATURE_TARGETS, MOST_ENLARGED, DonorPlan, Student
from lutnas.nas.runs.donors import rate_factor
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import features_of
from lutnas.nas.training.heads import (
    DONOR_PENALTY,
    TEACHER_PENALTY,
    Examples,
    Head,
    principal_head,
    refitted,
    summed,
    with_neighbours,
)
from lutnas.nas.training.processes import ProcessGroup
from lutnas.progress import OnProgress, Progress
from lutnas.spaces import Architecture
from lutnas.spaces.donors import DonorSpace

_HEADROOM = math.log(1.5)  # options up to this far over every budget, for faster sites to come
_HIGHEST = 224  # px
_HEAD_IMAGES = 512


@dataclass(frozen=True)
class Founding:
    """Makes the learners for `sites`, which are those of this process."""

    sites: Sequence[Photos]
    settings: Settings
    processes: ProcessGroup
    on_progress: OnProgress

    def new(
        self,
        space: DonorSpace,
        sources: dict[str, str],
        teacher: str | None,
        classes: list[str],
        side: int,
    ) -> list[PhotoSite]:
        """Return the learners of a new fleet, after choosing its donors and fitting their heads."""
        options = self._options(space, sources, side)
        feature_targets = FEATURE_TARGETS if teacher else 0
        supernet = blank(space, {arch.donor for arch in options}, len(classes), feature_targets)
        for donor in dict.fromkeys(arch.donor for arch in options):
            supernet.take(read_donor(sources[donor], donor).weights)
            for name in classifier_names(donor):
                supernet.weights[name].zero_()
        supernet.to(self.processes.device)

        known = [own.labels for own in self.sites]  # a donor's own guesses would flatter it
        if teacher:
            labeller, known = self._new_targets(self._teachers(teacher), feature_targets)
        decisions = DonorDecisions(space, options, len(classes))
        profiles = [profile_of(own, supernet, decisions) for own in self.sites]
        matcher, histories = self._matched(supernet, decisions, profiles, known)
        logs = [matcher.logs(profile) for profile in profiles]
        mix = summed((each[0, : len(options)].exp() for each in logs), self.processes)
        students = self._students(decisions, logs, sources, supernet)
        if not teacher:
            best = [arch for arch in options if arch.donor == students[-1].donor][-1]
            labeller, known = self._new_targets(self._donors(supernet, best), feature_targets)

        kept = {options[0].donor, *(each.donor for each in students)}
        weights = {n: each for n, each in supernet.weights.items() if n.partition(".")[0] in kept}
        for student in students:
            arch = space.chain(student.donor, student.highest).whole
            weights |= self._refitted(supernet, arch, known)
        plan = DonorPlan(students, side, is_frozen=True, feature_targets=feature_targets)
        start = Start(
            space,
            options,
            plan,
            teacher,
            classes,
            weights,
            self.settings,
            matcher,
            labeller,
            mix / mix.sum(),
        )
        return [
            PhotoSite(own, start, targets, each, history, self.settings, self.processes.device)
            for own, targets, each, history in zip(self.sites, known, logs, histories, strict=True)
        ]

    def resumed(self, start: Start, history: dict[int, Tensor]) -> PhotoSite:
        [own] = self.sites
        supernet = start.supernet(self.processes.device)
        [features] = self._labellers_features(start, supernet)
        targets = _targets(own, start.labeller, features)
        logs, history = self._own_logs(start, supernet, targets, history)
        return PhotoSite(own, start, targets, logs, history, self.settings, self.processes.device)

    def joined(self, start: Start, trained: dict[str, Tensor]) -> PhotoSite:
        """Return a joining site's learner. Its labels refit the heads, as if it had taken part."""
        [own] = self.sites
        supernet = start.supernet(self.processes.device)
        [features] = self._labellers_features(start, supernet)
        examples = [Examples(features, own.labels, own.absent)]
        labeller = refitted(start.labeller, examples, TEACHER_PENALTY, self.processes)
        targets = _targets(own, labeller, features)
        logs, history = self._own_logs(start, supernet, targets, history={})
        start = replace(start, weights=start.weights | trained)
        likeliest = _likeliest(start.decisions, logs, own)
        head = self._refitted(start.supernet(self.processes.device), likeliest, [targets])
        start = replace(start, weights=start.weights | head)
        return PhotoSite(own, start, targets, logs, history, self.settings, self.processes.device)

    def _own_logs(
        self, start: Start, supernet: Supernet, targets: Tensor, history: dict[int, Tensor]
    ) -> tuple[Tensor, dict[int, Tensor]]:
        """Return the one site's log probabilities, and their history."""
        decisions = start.decisions
        profile = profile_of(self.sites[0], supernet, decisions)
        matcher = start.matcher
        if not matcher:
            matcher, [history] = self._matched(supernet, decisions, [profile], [targets])
        logs = matcher.logs(profile)
        return logs, history or dict.fromkeys([0, 1], logs.exp())  # two, so that a plot shows it

    def _options(self, space: DonorSpace, sources: dict[str, str], side: int) -> list[Architecture]:
        """Return the whole donors to choose among.

        Each donor after the first must fit some site at a resolution where it pays.
        """
        highest = max(min(MOST_ENLARGED * side, _HIGHEST), side, space.resolutions[0])
        sides = [each for each in space.resolutions if each <= highest]
        every = [space.chain(donor, each).whole for donor in sources for each in sides]
        own = torch.stack([each.overshoots(every) for each in self.sites]).amin(0)
        least = dict(zip(every, np.min(self.processes.gather(own.tolist()), axis=0), strict=True))
        paying = {every[0].donor} | {
            arch.donor
            for arch in every
            if least[arch] <= 0 and arch.resolution >= pays_from(arch.donor)
        }
        return [a for a in every if a.donor in paying and (least[a] <= _HEADROOM or a is every[0])]

    def _students(
        self,
        decisions: DonorDecisions,
        logs: Sequence[Tensor],
        sources: dict[str, str],
        supernet: Supernet,
    ) -> list[Student]:
        """Return the donors to train, which are those that some site has chosen."""
        options = decisions.networks
        pairs = zip(logs, self.sites, strict=True)
        own = [options.index(_likeliest(decisions, each, site)) for each, site in pairs]
        chosen = [options[n] for part in self.processes.gather(own) for n in part]
        students = []
        for donor, source in sources.items():
            sides = [arch.resolution for arch in chosen if arch.donor == donor]
            if sides:
                factor = rate_factor(supernet.weights, donor)
                students.append(Student(donor, source, min(sides), max(sides), factor))
        return students

    def _matched(
        self,
        supernet: Supernet,
        decisions: DonorDecisions,
        profiles: Sequence[Profile],
        known: Sequence[Tensor],
    ) -> tuple[PhotoMatcher, list[dict[int, Tensor]]]:
        """Return a new matcher, and each site's probabilities by step."""
        fitted = copy(supernet).to(supernet.device)
        for arch in typical_networks(supernet, decisions).values():
            fitted.take(self._refitted(supernet, arch, known))
        pairs = zip(self.sites, known, strict=True)
        losses = [
            losses_of(own, targets, fitted, decisions, self.on_progress) for own, targets in pairs
        ]
        self.on_progress(Progress("Training the matcher", 0))
        return trained_matcher(decisions, profiles, losses, self.settings, self.processes)

    def _new_targets(
        self, features: list[Tensor], feature_targets: int
    ) -> tuple[Head, list[Tensor]]:
        pairs = [*zip(self.sites, features, strict=True)]
        head = principal_head(features, self.sites[0].classes, feature_targets, self.processes)
        examples = [Examples(each, own.labels, own.absent) for own, each in pairs]
        head = refitted(head, examples, TEACHER_PENALTY, self.processes)
        return head, [_targets(own, head, each) for own, each in pairs]

    def _labellers_features(self, start: Start, supernet: Supernet) -> list[Tensor]:
        if start.teacher:
            found = self._teachers(start.teacher)
        else:
            found = self._donors(supernet, start.trained[-1])
        if found[0].shape[1] != start.labeller.weight.shape[1]:
            raise InputError(f"{start.teacher} is not the fleet's teacher. Give that as `teacher`.")
        return found

    def _teachers(self, teacher: str) -> list[Tensor]:
        found = []
        backbone = Backbone(teacher, self.processes.device)
        for own in self.sites:
            found.append(with_neighbours(backbone.features(own.images, self.on_progress)))
        return found

    def _donors(self, supernet: Supernet, arch: Architecture) -> list[Tensor]:
        return [with_neighbours(features_of(supernet, arch, own.images)) for own in self.sites]

    def _refitted(
        self, supernet: Supernet, arch: Architecture, targets: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """Return a classifier fitted on frozen features, so early gradients do not wreck them."""
        examples = [
            Examples(
                features_of(supernet, arch, own.images[:_HEAD_IMAGES]),
                each[:_HEAD_IMAGES],
                own.absent,
            )
            for own, each in zip(self.sites, targets, strict=True)
        ]
        head = refitted(
            classifier(supernet.weights, arch.donor), examples, DONOR_PENALTY, self.processes
        )
        return dict(zip(classifier_names(arch.donor), head, strict=True))


def _likeliest(decisions: DonorDecisions, logs: Tensor, own: Photos) -> Architecture:
    """Return the whole form of the site's likeliest network that fits, or else the fastest."""
    arch = decisions.most_probable(logs.numpy(), [own.limit]) or decisions.networks[0]
    return next(
        n for n in decisions.networks if (n.donor, n.resolution) == (arch.donor, arch.resolution)
    )


def _targets(own: Photos, labeller: Head, features: Tensor) -> Tensor:
    """Return soft labels, or the site's own labels where it has them, then feature targets."""
    logits, feature_targets = labeller(features).tensor_split([own.classes], 1)
    soft_labels = torch.softmax(logits + own.absent, 1)
    soft_labels[: own.labelled] = own.labels
    return torch.cat([soft_labels, feature_targets], 1)
