"""Which whole networks to time, and what for."""

from collections.abc import Collection
from itertools import chain
from random import Random

from lutnas.lut_data.records import Network, Role
from lutnas.spaces import Architecture, Space

COUNTS: dict[Role, int] = {"reference": 3, "calibration": 32, "test": 20}


def plan_networks(space: Space, resolution: int) -> list[Network]:
    """The same networks on every device. None has two roles, so the test stays held out."""
    rng = Random(0)
    roles: dict[Architecture, Role] = {}
    for role, usual in COUNTS.items():
        # A space smaller than the plan is shared out, but calibration cannot go without.
        count = min(usual, max(role == "calibration", usual * space.size // sum(COUNTS.values())))
        if role == "reference" and space.size > 2:
            count = max(count, 1)
        if role == "calibration":
            # A search goes to the edges of the space, where uniform samples never land.
            ends = [
                Architecture.smallest(space, resolution),
                Architecture.largest(space, resolution),
            ]
            leaning = (
                Architecture.sample(space, resolution, rng, lean=rng.uniform(-0.5, 0.5))
                for _ in range(count - 2)
            )
            chosen = [a for a in dict.fromkeys(chain(ends, leaning)) if a not in roles][:count]
        else:
            chosen = fresh_networks(space, resolution, count, roles, rng)
        roles |= dict.fromkeys(chosen, role)
    return [Network(str(arch), role) for arch, role in roles.items()]


def fresh_networks(
    space: Space, resolution: int, count: int, seen: Collection[Architecture], rng: Random
) -> list[Architecture]:
    """Up to `count` uniform samples outside `seen`; fewer only when the space runs out."""
    fresh: dict[Architecture, None] = {}
    for _ in range(50 * count):
        if len(fresh) == count:
            break
        if (arch := Architecture.sample(space, resolution, rng)) not in seen:
            fresh[arch] = None
    return list(fresh)
