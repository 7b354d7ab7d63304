"""Which whole networks to time, and what for."""

from collections.abc import Collection, Iterator
from itertools import islice
from random import Random

from lutnas.lut_data.records import Network, Role
from lutnas.spaces import Architecture, Space
from lutnas.spaces.donors import has_transformer

COUNTS: dict[Role, int] = {"reference": 3, "calibration": 32, "test": 20}
# A transformer is slow to load, and its few kinds of block need few networks to calibrate them.
_TRANSFORMER_COUNTS: dict[Role, int] = {"reference": 2, "calibration": 8, "test": 5}


def plan_networks(space: Space, resolution: int) -> list[Network]:
    """Return the networks to time and their roles, which are the same on every device.

    No network has two roles, so the test networks stay held out.
    """
    rng = Random(0)
    roles: dict[Architecture, Role] = {}
    counts = _TRANSFORMER_COUNTS if has_transformer(space) else COUNTS
    for role, usual in counts.items():
        # A space smaller than the plan is shared out among the roles, in proportion.
        count = min(usual, usual * space.size // sum(counts.values()))
        needs_one = role == "calibration" or (role == "reference" and space.size > 2)
        if needs_one:
            count = max(count, 1)
        sampler = _leaning if role == "calibration" else _uniform
        for arch in _first_new(sampler(space, resolution, rng), count, roles):
            roles[arch] = role
    return [Network(str(arch), role) for arch, role in roles.items()]


def fresh_networks(
    space: Space, resolution: int, count: int, seen: Collection[Architecture], rng: Random
) -> list[Architecture]:
    """Return `count` uniform samples outside `seen`, or fewer if the space runs out."""
    return _first_new(_uniform(space, resolution, rng), count, seen)


def _uniform(space: Space, resolution: int, rng: Random) -> Iterator[Architecture]:
    while True:
        yield Architecture.sample(space, resolution, rng)


def _leaning(space: Space, resolution: int, rng: Random) -> Iterator[Architecture]:
    """Yield the smallest and the largest network, then samples that lean towards either.

    A search goes to the edges of the space, where uniform samples never land.
    """
    yield Architecture.smallest(space, resolution)
    yield Architecture.largest(space, resolution)
    while True:
        yield Architecture.sample(space, resolution, rng, lean=rng.uniform(-0.5, 0.5))


def _first_new(
    draws: Iterator[Architecture], count: int, seen: Collection[Architecture]
) -> list[Architecture]:
    """Return the first `count` distinct draws outside `seen`, or fewer if too many repeat."""

    def new() -> Iterator[Architecture]:
        known = set(seen)
        for arch in islice(draws, 50 * count):
            if arch not in known:
                known.add(arch)
                yield arch

    return list(islice(new(), count))
