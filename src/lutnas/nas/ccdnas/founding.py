"""From the sites' photos to their learners: for a new fleet, a resumed one, or a later site."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lutnas.errors import InputError
from lutnas.nas.ccdnas.donor_decisions import DonorDecisions, Table
from lutnas.nas.ccdnas.photo_matching import PhotoMatcher, Profile, trained_matcher
from lutnas.nas.ccdnas.photo_site import Photos, PhotoSite
from lutnas.nas.ccdnas.photo_start import Start, blank, classifier, classifier_names
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.pretrained.stock import STOCK
from lutnas.nas.rewriting.damage import LEAST_GAIN, TYPICAL_RESOLUTION, measure_damage
from lutnas.nas.rewriting.whole import Whole
from lutnas.nas.runs.donor_plan import FEATURE_TARGETS, LEAST_CROP, DonorPlan, Student
from lutnas.nas.runs.donors import rate_factor
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import features_of
from lutnas.nas.training.heads import (
    DONOR_PENALTY,
    TEACHER_PENALTY,
    Examples,
    Head,
    left_out_residuals,
    principal_head,
    refitted,
    summed,
    with_neighbours,
)
from lutnas.nas.training.processes import ProcessGroup
from lutnas.progress import OnProgress, Progress, counter
from lutnas.spaces import Architecture, Choice
from lutnas.spaces.donors import DonorSpace

_HEADROOM = math.log(1.5)  # options up to this far over every budget, for faster sites to come
_LARGER_IS_BETTER = 0.02  # a share of variance for each e-fold of MACs: a few images say little
_NO_WEIGHTS = 10.0  # the loss of a donor that the fleet did not keep
_SURVEYED = 96  # of a site's images, on which every option is tried
_DAMAGE_KEPT = 1.5  # times a run's
_OWN_CLASSIFIER = 0.04  # as damage: an early end loses the last layers that all the sites trained
_MOST_ENLARGED = 2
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
        profiles = [self._profile(own, supernet, decisions) for own in self.sites]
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
        profile = self._profile(self.sites[0], supernet, decisions)
        matcher = start.matcher
        if not matcher:
            matcher, [history] = self._matched(supernet, decisions, [profile], [targets])
        logs = matcher.logs(profile)
        return logs, history or dict.fromkeys([0, 1], logs.exp())  # two, so that a plot shows it

    def _options(self, space: DonorSpace, sources: dict[str, str], side: int) -> list[Architecture]:
        """Return the whole donors to choose among.

        Each donor after the first must fit some site at a resolution where it pays.
        """
        # A donor sees more in a small image that is enlarged, where a budget has room for that.
        highest = max(min(_MOST_ENLARGED * side, _HIGHEST), side, space.resolutions[0])
        sides = [each for each in space.resolutions if each <= highest]
        every = [space.chain(donor, each).whole for donor in sources for each in sides]
        own = torch.stack([each.overshoots(every) for each in self.sites]).amin(0)
        least = dict(zip(every, np.min(self.processes.gather(own.tolist()), axis=0), strict=True))
        paying = {every[0].donor} | {
            arch.donor
            for arch in every
            if least[arch] <= 0
            and arch.resolution >= getattr(STOCK.get(arch.donor), "pays_from", 0)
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

    def _profile(self, own: Photos, supernet: Supernet, decisions: DonorDecisions) -> Profile:
        options = decisions.networks
        first = [arch for arch in options if arch.donor == options[0].donor]
        features = features_of(supernet, first[-1], own.images[:_SURVEYED])
        return Profile.of(features, decisions.costs(own.share_of_budget))

    def _matched(
        self,
        supernet: Supernet,
        decisions: DonorDecisions,
        profiles: Sequence[Profile],
        known: Sequence[Tensor],
    ) -> tuple[PhotoMatcher, list[dict[int, Tensor]]]:
        """Return a new matcher, and each site's probabilities by step."""
        by_distance = sorted(
            decisions.networks, key=lambda a: -abs(a.resolution - TYPICAL_RESOLUTION)
        )
        typical = {
            a.donor: a for a in by_distance if classifier_names(a.donor)[0] in supernet.weights
        }
        fitted = copy(supernet).to(supernet.device)
        for arch in typical.values():
            fitted.take(self._refitted(supernet, arch, known))
        pairs = zip(self.sites, known, strict=True)
        losses = [self._losses(own, targets, fitted, decisions, typical) for own, targets in pairs]
        self.on_progress(Progress("Training the matcher", 0))
        return trained_matcher(decisions, profiles, losses, self.settings, self.processes)

    def _losses(
        self,
        own: Photos,
        targets: Tensor,
        supernet: Supernet,
        decisions: DonorDecisions,
        typical: dict[str, Architecture],
    ) -> Table:
        """Try each donor and each rewrite on a site's images, and return what they lose."""
        targets = targets[:_SURVEYED].clone()
        # Give the feature targets together as much weight as the classes.
        targets[:, own.classes :] /= math.sqrt(FEATURE_TARGETS)
        advance = counter(self.on_progress, "Trying the donors", len(decisions.networks))
        of_network = []
        for arch in decisions.networks:
            unexplained = _NO_WEIGHTS
            if arch.donor in typical:
                features = features_of(supernet, arch, own.images[: len(targets)])
                unexplained = _unexplained(features, targets)
            of_network.append(unexplained - _LARGER_IS_BETTER * math.log(arch.macs(1)))
            advance()
        damages = {}
        for donor, arch in typical.items():
            chain = decisions.space.chain(donor, arch.resolution, supernet.outputs)
            advance = counter(self.on_progress, f"Trying each rewrite of {donor}", len(chain.links))
            whole = Whole.of(supernet, chain, own.images.shuffled(), LEAST_CROP)
            damage = measure_damage(whole, advance)
            damages[donor] = {key: _at_a_site(each, key[1]) for key, each in damage.items()}
        return decisions.losses(of_network, damages)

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


def _at_a_site(damage: float, choice: Choice) -> float:
    """Return what a rewrite loses once a site has tuned it on its own few images."""
    least = _OWN_CLASSIFIER if choice.ends else LEAST_GAIN
    # A repair that fails can give millions, which would drown every other gradient.
    return min(_DAMAGE_KEPT * damage + least, 1)


def _likeliest(decisions: DonorDecisions, logs: Tensor, own: Photos) -> Architecture:
    """Return the whole form of the site's likeliest network that fits, or else the fastest."""
    arch = decisions.most_probable(logs.numpy(), [own.limit]) or decisions.networks[0]
    return next(
        n for n in decisions.networks if (n.donor, n.resolution) == (arch.donor, arch.resolution)
    )


def _unexplained(features: Tensor, targets: Tensor) -> float:
    """Return the share of the targets' variance that leave-one-out ridge regression misses.

    A training loss would not do: every network learns fifty images by heart.
    """
    features, targets = (each - each.mean(0) for each in (features.double(), targets.double()))
    errors = left_out_residuals(features, targets, penalty=1)
    return float(errors.square().sum() / targets.square().sum().clamp(min=1e-12))


def _targets(own: Photos, labeller: Head, features: Tensor) -> Tensor:
    """Return soft labels, or the site's own labels where it has them, then feature targets."""
    logits, feature_targets = labeller(features).tensor_split([own.classes], 1)
    soft_labels = torch.softmax(logits + own.absent, 1)
    soft_labels[: own.labelled] = own.labels
    return torch.cat([soft_labels, feature_targets], 1)
