"""Spaces made from pretrained networks: each whole or cut down, at any of several resolutions."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from random import Random
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from lutnas._util.toml_schema import Strict, validated
from lutnas.errors import InputError
from lutnas.spaces import schema
from lutnas.spaces.blocks import Block, round_channels
from lutnas.spaces.layouts import Chain, Link
from lutnas.spaces.space import Architecture, Choice, PerBlock, Space, allowed, draw
from lutnas.spaces.transformer import HEAD_CHANNELS

SHARES = (0.5, 0.75, 1.0)  # of a block's middle channels
SKIP = Choice(0, 0)
_LEFT_WHOLE = 0.6  # the share of a random network's blocks left uncut, as a search cuts little
_ORDER = re.compile(
    r"conv(pool)? ((mbconv|basic|bottleneck) )+(conv )?pool (dense )?classifier"
    r"|patches (encoder )+readout classifier"
)

_DonorName = Annotated[
    str, Meta(pattern=r"^[a-z][a-z0-9_]{0,31}\Z", description="a short name in lower case")
]


class _DonorTable(Strict):
    name: _DonorName
    blocks: Annotated[list[str], Meta(min_length=4, max_length=128, description="a list of blocks")]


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
    """A network's shape: a stem, blocks that can be cut, and an ending. Every size is 1."""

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

    @property
    def positions(self) -> list[str]:
        """The name of each block's position, such as `<donor>.stem` or `<donor>.block3`."""
        names = {"conv": "head", "dense": "features"}
        own = [
            f"block{number}" if block.mid_channels else names.get(block.kind, block.kind)
            for number, block in enumerate(self.blocks)
        ]
        return [f"{self.name}.{name}" for name in ["stem", *own[1:]]]


@dataclass(frozen=True)
class DonorChain(Chain):
    """One donor at one resolution. A link's choices run from the deepest cut to the whole block."""

    donor: str = ""

    @cached_property
    def options(self) -> list[dict[Choice, Block | None]]:
        """The block for each choice, link by link."""
        return [offer for link in self.links for offer in link.offers.values()]

    @property
    def whole(self) -> Architecture:
        """The uncut donor."""
        return self.architecture([*offer][-1] for offer in self.options)

    def first_blocks(self, depth: int) -> Architecture:
        """Return the donor with every block after the first `depth` skipped."""
        kept = self.whole.stages[0][:depth]
        return self.architecture([*kept, *[SKIP] * (len(self.links) - depth)])

    def architecture(self, choices: Iterable[Choice]) -> Architecture:
        return Architecture(self.space, self.stem.size, 1, (tuple(choices),), self.donor)

    def place(self, arch: Architecture) -> dict[str, Block]:
        chosen = zip(self.links, self.options, arch.stages[0], strict=True)
        body = {}
        for link, offer, choice in chosen:
            if block := offer[choice]:
                body[link.position] = block
        return {f"{self.donor}.stem": self.stem, **body, **self.widest_ending}


@dataclass(frozen=True)
class DonorLayout:
    chains: dict[tuple[str, int], DonorChain]

    @cached_property
    def blocks(self) -> list[Block]:
        return list(dict.fromkeys(b for chain in self.chains.values() for b in chain.blocks))

    @property
    def operators(self) -> list[Block]:
        """The whole donors' blocks, at the highest resolution."""
        whole = (b for c in self._highest for b in c.place(c.whole).values())
        return [block for block in dict.fromkeys(whole) if block.kind != "classifier"]

    @property
    def grids(self) -> list[dict[tuple[int, float], Block]]:
        chain = self._highest[-1]
        last = {
            max(link.offers)[1]: offer
            for link, offer in zip(chain.links, chain.options, strict=True)
        }
        return [{c[:2]: block for c, block in offer.items() if block} for offer in last.values()]

    def placements(self) -> Iterator[tuple[str, Block]]:
        for chain in self._highest:
            yield from chain.place(chain.whole).items()
            for link, offer in zip(chain.links, chain.options, strict=True):
                yield from ((link.position, block) for block in offer.values() if block)

    def place(self, arch: Architecture) -> dict[str, Block]:
        return self.chains[arch.donor, arch.resolution].place(arch)

    def cheapest(self, cost: PerBlock) -> Architecture:
        archs = (chain.cheapest(cost) for chain in self.chains.values())
        return min(archs, key=lambda arch: sum(map(cost, self.place(arch).values())))

    def step_towards(self, arch: Architecture, goal: Architecture, rng: Random) -> Architecture:
        if arch.donor != goal.donor:
            return self.chains[goal.donor, arch.resolution].whole
        choices = list(arch.stages[0])
        place = rng.randrange(len(choices) + 1)
        if place == len(choices):
            return replace(arch, resolution=goal.resolution)
        choices[place] = goal.stages[0][place]
        return replace(arch, stages=(tuple(choices),))

    @property
    def _highest(self) -> list[DonorChain]:
        """Each donor's chain at its highest resolution."""
        return list({donor: chain for (donor, _), chain in self.chains.items()}.values())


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
        return sum(prod(map(len, chain.options)) for chain in self.layout(0, 1).chains.values())

    def layout(self, resolution: int, classes: int) -> DonorLayout:
        return _layout(self, classes)

    def chain(self, donor: str, resolution: int, classes: int = 1) -> DonorChain:
        return self.layout(resolution, classes).chains[donor, resolution]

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
        choices = []
        for offer in chain.options:
            options = list(offer)
            is_whole = rng.random() < _LEFT_WHOLE * (1 + lean)
            choices.append(options[-1] if is_whole else draw(options, rng, lean))
        return chain.architecture(choices)

    def medium(self, resolution: int) -> Architecture:
        donor = self.donors[len(self.donors) // 2]
        middle_resolution = self.resolutions[len(self.resolutions) // 2]
        return self.chain(donor.name, middle_resolution).whole

    def spell(self, arch: Architecture) -> str:
        chain = self.chain(arch.donor, arch.resolution)
        if arch.stages == chain.whole.stages:
            return arch.donor
        depth = sum(choice != SKIP for choice in arch.stages[0])
        if has_transformer(self) and arch.stages == chain.first_blocks(depth).stages:
            return f"{arch.donor}/d{depth}"
        return f"{arch.donor}/{arch.spelled_stages}"

    def parse(self, resolution: int, parts: list[str]) -> Architecture:
        name = parts[0] if parts else ""
        donor = allowed("the donor", name, [each.name for each in self.donors])
        chain = self.chain(donor, allowed("the resolution", resolution, self.resolutions))
        if len(parts) == 1:
            return chain.whole
        if has_transformer(self) and parts[1].startswith("d"):
            depths = [f"d{depth}" for depth in range(len(chain.links))]
            depth = allowed("the depth", "/".join(parts[1:]), depths)
            return chain.first_blocks(depths.index(depth))
        tokens = "/".join(parts[1:]).split("-")
        allowed("the number of blocks", len(tokens), [len(chain.links)])
        spelled = [{str(choice): choice for choice in offer} for offer in chain.options]
        return chain.architecture(
            offer[allowed(f"block {number}", token, offer)]
            for number, (token, offer) in enumerate(zip(tokens, spelled, strict=True), start=1)
        )


def has_transformer(space: Space) -> bool:
    return isinstance(space, DonorSpace) and any(donor.is_transformer for donor in space.donors)


@lru_cache(maxsize=32)
def _layout(space: DonorSpace, classes: int) -> DonorLayout:
    pairs = ((donor, resolution) for donor in space.donors for resolution in space.resolutions)
    return DonorLayout({(d.name, r): _chain(space, d, r, classes) for d, r in pairs})


def _chain(space: DonorSpace, donor: Donor, resolution: int, classes: int) -> DonorChain:
    placed = {}
    size = resolution
    for position, block in zip(donor.positions, donor.blocks, strict=True):
        outputs = classes if block.kind == "classifier" else block.out_channels
        placed[position] = replace(block, size=size, out_channels=outputs)
        size = placed[position].output_size
    stem = placed.pop(donor.positions[0])
    links = [
        Link(position, 0, False, SHARES, {(block.in_channels, block.out_channels): _cuts(block)})
        for position, block in placed.items()
        if block.mid_channels
    ]
    ending = {position: block for position, block in placed.items() if not block.mid_channels}
    return DonorChain(space, stem, links, {links[-1].output_widths[0]: ending}, donor=donor.name)


def _cuts(block: Block) -> dict[Choice, Block | None]:
    """Return the ways to cut a block, from the deepest cut to the whole block.

    An mbconv whose middle is as wide as its input has no expanding layer, so it cannot narrow.
    """
    if block.kind == "encoder":
        return {SKIP: None, Choice(1, 1.0): block}

    def is_expanded(mid: int) -> bool:
        return block.kind != "mbconv" or mid != block.in_channels

    whole = block.mid_channels
    shares = {round_channels(whole * share): share for share in SHARES[:-1] if is_expanded(whole)}
    shares = {mid: share for mid, share in shares.items() if mid < whole and is_expanded(mid)}
    offer: dict[Choice, Block | None] = {SKIP: None} if block.residual else {}
    for kernel in range(min(3, block.kernel), block.kernel + 1, 2):
        for mid, share in (shares | {whole: 1.0}).items():
            offer[Choice(kernel, share)] = replace(block, kernel=kernel, mid_channels=mid)
    return offer
