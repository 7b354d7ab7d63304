"""Spaces made from pretrained networks: each whole or rewritten, at several resolutions."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from random import Random
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from lutnas._util.toml_schema import Strict, validated
from lutnas.errors import InputError
from lutnas.graph.ops import Binary, Concat
from lutnas.spaces import schema
from lutnas.spaces.blocks import FLAT, Block, lower
from lutnas.spaces.donor_chain import DonorChain, DonorLayout
from lutnas.spaces.donor_spelling import parsed_parts, spelled_parts
from lutnas.spaces.space import Architecture, Space, allowed, draw
from lutnas.spaces.transformer import HEAD_CHANNELS

MOST_BLOCKS = 128
# Random networks are drawn like those that a search finds: few blocks cut, and few early ends.
_LEFT_UNCUT = 0.7
_ENDED_EARLY = 0.4
_LEAST_ENDING_STRIDE = 16  # earlier features tell too little
_USUAL_SIDE = 256
_ORDER = re.compile(
    r"(conv|convpool|layers) ((conv|convpool|mbconv|basic|bottleneck|layers) )+"
    r"pool (dense )*classifier"
    r"|patches (encoder )+readout classifier"
)

_DonorName = Annotated[
    str, Meta(pattern=r"^[a-z][a-z0-9_]{0,31}\Z", description="a short name in lower case")
]


class _DonorTable(Strict):
    name: _DonorName
    blocks: Annotated[
        list[str], Meta(min_length=4, max_length=MOST_BLOCKS, description="a list of blocks")
    ]


class _File(Strict):
    name: schema.Name
    kind: Literal["donors"]
    resolutions: Annotated[
        list[Annotated[int, Meta(ge=8, le=1024)]],
        Meta(min_length=1, max_length=32, description="up to 32 whole numbers from 8 to 1024"),
    ]
    donors: Annotated[
        list[_DonorTable], Meta(min_length=1, max_length=8, description="1 to 8 tables")
    ]
    version: schema.Version = 1


@dataclass(frozen=True)
class Donor:
    """A network's shape: a stem, a body, and an ending. Every size is 1."""

    name: str
    blocks: tuple[Block, ...]

    def __post_init__(self) -> None:
        kinds = " ".join(block.kind for block in self.blocks)
        inputs = [3, *(block.out_channels for block in self.blocks[:-1])]
        if not _ORDER.fullmatch(kinds) or inputs != [b.in_channels for b in self.blocks]:
            raise InputError(f"the blocks of {self.name} do not lead from an image to a classifier")
        if self.is_transformer:
            self._check_widths()

    def _check_widths(self) -> None:
        width = self.blocks[0].out_channels
        *layers, readout, _ = self.blocks[1:]
        is_even = all(layer.out_channels == width and layer.residual for layer in layers)
        if width % HEAD_CHANNELS or not is_even or readout.out_channels != 2 * width:
            raise InputError(
                f"the layers of {self.name} need -res and one width, a multiple of "
                f"{HEAD_CHANNELS}, which its readout doubles"
            )

    @property
    def is_transformer(self) -> bool:
        return self.blocks[0].kind == "patches"

    @cached_property
    def positions(self) -> list[str]:
        """The name of each block's position, such as `<donor>.stem` or `<donor>.block3`."""
        kinds = [block.kind for block in self.blocks]
        spatial = sum(kind not in FLAT for kind in kinds)
        names = ["stem", *(f"block{number}" for number in range(1, spatial))]
        if spatial > 2 and kinds[spatial - 1] == "conv":
            names[-1] = "head"
        dense = [
            f"features{n}" if n > 1 else "features" for n in range(1, 1 + kinds.count("dense"))
        ]
        return [f"{self.name}.{name}" for name in [*names, kinds[spatial], *dense, "classifier"]]

    @cached_property
    def first_end(self) -> int:
        """The number of the first block at which a network may end."""
        sizes = [block.size for block in self.placed(_USUAL_SIDE, 1).values()]
        is_late = [size * _LEAST_ENDING_STRIDE <= _USUAL_SIDE for size in sizes]
        return len(sizes) if self.is_transformer else max(is_late.index(True), 2)

    def placed(self, resolution: int, classes: int) -> dict[str, Block]:
        """Return its blocks by position, with their sizes at this resolution."""
        placed = {}
        size = resolution
        for position, block in zip(self.positions, self.blocks, strict=True):
            outputs = classes if block.kind == "classifier" else block.out_channels
            placed[position] = replace(block, size=size, out_channels=outputs)
            size = placed[position].output_size
        return placed

    def runs_at(self, resolution: int) -> bool:
        """Return whether no map vanishes, and branches meet at one size. Unpadded ones may not."""
        graph = lower(self.placed(resolution, 1))
        sizes = {node.name: node.shape.size for node in graph.nodes}
        joins = [node for node in graph.nodes if isinstance(node.op, Binary | Concat)]
        sides = [{sizes.get(name, resolution) for name in node.inputs} - {1} for node in joins]
        return min(sizes.values()) > 0 and all(len(each) <= 1 for each in sides)


@dataclass(frozen=True)
class DonorSpace(Space):
    """A space of donors. Resolution is searched too, so one table and layout cover them all."""

    name: str
    resolutions: tuple[int, ...]
    donors: tuple[Donor, ...]  # the smallest first

    trained_by: ClassVar[str] = "train"

    @classmethod
    def of(cls, donors: tuple[Donor, ...], resolutions: tuple[int, ...]) -> "DonorSpace":
        """Return a space of these donors, with a digest in its name to make the name unique."""
        keys = [block.key for donor in donors for block in donor.blocks]
        digest = hashlib.sha256(repr((keys, resolutions)).encode()).hexdigest()[:6]
        prefix = donors[0].name if len(donors) == 1 else "donors"
        return cls(f"{prefix}-{digest}", resolutions, donors)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "DonorSpace":
        file = validated(fields, _File)
        donors = (Donor(d.name, tuple(map(Block.from_key, d.blocks))) for d in file.donors)
        return cls(file.name, tuple(sorted(set(file.resolutions))), tuple(donors))

    def to_dict(self) -> dict[str, Any]:
        donors = [{"name": d.name, "blocks": [b.key for b in d.blocks]} for d in self.donors]
        own = {"resolutions": list(self.resolutions), "donors": donors}
        return {"version": 1, "name": self.name, "kind": "donors", **own}

    @property
    def size(self) -> int:
        return sum(chain.size for chain in self.layout(0, 1).chains.values())

    def layout(self, resolution: int, classes: int) -> DonorLayout:
        return _layout(self, classes)

    def chain(self, donor: str, resolution: int, classes: int = 1) -> DonorChain:
        return self.layout(resolution, classes).chains[donor, resolution]

    def closest_to(self, side: float) -> int:
        """Return the space's resolution that is closest to this side."""
        return min(self.resolutions, key=lambda each: abs(each - side))

    def table_resolution(self, resolution: int) -> int:
        return self.resolutions[-1]

    def only_at(self, resolution: int) -> "DonorSpace":
        return replace(self, resolutions=(allowed("--resolution", resolution, self.resolutions),))

    def only(self, donors: Collection[str], highest: float) -> "DonorSpace":
        """Return the part of the space with these donors, at resolutions up to `highest`.

        The part keeps the space's name, so that the same table serves it.
        """
        resolutions = tuple(each for each in self.resolutions if each <= highest)
        return DonorSpace(self.name, resolutions, tuple(d for d in self.donors if d.name in donors))

    def sample(self, resolution: int, rng: Random, lean: float) -> Architecture:
        donor = draw(self.donors, rng, lean)
        chain = self.chain(donor.name, draw(self.resolutions, rng, lean))
        # One share for the whole network, so that some are nearly plain and some nearly whole.
        kept_as_is = rng.random() * (1 - abs(lean)) + max(lean, 0)
        choices = []
        for offer in chain.options:
            options = list(offer)
            if rng.random() < _LEFT_UNCUT * (1 + lean):
                options = [each for each in options if each[:2] == options[-1][:2]]
                choices.append(
                    options[-1]
                    if rng.random() < kept_as_is
                    else draw(options, rng, min(lean, -0.6))
                )
            else:
                choices.append(draw(options, rng, lean))
        ends = [(number, end) for number, offer in enumerate(chain.ends) for end in offer]
        if ends and (lean == -1 or rng.random() < _ENDED_EARLY * (1 - lean)):
            number, end = draw(ends, rng, lean)
            choices[number] = end
        return chain.architecture(choices)

    def medium(self, resolution: int) -> Architecture:
        donor = self.donors[len(self.donors) // 2]
        middle_resolution = self.resolutions[len(self.resolutions) // 2]
        return self.chain(donor.name, middle_resolution).whole

    def spell(self, arch: Architecture) -> str:
        chain = self.chain(arch.donor, arch.resolution)
        return "/".join([arch.donor, *spelled_parts(chain, arch)])

    def parse(self, resolution: int, parts: list[str]) -> Architecture:
        name = parts[0] if parts else ""
        donor = allowed("the donor", name, [each.name for each in self.donors])
        chain = self.chain(donor, allowed("the resolution", resolution, self.resolutions))
        return parsed_parts(chain, parts[1:])


def has_transformer(space: Space) -> bool:
    return isinstance(space, DonorSpace) and any(donor.is_transformer for donor in space.donors)


@lru_cache(maxsize=32)
def _layout(space: DonorSpace, classes: int) -> DonorLayout:
    chains = {}
    for donor in space.donors:
        for resolution in space.resolutions:
            placed = donor.placed(resolution, classes)
            chains[donor.name, resolution] = DonorChain.of(
                space, donor.name, placed, donor.first_end
            )
    return DonorLayout(chains)
