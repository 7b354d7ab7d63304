"""The record of the images that a run or a winner has seen, so that none is taken for a test."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lutnas._util.format_version import pack_arrays, read_arrays, undamaged
from lutnas.images.fingerprints import FINGERPRINT, Fingerprints, find_copies

VERSION = 1
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Seen:
    """`is_complete` is false if only a sample of the training images is known."""

    trained: Fingerprints
    validated: Fingerprints
    is_complete: bool = True

    @classmethod
    def of_nothing(cls) -> "Seen":
        return cls(np.empty(0, FINGERPRINT), np.empty(0, FINGERPRINT))

    def __add__(self, other: "Seen") -> "Seen":
        trained = np.unique(np.concatenate([self.trained, other.trained]))
        validated = np.unique(np.concatenate([self.validated, other.validated]))
        return Seen(trained, validated, self.is_complete and other.is_complete)

    def find(self, prints: Fingerprints) -> tuple[Mask, Mask]:
        """Return which of these images were trained on, and which were validated on."""
        # Copies are named by the first of them, and the trained images come first.
        known = np.concatenate([self.trained, self.validated])
        firsts = find_copies(np.concatenate([known, prints]))[len(known) :]
        was_trained = firsts < len(self.trained)
        return was_trained, ~was_trained & (firsts < len(known))

    def has_exactly(self, prints: Fingerprints) -> Mask:
        return np.isin(prints["digest"], np.r_[self.trained["digest"], self.validated["digest"]])

    def serialised(self) -> bytes:
        parts = {"trained": self.trained, "validated": self.validated}
        arrays = {name: np.frombuffer(each.tobytes(), np.uint8) for name, each in parts.items()}
        facts = {"version": VERSION, "is_complete": self.is_complete}
        return pack_arrays(arrays, facts)

    @classmethod
    def read(cls, path: Path) -> "Seen | None":
        if not path.is_file():
            return None
        with undamaged(path, "Restore it from a copy."):
            arrays, facts = read_arrays(path, "digests format", VERSION)
            trained = np.frombuffer(arrays["trained"].tobytes(), FINGERPRINT)
            validated = np.frombuffer(arrays["validated"].tobytes(), FINGERPRINT)
            return cls(trained, validated, bool(facts["is_complete"]))
