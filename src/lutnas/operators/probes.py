"""Which probes a table times. They are the same on every device, and any first part is a sample."""

from collections.abc import Mapping
from math import prod
from random import Random
from typing import Literal, NamedTuple

from lutnas.operators.networks import network
from lutnas.operators.single import RECIPES, Recipe
from lutnas.operators.sketch import Sketch

Role = Literal["reference", "single", "calibration", "test"]

PROBES = 2200
FEWEST_PROBES = 100
_REFERENCES = 3
_NETWORK_EVERY = 14
_TEST_EVERY = 4  # of the networks
_LARGE_EVERY = 16
# The least and the most effort, in MACs.
_SINGLE, _REFERENCE, _NETWORK, _LARGE = (2e4, 4e7), (1e7, 3e7), (5e6, 3e8), (3e8, 1.5e9)
_MOST_VALUES = 2_000_000


class Probe(NamedTuple):
    key: str
    role: Role
    recipe: Recipe
    efforts: tuple[float, float]

    def sketch(self, layout: str, styles: Mapping[str, int]) -> Sketch:
        """`styles` are the runtime's ways to store numbers, each with how often to draw it."""
        rng = Random(self.key)
        style = rng.choices([*styles], [*styles.values()])[0]
        fewest_weights = 3e6 * (self.efforts == _LARGE)  # more than a cache holds
        while True:
            self.recipe(sketch := Sketch(layout, style), rng)
            is_small = max(prod(step.shape) for step in sketch.steps) <= _MOST_VALUES
            least = 0 if sketch.steps[-1].op == "Bookkeeping" else self.efforts[0]
            is_apt = least <= sketch.effort <= self.efforts[1]
            if is_small and is_apt and sketch.weights >= fewest_weights:
                return sketch


def plan_probes(count: int) -> list[Probe]:
    probes = [Probe(f"reference-{n}", "reference", network, _REFERENCE) for n in range(_REFERENCES)]
    # Each recipe takes its turns at even steps.
    turns = sorted(
        ((n + 0.5) / share, recipe.__name__, recipe)
        for recipe, share in RECIPES.items()
        for n in range(share)
    )
    for number in range(count - len(probes)):
        networks, place = divmod(number, _NETWORK_EVERY)
        if place == 0:
            role: Role = "test" if networks % _TEST_EVERY == 1 else "calibration"
            efforts = _LARGE if networks % _LARGE_EVERY == _LARGE_EVERY - 2 else _NETWORK
            probes.append(Probe(f"network-{networks}", role, network, efforts))
        else:
            _, name, recipe = turns[(number - networks - 1) % len(turns)]
            probes.append(Probe(f"{name}-{number}", "single", recipe, _SINGLE))
    return probes
