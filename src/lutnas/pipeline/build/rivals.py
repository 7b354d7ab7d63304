"""What a build's winner is compared with in the report."""

from collections.abc import Sequence

from lutnas._util.units import accuracy_interval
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

    def tested(name: str, accuracy: float, ms: float, is_measured: bool) -> Contender:
        low, high = accuracy_interval(accuracy, result.accuracy_groups or 1)
        return Contender(name, ms, is_measured, accuracy, low, high, result.accuracy_on or "")

    rivals = []
    if original and original.accuracy is not None and original.latency_ms:
        rivals.append(tested(original.file, original.accuracy, original.latency_ms, True))
    if cheaper:
        rivals.append(tested("the cheaper equal", cheaper.accuracy, cheaper.latency_ms, False))
    for each in trials:
        if each.latency_ms:
            name = f"{_network(each.arch)}, {each.recipe}"
            interval = (each.accuracy, each.low, each.high)
            rivals.append(Contender(name, each.latency_ms, False, *interval, each.on))
    return rivals


def _network(arch: str) -> str:
    _, _, donor, *rewrites = arch.split("/")
    return f"{donor} at {ArchPrefix.of(arch).resolution} px{', cut' if rewrites else ''}"
