"""The probes that a table times. Every device gets the same list, and any prefix is a sample.

Stored tables know a probe only by its key, so a key must always draw the same graph.
"""

import itertools
from collections.abc import Iterator, Mapping
from math import prod
from random import Random
from typing import Literal, NamedTuple, TypeVar

from lutnas.graph import ops
from lutnas.graph.graph import Graph
from lutnas.graph.probe_builder import ProbeBuilder
from lutnas.graph.probe_networks import network
from lutnas.graph.probe_operators import RECIPES, Recipe
from lutnas.graph.probe_tails import TAILS

Style = TypeVar("Style")
Role = Literal["reference", "single", "calibration", "test"]

PROBES = 2200
FEWEST_PROBES = 100
_REFERENCES = 3
_TAIL_EVERY = 10
_NETWORK_EVERY = 14
_TEST_EVERY = 4  # of the networks
_LARGE_EVERY = 16
# The least and the most effort, in MACs.
_SINGLE = (2e4, 4e7)
_REFERENCE = (1e7, 3e7)
_NETWORK = (5e6, 3e8)
_LARGE = (3e8, 1.5e9)
_MOST_VALUES = 2_000_000
_MACS_A_VALUE = 12  # What writing one value costs. Changing it would change the probes.
_LRN_MACS = 6_000_000  # It raises each value to a power, so count it as costly to keep it small.


class Probe(NamedTuple):
    key: str
    role: Role
    recipe: Recipe
    efforts: tuple[float, float]

    def draw(self, layout: str, styles: Mapping[tuple[Style, ...], int]) -> tuple[Graph, Style]:
        """Draw graphs, seeded by the key, and return the first whose size is in range.

        `styles` gives the runtime's ways to store numbers, in groups, and how often each group is
        drawn. One of them is returned too.
        """
        rng = Random(self.key)
        group = rng.choices([*styles], [*styles.values()])[0]
        while True:
            builder = ProbeBuilder(layout=layout)
            self.recipe(builder, rng)
            graph = builder.build()
            sizes = _tensor_sizes(graph)
            if max(sizes) <= _MOST_VALUES and self._is_in_range(graph):
                return graph, group[len(sizes) % len(group)]

    def _is_in_range(self, graph: Graph) -> bool:
        # A large probe must have more weights than a cache holds.
        if self.efforts == _LARGE and count_weights(graph) < 3e6:
            return False
        least = 0 if isinstance(graph.output.op, ops.Bookkeeping) else self.efforts[0]
        return least <= _effort(graph) <= self.efforts[1]


def count_weights(graph: Graph) -> int:
    """Return the number of weights in the convolutions and the linear layers."""
    return sum(prod(node.weight_shape) for node in graph.nodes if len(node.weight_shape) > 1)


def _tensor_sizes(graph: Graph) -> list[int]:
    """Return the size of every tensor. A fused activation counts as making one of its own."""
    activated = [node for node in graph.nodes if node.activation != "none"]
    return [graph.input.elements, *(node.shape.elements for node in [*graph.nodes, *activated])]


def _effort(graph: Graph) -> int:
    """Return a rough estimate of a graph's time, in MACs."""
    effort = graph.macs + _MACS_A_VALUE * sum(_tensor_sizes(graph))
    for node in graph.nodes:
        match node.op:
            case ops.MaxPool(kernel=kernel) | ops.AveragePool(kernel=kernel, padding="same"):
                effort += 2 * node.shape.elements * prod(kernel)
            case ops.Unary("lrn"):
                effort += _LRN_MACS
    return effort


def plan_probes(count: int) -> list[Probe]:
    """Return the reference networks, then single operators with a network at regular steps."""
    usual = _usual_probes()
    tails = _tail_probes()
    return [next(tails if (n + 1) % _TAIL_EVERY == 0 else usual) for n in range(count)]


def _tail_probes() -> Iterator[Probe]:
    for number, recipe in enumerate(itertools.cycle(TAILS)):
        yield Probe(f"{recipe.__name__}-{number}", "single", recipe, _SINGLE)


def _usual_probes() -> Iterator[Probe]:
    for number in range(_REFERENCES):
        yield Probe(f"reference-{number}", "reference", network, _REFERENCE)
    # Each recipe's turns are spread evenly through the cycle.
    turns = sorted(
        ((n + 0.5) / share, recipe.__name__, recipe)
        for recipe, share in RECIPES.items()
        for n in range(share)
    )
    for number in itertools.count():
        networks, place = divmod(number, _NETWORK_EVERY)
        if place == 0:
            role: Role = "test" if networks % _TEST_EVERY == 1 else "calibration"
            efforts = _LARGE if networks % _LARGE_EVERY == _LARGE_EVERY - 2 else _NETWORK
            yield Probe(f"network-{networks}", role, network, efforts)
        else:
            _, name, recipe = turns[(number - networks - 1) % len(turns)]
            yield Probe(f"{name}-{number}", "single", recipe, _SINGLE)
