"""One network of a space, as a value and as a shell-safe string."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, TypeVar

from lutnas.errors import InputError
from lutnas.spaces.blocks import Block, lower
from lutnas.spaces.primitives import Graph
from lutnas.spaces.space import Space, check_resolution

T = TypeVar("T")
DECIMAL = r"[0-9]{1,6}(?:\.[0-9]+)?"
CHOICE = re.compile(rf"k([0-9]{{1,6}})e({DECIMAL})")
_FAMILY = re.compile(r"([^/\s]+)/r([0-9]{1,6})(?:/|$)")


class Choice(NamedTuple):
    """What is chosen for one block. A kernel of 0 skips it; the last three are for chains."""

    kernel: int
    expansion: float
    channels: int = 0
    se: bool = False
    hswish: bool = False

    def __str__(self) -> str:
        start = f"k{self.kernel}e{self.expansion:g}" if self.kernel else "skip"
        channels = f"c{self.channels}" if self.channels else ""
        return f"{start}{channels}{'s' * self.se}{'h' * self.hswish}"


class Family(NamedTuple):
    """The start of an architecture string, which is enough to choose its table."""

    space: str
    resolution: int

    @classmethod
    def of(cls, text: str) -> "Family":
        if not (match := _FAMILY.match(text.strip())):
            raise InputError(
                f"{text[:200]!r} is not an architecture. Write space/resolution/width/stages, as "
                "in mbv3-small/r224/w1/k3e3-k5e4/k3e3-k3e3/k5e6-k5e6/k3e4-k3e4."
            )
        return cls(match[1], int(match[2]))


@dataclass(frozen=True)
class Architecture:
    space: Space
    resolution: int
    width: float
    stages: tuple[tuple[Choice, ...], ...]
    donor: str = ""  # in a space of donors

    def __str__(self) -> str:
        return f"{self.space.name}/r{self.resolution}/{self.space.spell(self)}"

    @property
    def spelled_stages(self) -> str:
        return "/".join("-".join(map(str, stage)) for stage in self.stages)

    def blocks(self, classes: int) -> dict[str, Block]:
        return self.space.layout(self.resolution, classes).place(self)

    def graph(self, classes: int) -> Graph:
        return lower(self.blocks(classes))

    def macs(self, classes: int) -> int:
        return sum(block.graph.macs for block in self.blocks(classes).values())

    def params(self, classes: int) -> int:
        return sum(block.graph.params for block in self.blocks(classes).values())

    @classmethod
    def parse(cls, text: str, space: Space) -> "Architecture":
        family = Family.of(text)
        check_resolution(family.resolution)
        try:
            allowed("the space", family.space, [space.name])
            return space.parse(family.resolution, text.strip().split("/")[2:])
        except InputError as error:
            raise InputError(f"In {text.strip()[:200]}, {error}") from None

    @classmethod
    def sample(cls, space: Space, resolution: int, rng: Random, lean: float = 0) -> "Architecture":
        """A random one. Every choice is uniform, or leans small (-1) or large (+1)."""
        return space.sample(resolution, rng, lean)

    @classmethod
    def smallest(cls, space: Space, resolution: int) -> "Architecture":
        return cls.sample(space, resolution, Random(0), lean=-1)

    @classmethod
    def largest(cls, space: Space, resolution: int) -> "Architecture":
        return cls.sample(space, resolution, Random(0), lean=1)


def listed_architectures(text: str) -> dict[int, str]:
    """One a line, by line number, without comments or what a spreadsheet adds to a column."""
    cells = (line.partition("#")[0].strip(" \t\xa0\ufeff\"',;") for line in text.split("\n"))
    listed = {number: cell for number, cell in enumerate(cells, start=1) if cell}
    first = next(iter(listed), 0)
    if listed.get(first, "").lower() in ("arch", "archs", "architecture", "architectures"):
        del listed[first]
    return listed


def draw(options: Sequence[T], rng: Random, lean: float) -> T:
    """From options that run from the smallest to the largest."""
    if rng.random() < abs(lean):
        return options[-1 if lean > 0 else 0]
    return rng.choice(options)


def allowed(field: str, value: T, options: Iterable[T]) -> T:
    def show(item: T) -> str:
        return f"{item:g}" if isinstance(item, float) else str(item)

    if value not in options:
        raise InputError(f"{field} is {show(value)}; allowed: {', '.join(map(show, options))}.")
    return value
