"""What a build's winner is compared with in the report."""

from collections.abc import Sequence
from functools import partial

from lutnas.lut_data.searches import Contender
from lutnas.results import Attempt, Cheaper, Original, SearchResult
from lutnas.spaces import ArchPrefix


def rivals_of(
    result: SearchResult,
    trials: Sequence[Attempt],
    cheaper: Cheaper | None,
    original: Original | None,
) -> list[Contender]:
    """Return the user's own model, the cheaper equal, and each trial that has a latency."""
    images = result.accuracy_groups or 1
    tested = partial(Contender.tested, images=images, on=result.accuracy_on or "")
    rivals = []
    if original and original.accuracy is not None and original.latency_ms:
        rivals.append(tested(original.file, original.latency_ms, True, original.accuracy))
    if cheaper:
        rivals.append(tested("the cheaper equal", cheaper.latency_ms, False, cheaper.accuracy))
    for each in trials:
        if each.latency_ms:
            name = f"{_network(each.arch)}, {each.recipe}"
            interval = (each.accuracy, each.low, each.high)
            rivals.append(Contender(name, each.latency_ms, False, *interval, each.on))
    return rivals


def _network(arch: str) -> str:
    _, _, donor, *rewrites = arch.split("/")
    return f"{donor} at {ArchPrefix.of(arch).resolution} px{', cut' if rewrites else ''}"
