"""Quantities as people write and read them."""

import math
import re
from decimal import Decimal

from lutnas.errors import InputError

_QUANTITY = re.compile(r"\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?)\s*(\S*)\s*")
_MILLISECONDS = {"": "1", "ms": "1", "s": "1e3", "us": "1e-3", "\u00b5s": "1e-3", "\u03bcs": "1e-3"}
_COUNTS = {"": "1", "k": "1e3", "m": "1e6", "g": "1e9"}
_SECONDS = {"": "1", "ms": "1e-3", "s": "1", "sec": "1", "m": "60", "min": "60", "h": "3600"}
_MEGABYTES = {"": "1", "b": "1e-6", "k": "1e-3", "kb": "1e-3", "m": "1", "mb": "1", "g": "1e3"}
_MEGABYTES |= {"gb": "1e3", "kib": "1.024e-3", "mib": "1.048576", "gib": "1073.741824"}


def milliseconds(value: float | str) -> float:
    return _parse(value, _MILLISECONDS, "a latency", "20, 20ms or 0.02s")


def count(value: float | str, what: str) -> float:
    return _parse(value, _COUNTS, f"a number of {what}", "3500000, 3500k or 3.5M")


def megabytes(value: float | str) -> float:
    return _parse(value, _MEGABYTES, "a size", "20, 20MB or 500kB")


def seconds(value: float | str) -> float:
    number = _parse(value, _SECONDS, "a duration", "30, 30s or 2min")
    if number > 3600:
        raise InputError(f"A duration of {value} is too long. Give an hour or less.")
    return number


def job_seconds(value: float | str) -> float:
    number = _parse(value, _SECONDS, "a time", "90s, 15min or 2h")
    if not 60 <= number <= 86400:
        raise InputError(f"--time is {value}. Give from 1min to 24h, with its unit.")
    return number


def frames_a_second(value: float | str) -> float:
    number = _parse(value, {"": "1", "fps": "1"}, "a rate", "30")
    if not 0.1 <= number <= 10_000:
        raise InputError(f"--fps is {value}. Give a number from 0.1 to 10000.")
    return number


def share(value: float | str) -> float:
    """Parse a percentage, and return it as a fraction. Zero is allowed."""
    if re.fullmatch(r"\s*0+(\.0*)?\s*%?\s*", str(value)):
        return 0.0
    return _parse(value, {"": "0.01", "%": "0.01"}, "a percentage", "5 or 5%")


def _parse(value: float | str, units: dict[str, str], what: str, examples: str) -> float:
    """Parse a positive number with an optional unit. `units` maps each unit to its factor."""
    match = _QUANTITY.fullmatch(str(value).lower())
    if match and match[2] in units:
        number = float(Decimal(match[1]) * Decimal(units[match[2]]))  # so that 0.02s is exactly 20
        if 0 < number < math.inf:
            return number
    raise InputError(f"{value!r} is not {what}. Give a number above zero, such as {examples}.")


def latency(ms: float | None) -> str:
    """Format a latency with three significant digits, which is all that a timing justifies."""
    if ms is None:
        return "unknown"
    return f"{ms:.0f} ms" if ms >= 99.95 else f"{ms:#.3g} ms"


def percentage(value: float | None, digits: int = 1) -> str:
    return "unknown" if value is None else f"{value:.{digits}f}%"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.66 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def check_choice(name: str, value: str, allowed: list[str]) -> None:
    if value not in allowed:
        raise InputError(f"Unknown {name} {value!r}. Use {' or '.join(allowed)}.")


def check_range(name: str, value: int, lowest: int, highest: int) -> None:
    if type(value) is not int or not lowest <= value <= highest:
        hint = ", without quotes" if isinstance(value, str) else ""
        raise InputError(
            f"{name} is {value!r}. Give a whole number from {lowest} to {highest}{hint}."
        )


def accuracy_interval(percent: float, images: int) -> tuple[float, float]:
    """Return Wilson's 95% interval in percent. It holds for few images and near 100%."""
    share = percent / 100
    weight = 1.96**2 / images
    middle = (share + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    low = 100 * max(middle - half_width, 0)
    high = 100 * min(middle + half_width, 1)
    return min(low, percent), max(high, percent)


def image_count(images: int, kind: str | None, groups: int | None) -> str:
    """Format a number of images, with the number of independent groups if that is far lower."""
    count = f"{images:,} {kind} images"
    if groups and groups < 0.9 * images:
        return f"{count} (as good as {groups:,} separate ones, since some are alike)"
    return count


def with_interval(percent: float, images: int | None) -> str:
    """Format an accuracy, with its 95% interval if the number of images is known."""
    if not images:
        return percentage(percent)
    low, high = accuracy_interval(percent, images)
    return f"{percentage(percent)} ({low:.0f} to {high:.0f}%)"
