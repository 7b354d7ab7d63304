"""What a site measures for the matcher: its features, and what each donor and rewrite loses."""

import math

from torch import Tensor

from lutnas.nas.ccdnas.donor_decisions import DonorDecisions, Table
from lutnas.nas.ccdnas.photo_matching import Profile
from lutnas.nas.ccdnas.photo_site import Photos
from lutnas.nas.ccdnas.photo_start import classifier_names
from lutnas.nas.rewriting.damage import LEAST_GAIN, TYPICAL_RESOLUTION, measure_damage
from lutnas.nas.rewriting.whole import Whole
from lutnas.nas.runs.donor_plan import FEATURE_TARGETS, LEAST_CROP
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import features_of
from lutnas.nas.training.heads import left_out_residuals
from lutnas.progress import OnProgress, counter
from lutnas.spaces import Architecture, Choice

_IMAGES = 96  # of a site's, on which every option is tried
_LARGER_IS_BETTER = 0.02  # a share of variance for each e-fold of MACs: a few images say little
_NO_WEIGHTS = 10.0  # the loss of a donor that the fleet did not keep
_DAMAGE_KEPT = 1.5  # times a run's
_OWN_CLASSIFIER = 0.04  # as damage: an early end loses the last layers that all the sites trained


def profile_of(own: Photos, supernet: Supernet, decisions: DonorDecisions) -> Profile:
    options = decisions.networks
    first = [arch for arch in options if arch.donor == options[0].donor]
    features = features_of(supernet, first[-1], own.images[:_IMAGES])
    return Profile.of(features, decisions.costs(own.share_of_budget))


def typical_networks(supernet: Supernet, decisions: DonorDecisions) -> dict[str, Architecture]:
    """Return each donor that has weights, at the resolution where its rewrites are tried."""
    nearest_last = sorted(
        decisions.networks, key=lambda arch: -abs(arch.resolution - TYPICAL_RESOLUTION)
    )
    return {
        arch.donor: arch
        for arch in nearest_last
        if classifier_names(arch.donor)[0] in supernet.weights
    }


def losses_of(
    own: Photos,
    targets: Tensor,
    supernet: Supernet,
    decisions: DonorDecisions,
    on_progress: OnProgress,
) -> Table:
    """Try each donor and each rewrite on a site's images, and return what they lose."""
    typical = typical_networks(supernet, decisions)
    targets = targets[:_IMAGES].clone()
    # Give the feature targets together as much weight as the classes.
    targets[:, own.classes :] /= math.sqrt(FEATURE_TARGETS)
    advance = counter(on_progress, "Trying the donors", len(decisions.networks))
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
        advance = counter(on_progress, f"Trying each rewrite of {donor}", len(chain.links))
        whole = Whole.of(supernet, chain, own.images.shuffled(), LEAST_CROP)
        damage = measure_damage(whole, advance)
        damages[donor] = {key: _at_a_site(each, key[1]) for key, each in damage.items()}
    return decisions.losses(of_network, damages)


def _at_a_site(damage: float, choice: Choice) -> float:
    """Return what a rewrite loses once a site has tuned it on its own few images."""
    least = _OWN_CLASSIFIER if choice.ends else LEAST_GAIN
    # A repair that fails can give millions, which would drown every other gradient.
    return min(_DAMAGE_KEPT * damage + least, 1)


def _unexplained(features: Tensor, targets: Tensor) -> float:
    """Return the share of the targets' variance that leave-one-out ridge regression misses.

    A training loss would not do: every network learns fifty images by heart.
    """
    features, targets = (each - each.mean(0) for each in (features.double(), targets.double()))
    errors = left_out_residuals(features, targets, penalty=1)
    return float(errors.square().sum() / targets.square().sum().clamp(min=1e-12))
