"""A search space and its networks, as values. Its kinds are listed in `definition.KINDS`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, runtime_checkable

from lutnas.errors import InputError
from lutnas.graph import Graph
from lutnas.spaces.blocks import Block, lower

T = TypeVar("T")
RESOLUTIONS = range(8, 1025)
PerBlock = Callable[[Block], float]
DECIMAL = r"[0-9]{1,6}(?:\.[0-9]+)?"
CHOICE = re.compile(rf"k([0-9]{{1,6}})e({DECIMAL})")
_FAMILY = re.compile(r"([^/\s]+)/r([0-9]{1,6})(?:/|$)")


class Choice(NamedTuple):
    """The choices for one block. A kernel of 0 skips it.

    Only chain spaces use `channels`, `se` and `hswish`, and only donors the fields after them.
    """

    kernel: int
    expansion: float
    channels: int = 0
    se: bool = False
    hswish: bool = False
    drops_se: bool = False
    relu: bool = False  # in place of a smooth activation
    ends: bool = False  # the network, with this block's expansion as its last layer

    @property
    def keeps_its_layers(self) -> bool:
        """Whether the block is whole or thinned, with no layer dropped or replaced."""
        return not (self.drops_se or self.relu or self.ends)

    def __str__(self) -> str:
        start = f"k{self.kernel}e{self.expansion:g}" if self.kernel else "skip"
        channels = f"c{self.channels}" if self.channels else ""
        marks = {"s": self.se, "h": self.hswish, "n": self.drops_se, "r": self.relu}
        letters = "".join(letter for letter, is_set in marks.items() if is_set)
        return f"{'end' if self.ends else start}{channels}{letters}"


class ArchPrefix(NamedTuple):
    """The start of an architecture string, which is enough to choose its table."""

    space: str
    resolution: int

    @classmethod
    def of(cls, text: str) -> "ArchPrefix":
        match = _FAMILY.match(text.strip())
        if not match:
            raise InputError(
                f"{text[:200]!r} is not an architecture. Write space/resolution/width/stages, as "
                "in mbv3-small/r224/w1/k3e3-k5e4/k3e3-k3e3/k5e6-k5e6/k3e4-k3e4."
            )
        return cls(match[1], int(match[2]))


@dataclass(frozen=True)
class Architecture:
    space: "Space"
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
    def parse(cls, text: str, space: "Space") -> "Architecture":
        family = ArchPrefix.of(text)
        check_resolution(family.resolution)
        try:
            allowed("the space", family.space, [space.name])
            return space.parse(family.resolution, text.strip().split("/")[2:])
        except InputError as error:
            raise InputError(f"In {text.strip()[:200]}, {error}") from None

    @classmethod
    def sample(
        cls, space: "Space", resolution: int, rng: Random, lean: float = 0
    ) -> "Architecture":
        """Return a random architecture. Choices are uniform, or lean small (-1) or large (+1)."""
        return space.sample(resolution, rng, lean)

    @classmethod
    def smallest(cls, space: "Space", resolution: int) -> "Architecture":
        return cls.sample(space, resolution, Random(0), lean=-1)

    @classmethod
    def largest(cls, space: "Space", resolution: int) -> "Architecture":
        return cls.sample(space, resolution, Random(0), lean=1)


class Layout(Protocol):
    """A space at one resolution and class count, where every block is known."""

    @property
    def blocks(self) -> list[Block]:
        """Every distinct block that an architecture can contain. A stem comes first."""

    @property
    def operators(self) -> list[Block]:
        """The blocks that describe a device, in a fixed order, without the classifier."""

    @property
    def grids(self) -> list[dict[tuple[int, float], Block]]:
        """Each stage's last block at its widest, by kernel and expansion."""

    def placements(self) -> Iterator[tuple[str, Block]]:
        """Yield positions and blocks, enough to size the weights that all architectures share."""

    def place(self, arch: Architecture) -> dict[str, Block]:
        """Return the architecture's blocks in running order, by position, such as `stage2.0`."""

    def cheapest(self, cost: PerBlock) -> Architecture:
        """Return the architecture with the least total cost. Costs may be negative."""

    def step_towards(self, arch: Architecture, goal: Architecture, rng: Random) -> Architecture:
        """Return `arch` with one random change that makes it more like `goal`."""


@runtime_checkable
class Space(Protocol):
    """A search space, as an immutable and hashable value."""

    name: str
    trained_by: ClassVar[str]  # the command that trains this kind of space

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Space":
        """Build a space from its definition. An error names the field that is wrong."""

    def to_dict(self) -> dict[str, Any]:
        """Return the definition, which a table stores so that it opens without the user's file."""

    @property
    def size(self) -> int:
        """The number of architectures in the space."""

    def layout(self, resolution: int, classes: int) -> Layout: ...

    def sample(self, resolution: int, rng: Random, lean: float) -> Architecture: ...

    def medium(self, resolution: int) -> Architecture: ...

    def spell(self, arch: Architecture) -> str:
        """Return the part of the architecture's string that follows the resolution."""

    def parse(self, resolution: int, parts: list[str]) -> Architecture:
        """Return the architecture for a string from `spell`, given split at its slashes."""

    def table_resolution(self, resolution: int) -> int:
        """Return the resolution of the table that covers `resolution`.

        The two differ only in a space that searches the resolution.
        """
        return resolution

    def only_at(self, resolution: int) -> "Space":
        """Return the space limited to one resolution, if it searches several."""
        return self

    def blocks(self, resolution: int, classes: int) -> list[Block]:
        return self.layout(resolution, classes).blocks

    def operators(self, resolution: int) -> list[Block]:
        return self.layout(resolution, 1).operators


def check_resolution(resolution: int) -> None:
    if resolution not in RESOLUTIONS:
        raise InputError(
            f"Resolution {resolution} is out of range. "
            f"Use {RESOLUTIONS[0]} to {RESOLUTIONS[-1]} pixels."
        )


def listed_architectures(text: str) -> dict[int, str]:
    """Return the architecture strings in a text that has one on each line, by line number.

    Comments are dropped, and so are the heading, quotes and separators that a spreadsheet adds.
    """
    cells = (line.partition("#")[0].strip(" \t\xa0\ufeff\"',;") for line in text.split("\n"))
    listed = {number: cell for number, cell in enumerate(cells, start=1) if cell}
    first = next(iter(listed), 0)
    if listed.get(first, "").lower() in ("arch", "archs", "architecture", "architectures"):
        del listed[first]
    return listed


def draw(options: Sequence[T], rng: Random, lean: float) -> T:
    """Draw one of the options, which run from the smallest to the largest.

    With probability `abs(lean)`, take the largest if `lean` is positive, or else the smallest.
    """
    if rng.random() < abs(lean):
        return options[-1 if lean > 0 else 0]
    return rng.choice(options)


def allowed(field: str, value: T, options: Iterable[T]) -> T:
    """Return `value` if it is among the options, or raise an InputError that lists them."""

    def show(item: T) -> str:
        return f"{item:g}" if isinstance(item, float) else str(item)

    if value not in options:
        raise InputError(f"{field} is {show(value)}; allowed: {', '.join(map(show, options))}.")
    return value
