"""The candidates among a run's donors, and the agreement that each is expected to reach.

Tuning a candidate takes half a minute, so only the winner is tuned. The others are ranked by

    the whole donor's measured agreement - points x (damage + what a low resolution loses)
"""

from collections.abc import Sequence
from functools import cache
from statistics import mean

from lutnas.nas.rewriting.damage import (
    LEAST_GAIN,
    TYPICAL_RESOLUTION,
    Damage,
    blur,
    least_damaged,
    measure_damage,
    total_damage,
)
from lutnas.nas.rewriting.int8_damage import int8_damage
from lutnas.nas.rewriting.rewriter import FEWEST_STEPS, Rewriter
from lutnas.progress import OnProgress, counter
from lutnas.spaces import Architecture, Limit
from lutnas.spaces.donor_chain import DonorChain
from lutnas.spaces.donors import DonorSpace

_POINTS = 25  # of agreement, that a damage of 1 costs once the network is tuned
_UNTUNED = 3  # times as much, where it is only repaired
_NATIVE = 224  # px, above which a donor gains nothing unless it was trained there
_KINSHIP = 2  # points, that the teacher itself gains as a donor by sharing its own mistakes
_TIGHTER = (0.95, 0.9)  # for when the first candidate is too slow on the device


class Chooser:
    """Set `in_int8` before the first candidate, if any file will be in int8."""

    def __init__(self, rewriter: Rewriter, will_tune: bool, on_progress: OnProgress) -> None:
        self.in_int8 = False
        self.may_rewrite = True
        self._rewriter = rewriter
        self._run = rewriter.run
        self._will_tune = will_tune and self._run.settings.total_steps >= FEWEST_STEPS
        self._on_progress = on_progress
        self._weighted_damage = cache(self._measure_damage)
        self._rounding = cache(self._measure_rounding)
        self._ceiling = cache(self._measure_ceiling)

    def candidates(self, space: DonorSpace, limits: Sequence[Limit]) -> list[Architecture]:
        """Return each donor's best network within the limits, and within tighter ones."""
        found = []
        for donor in space.donors:
            chains = self._chains(space, donor.name)
            best = self._best(chains, limits)
            found += [best, *self._wholes(chains, limits)[-2:]]
            if best and not self._rewriter.is_whole(best):
                tighter = ([limit.scaled(factor) for limit in limits] for factor in _TIGHTER)
                found += [self._best(chains, each) for each in tighter]
        return list(dict.fromkeys(filter(None, found)))

    def agreement(self, arch: Architecture) -> float:
        """Return the agreement with the teacher, in percent, that the network should reach."""
        return self._ceiling(arch.donor) - _POINTS * self._loss(arch)

    def _chains(self, space: DonorSpace, donor: str) -> list[DonorChain]:
        served = [each for each in space.resolutions if self._run.plan.serves(donor, each)]
        resolutions = served if len(space.resolutions) > 1 else space.resolutions
        return [space.chain(donor, each, self._run.domain.classes) for each in resolutions]

    def _wholes(self, chains: Sequence[DonorChain], limits: Sequence[Limit]) -> list[Architecture]:
        return [each.whole for each in chains if self._run.domain.fits(each.whole, limits)]

    def _best(self, chains: Sequence[DonorChain], limits: Sequence[Limit]) -> Architecture | None:
        best = min(self._wholes(chains, limits), key=self._loss, default=None)
        if not self.may_rewrite or (best and self._is_at_its_best(best)):
            return best
        for chain in chains:
            # No rewrite makes up for more than the whole loss of the best so far.
            if best and self._blur(chain.whole) >= self._loss(best):
                continue
            arch = least_damaged(chain, self._weighted_damage(chain.donor), limits)
            if arch and (not best or self._loss(arch) < self._loss(best)):
                best = arch
        return best

    def _is_at_its_best(self, arch: Architecture) -> bool:
        """Return whether no rewrite could gain on it: it is whole, and has all the pixels."""
        is_sharp = arch.resolution >= self._sharpest(arch.donor)
        return is_sharp and self._rewriter.is_whole(arch)

    def _loss(self, arch: Architecture) -> float:
        """Return what the network loses against its whole donor at a high resolution, as damage."""
        chain = self._run.space.chain(arch.donor, arch.resolution)
        if self._rewriter.is_whole(arch):
            return self._blur(arch) + total_damage(chain, self._rounding(arch.donor), arch)
        damage = total_damage(chain, self._weighted_damage(arch.donor), arch)
        return self._blur(arch) + damage + LEAST_GAIN

    def _blur(self, arch: Architecture) -> float:
        sharpest = self._sharpest(arch.donor)
        excess = max(arch.resolution - sharpest, 0) * 1e-5  # more pixels only cost time
        return blur(min(arch.resolution, sharpest)) + excess

    def _sharpest(self, donor: str) -> int:
        return max(_NATIVE, self._run.plan.student(donor).highest)

    def _measure_damage(self, donor: str) -> Damage:
        """Return each rewrite's damage as the winner will keep it, with any loss in int8."""
        whole = self._rewriter.whole(donor, self._typical_resolution(donor))
        label = f"Measuring the damage of each rewrite of {donor}"
        damage = measure_damage(whole, counter(self._on_progress, label, len(whole.chain.links)))
        factor = 1 if self._will_tune else _UNTUNED
        rounding = self._rounding(donor)
        keys = damage.keys() | rounding.keys()
        return {key: factor * damage.get(key, 0) + rounding.get(key, 0) for key in keys}

    def _measure_rounding(self, donor: str) -> Damage:
        if not self.in_int8:
            return {}
        return int8_damage(self._rewriter.whole(donor, self._typical_resolution(donor)))

    def _typical_resolution(self, donor: str) -> int:
        trained = self._run.plan.student(donor).resolutions(self._run.space)
        return min(trained, key=lambda each: abs(each - TYPICAL_RESOLUTION))

    def _measure_ceiling(self, donor: str) -> float:
        """Return the donor's agreement with no loss, from two of its trained resolutions."""
        rewriter = self._rewriter
        student = self._run.plan.student(donor)
        sides = {self._typical_resolution(donor), student.highest}
        wholes = [self._run.space.chain(donor, side).whole for side in sides]
        measured = mean(
            rewriter.examination.agreement(arch, rewriter.repaired(arch))
            + _POINTS * self._blur(arch)
            for arch in wholes
        )
        return measured - (_KINSHIP if student.source == self._run.settings.teacher else 0)
