"""How the library tells its caller what it is doing. It never prints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic


@dataclass(frozen=True)
class Progress:
    """A step under way, or, when `fraction` is None, a remark worth showing once."""

    message: str
    fraction: float | None = None
    seconds_left: float | None = None


OnProgress = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The default listener."""


@dataclass
class Meter:
    """Turns shares of the work into progress with time left."""

    on_progress: OnProgress
    done: float = 0.0
    started: float = field(default_factory=monotonic)

    def advance(self, message: str, share: float) -> None:
        self.done = 1.0 if self.done + share > 1 - 1e-9 else self.done + share
        elapsed = monotonic() - self.started
        left = elapsed * (1 / self.done - 1) if self.done > 0.03 or elapsed > 30 else None
        self.on_progress(Progress(message, self.done, left))


def counter(on_progress: OnProgress, message: str, total: int) -> Callable[[], None]:
    """Call the result after each of `total` like steps."""
    return partial(Meter(on_progress).advance, message, 1 / max(total, 1))
