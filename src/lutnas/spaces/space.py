"""What every kind of search space offers. A kind is one file, listed in `definition.KINDS`."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

from lutnas.errors import InputError
from lutnas.spaces.blocks import Block

if TYPE_CHECKING:
    from lutnas.spaces.architecture import Architecture
    from lutnas.spaces.skeletons import Skeleton

RESOLUTIONS = range(8, 1025)
PerBlock = Callable[[Block], float]


class Layout(Protocol):
    """A space at one resolution and class count, where every block is known."""

    @property
    def skeletons(self) -> Sequence["Skeleton"]:
        """Empty where one stage's choice shapes the next stage's blocks."""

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
        """Blocks by position, enough to size the weights that all architectures share."""

    def place(self, arch: "Architecture") -> dict[str, Block]:
        """Its blocks in running order, by position, such as `stage2.0`."""

    def cheapest(self, cost: PerBlock) -> "Architecture":
        """Costs may be negative."""

    def step_towards(
        self, arch: "Architecture", goal: "Architecture", rng: Random
    ) -> "Architecture":
        """One random change that makes it more like `goal`."""


@runtime_checkable
class Space(Protocol):
    """An immutable, hashable value."""

    name: str
    trained_by: ClassVar[str]  # the command

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Space":
        """Refuses a definition that is wrong, by the field's name."""

    def to_dict(self) -> dict[str, Any]:
        """The definition that a table carries, so that it opens without the user's file."""

    @property
    def size(self) -> int:
        """How many architectures it holds."""

    def layout(self, resolution: int, classes: int) -> Layout: ...

    def sample(self, resolution: int, rng: Random, lean: float) -> "Architecture": ...

    def medium(self, resolution: int) -> "Architecture": ...

    def spell(self, arch: "Architecture") -> str:
        """What follows the resolution in its string."""

    def parse(self, resolution: int, parts: list[str]) -> "Architecture":
        """From what `spell` gives, split at its slashes."""

    def table_resolution(self, resolution: int) -> int:
        """Of the table that holds this one. They differ where the resolution is searched."""
        return resolution

    def only_at(self, resolution: int) -> "Space":
        """Without its other resolutions, where it searches them."""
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
