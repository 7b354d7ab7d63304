"""One network of a space, as a value and as a shell-safe string."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, TypeVar

from lutnas.errors import InputError
from lutnas.spaces.blocks import Block, lower
from lutnas.spaces.chain import OPERATORS, ChainSpace, ChainStage
from lutnas.spaces.primitives import Graph
from lutnas.spaces.space import Choice, Space, Stage, check_resolution

T = TypeVar("T")

_DECIMAL = r"[0-9]{1,6}(?:\.[0-9]+)?"
_FAMILY = re.compile(r"([^/\s]+)/r([0-9]{1,6})(?:/|$)")
_WIDTH = re.compile(rf"w({_DECIMAL})")
_CHOICE = re.compile(rf"k([0-9]{{1,6}})e({_DECIMAL})")
_LINK = re.compile(rf"(?:{_CHOICE.pattern}|skip)(?:c([0-9]{{1,6}}))?(?(1)(s)?(h)?)")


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

    def __str__(self) -> str:
        stages = "/".join("-".join(map(str, stage)) for stage in self.stages)
        width = "" if isinstance(self.space, ChainSpace) else f"w{self.width:g}/"
        return f"{self.space.name}/r{self.resolution}/{width}{stages}"

    def blocks(self, classes: int) -> dict[str, Block]:
        return self.space.place(self.resolution, self.width, self.stages, classes)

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
            _allowed("the space", family.space, [space.name])
            _, _, *rest = text.strip().split("/")
            width, *stages = *["w1"] * isinstance(space, ChainSpace), *rest, ""
            if not (match := _WIDTH.fullmatch(width)):
                raise InputError(f"the width must follow the resolution, as w{space.widths[0]:g}.")
            _allowed("the number of stages", len(stages) - 1, [len(space.stages)])
            return cls(
                space,
                family.resolution,
                _allowed("the width", float(match[1]), space.widths),
                tuple(_parse_stage(stages[i], i + 1, s) for i, s in enumerate(space.stages)),
            )
        except InputError as error:
            raise InputError(f"In {text.strip()[:200]}, {error}") from None

    @classmethod
    def sample(cls, space: Space, resolution: int, rng: Random, lean: float = 0) -> "Architecture":
        """A random one. Every choice is uniform, or leans small (-1) or large (+1)."""

        def pick(options: tuple[T, ...]) -> T:
            if rng.random() < abs(lean):
                return options[-1 if lean > 0 else 0]
            return rng.choice(options)

        def draw(stage: Stage) -> tuple[Choice, ...]:
            places = range(pick(stage.depths))
            if not isinstance(stage, ChainStage):
                return tuple(Choice(pick(stage.kernels), pick(stage.expansions)) for _ in places)
            width = pick(stage.widths)
            return tuple(
                pick(OPERATORS).choice(pick(stage.expansions), width, not n) for n in places
            )

        stages = tuple(map(draw, space.stages))
        return cls(space, resolution, pick(space.widths), stages)

    @classmethod
    def smallest(cls, space: Space, resolution: int) -> "Architecture":
        return cls.sample(space, resolution, Random(0), lean=-1)

    @classmethod
    def medium(cls, space: Space, resolution: int) -> "Architecture":
        """MatchNAS's: full depth and expansion, with the middle kernel and width."""
        stages = tuple(
            (Choice(s.kernels[len(s.kernels) // 2], s.expansions[-1]),) * s.depths[-1]
            for s in space.stages
        )
        return cls(space, resolution, space.widths[(len(space.widths) - 1) // 2], stages)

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


def _parse_stage(text: str, number: int, stage: Stage) -> tuple[Choice, ...]:
    choices: list[Choice] = []
    for index, token in enumerate(text.split("-"), start=1):
        place = f"stage {number}, block {index}"
        if isinstance(stage, ChainStage):
            choices.append(_parse_link(token, place, stage, choices[0] if choices else None))
            continue
        if not (match := _CHOICE.fullmatch(token)):
            raise InputError(f"{place} is {token!r}; write it like {stage.choices[0]}.")
        kernel = _allowed(f"the kernel of {place}", int(match[1]), stage.kernels)
        expansion = _allowed(f"the expansion of {place}", float(match[2]), stage.expansions)
        choices.append(Choice(kernel, expansion))
    _allowed(f"the depth of stage {number}", len(choices), stage.depths)
    return tuple(choices)


def _parse_link(token: str, place: str, stage: ChainStage, first: Choice | None) -> Choice:
    widths = [first.channels] if first else stage.widths
    match = _LINK.fullmatch(token)
    if not match or not (match[3] or (first and token == "skip")):
        shown = (each.choice(stage.expansions[0], widths[0], not first) for each in OPERATORS[::8])
        raise InputError(f"{place} is {token!r}; write it like {' or '.join(map(str, shown))}.")
    width = _allowed(f"the width of {place}", int(match[3] or widths[0]), widths)
    if not match[1]:
        return OPERATORS[0].choice(0, width, not first)
    kernel = _allowed(f"the kernel of {place}", int(match[1]), stage.kernels)
    expansion = _allowed(f"the expansion of {place}", float(match[2]), stage.expansions)
    return Choice(kernel, expansion, width, bool(match[4]), bool(match[5]))


def _allowed(field: str, value: T, allowed: Iterable[T]) -> T:
    def show(item: T) -> str:
        return f"{item:g}" if isinstance(item, float) else str(item)

    if value not in allowed:
        raise InputError(f"{field} is {show(value)}; allowed: {', '.join(map(show, allowed))}.")
    return value
