"""The time that a job may take."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_MOST_RESERVED = 0.6  # of the time, so that the early stages are never left with none


class Deadline:
    """Counts down from its creation. An early stage plans with `spare`, and a bar with `left`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._began = monotonic()
        self._paused_at: float | None = None
        self._reserved = 0.0

    @property
    def spent(self) -> float:
        return (self._paused_at or monotonic()) - self._began

    @property
    def left(self) -> float:
        return max(self.seconds - self.spent, 0)

    @property
    def spare(self) -> float:
        """The seconds that are left, less those that later stages need."""
        return max(self.left - self._reserved, 0)

    def reserve(self, seconds: float) -> None:
        self._reserved = min(seconds, _MOST_RESERVED * self.left)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock, as for a download."""
        self._paused_at = monotonic()
        try:
            yield
        finally:
            self._began += monotonic() - self._paused_at
            self._paused_at = None
