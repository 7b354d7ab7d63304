"""How the library tells its caller what it is doing. It never prints."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A step under way, or, when `fraction` is None, a remark worth showing once."""

    message: str
    fraction: float | None = None
    seconds_left: float | None = None


OnProgress = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The default listener."""
