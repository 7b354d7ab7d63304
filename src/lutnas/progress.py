"""How the library tells its caller what it is doing. It never prints."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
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


def counter(on_progress: OnProgress, message: str, total: int) -> Callable[[], None]:
    """Call the result after each of `total` like steps."""
    began, steps = monotonic(), count(1)

    def advance() -> None:
        share = next(steps) / total
        on_progress(Progress(message, share, (monotonic() - began) * (1 / share - 1)))

    return advance
