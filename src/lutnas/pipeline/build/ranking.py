"""Ranking a build's searches by their likely winners, before any of those is timed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lutnas.images.collection import Images, Indices
from lutnas.nas.runs.trained import Trained
from lutnas.pipeline.build.growth import LastBuild
from lutnas.pipeline.build.tracks import Track
from lutnas.pipeline.search.from_run import RunSource
from lutnas.pipeline.search.from_transformer import TransformerSource
from lutnas.pipeline.search.stage import Search
from lutnas.spaces import Architecture

_TRAINING_GAIN = 2.0  # points, that a full run usually gains over a trial
_ENOUGH_IMAGES = 100


@dataclass(frozen=True)
class Entrant:
    """A track's search, and the network that it is likely to choose."""

    track: Track
    search: Search
    arch: Architecture | None

    @property
    def source(self) -> RunSource:
        assert isinstance(self.search.source, RunSource)
        return self.search.source

    def merit(self, arch: Architecture | None) -> float:
        """Return a network's score, which counts what it loses in int8."""
        return self.search.score.of(arch) if arch else -np.inf

    def is_behind(self, other: "Entrant", winner: Architecture) -> bool:
        """Return whether the other's likely network should beat this one's actual winner."""
        if self.track.is_transformer or other.track.is_transformer:  # their scores are unlike
            return False
        return self.merit(winner) < other.merit(other.arch)


def ranked(entrants: Sequence[Entrant], last: LastBuild | None) -> tuple[list[Entrant], str | None]:
    """Return the entrants, best first, and the reason for the transformer's place among them."""
    trained = [each for each in entrants if not each.track.is_transformer]
    trained.sort(key=lambda each: each.merit(each.arch), reverse=True)
    frozen = [each for each in entrants if each.track.is_transformer]
    if not (frozen and frozen[0].arch and trained):
        return [*trained, *frozen], None
    is_better, reason = _compared(frozen[0], trained[0], last)
    in_order = [*frozen, *trained] if is_better else [*trained, *frozen]
    return in_order, reason


def _compared(frozen: Entrant, trained: Entrant, last: LastBuild | None) -> tuple[bool, str | None]:
    """Return whether the transformer is better than the trained network, and the evidence."""
    source = frozen.source
    assert isinstance(source, TransformerSource)
    assert frozen.arch
    if not trained.arch:
        return True, None
    images, wanted = _unseen(source.trained)
    if len(images) >= _ENOUGH_IMAGES:
        own = np.mean(source.guesses(frozen.arch, images) == wanted)
        other = np.mean(trained.source.guesses(trained.arch, images) == wanted)
        return own > other, (
            f"On {len(images):,} held-out images, the transformer agrees with the labels or the "
            f"teacher on {own:.1%}, and {trained.arch.donor} on {other:.1%}."
        )
    if last:  # its trials had other photos, and perhaps fewer classes
        kept = "the transformer" if last.job.chose_transformer else "a trained network"
        return last.job.chose_transformer, f"It keeps to {kept}, as the last build did."
    folds = source.heads.folds
    trials = [each.accuracy for each in source.trained.run.tried]
    if not (folds and trials):
        return (
            True,
            "With too few labels to compare by, the transformer's features are the best bet.",
        )
    accuracy = 100 * folds.marks(source.heads.cross_validated[frozen.arch]).mean()
    return accuracy > max(trials) + _TRAINING_GAIN, (
        f"In cross-validation, the transformer gets {accuracy:.1f}%, and the best trial "
        f"{max(trials):.1f}%. A full run is taken to add {_TRAINING_GAIN:g} points to a trial."
    )


def _unseen(trained: Trained) -> tuple[Images, Indices]:
    """Return the images that nothing learned from, with their labels or else the teacher's."""
    cached = trained.cached
    if not (cached.targets and len(cached.held_out)):
        return cached.validation, cached.validation.labels
    guesses = cached.targets["held_out"][:, : trained.run.domain.classes].argmax(1).numpy()
    return cached.validation + cached.held_out, np.r_[cached.validation.labels, guesses]
