"""A chain space as a list of decisions: each link's operator and expansion, each stage's width."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from lutnas.nas.ccdnas.decisions import Decisions, Logs, Picks
from lutnas.nas.search.solver import best_in_chain
from lutnas.spaces import Architecture, Choice, Domain, Limit, PerBlock
from lutnas.spaces.layouts import OPERATORS, Chain, Link, Operator


class ChainDecisions(Decisions):
    """Link n has decisions 2n and 2n + 1, and the stages' widths follow the last link's."""

    def __init__(self, domain: Domain) -> None:
        chain = domain.layout
        assert isinstance(chain, Chain)
        self.domain = domain
        self.chain = chain
        self.links = chain.links
        self.options = {}
        for link in self.links:
            self.options[f"{link.position} operator"] = list(map(str, OPERATORS))
            self.options[f"{link.position} expansion"] = [f"{e:g}" for e in link.expansions]
        for link in self.links:
            self.options[f"stage{link.stage + 1} width"] = list(map(str, link.output_widths))

    def of(self, link: Link) -> tuple[int, int, int]:
        """Return the numbers of the decisions for a link's operator, expansion and width."""
        number = next(n for n, each in enumerate(self.links) if each is link)
        return 2 * number, 2 * number + 1, 2 * len(self.links) + link.stage

    def input_of(self, link: Link) -> int | None:
        """Return the number of the decision for a link's input width, or None after the stem."""
        stage = link.stage - 1 if link.is_first else link.stage
        return None if stage < 0 else 2 * len(self.links) + stage

    def architecture(self, picks: Picks) -> Architecture:
        return self.chain.architecture(
            self._choice(link, *picks[list(self.of(link))]) for link in self.links
        )

    def log_probability(self, logs: Logs, arch: Architecture) -> float:
        choices = (choice for stage in arch.stages for choice in stage)
        return sum(map(self._shares(logs), self.links, choices))

    def most_probable(self, logs: Logs, limits: Sequence[Limit]) -> Architecture | None:
        return best_in_chain(self.chain, lambda block: 0, limits, self._shares(logs))

    def _shares(self, logs: Logs) -> Callable[[Link, Choice], float]:
        """Return a function that gives a link's share of an architecture's log probability.

        A skip has no expansion, so it counts the likeliest one.
        """
        places = {link.position: self.of(link) for link in self.links}

        def share(link: Link, choice: Choice) -> float:
            operator, expansion, width = places[link.position]
            chosen = Operator(choice.kernel, choice.se, choice.hswish)
            total = logs[operator, OPERATORS.index(chosen)]
            if choice.kernel:
                total += logs[expansion, link.expansions.index(choice.expansion)]
            else:
                total += logs[expansion].max()
            if link.is_first:
                total += logs[width, link.output_widths.index(choice.channels)]
            return float(total)

        return share

    def summing(self, cost: PerBlock) -> Callable[[Picks], NDArray[np.float64]]:
        """Return a function that gives the total cost of many sets of picks at once."""
        tables = [
            (self._table(link, cost), self.input_of(link), self.of(link)) for link in self.links
        ]
        endings = [sum(map(cost, ending.values())) for ending in self.chain.endings.values()]
        fixed = cost(self.chain.stem) + np.array(endings)

        def total(picks: Picks) -> NDArray[np.float64]:
            sums = fixed[picks[:, -1]]
            for table, source, own in tables:
                input_pick = 0 if source is None else picks[:, source]
                sums += table[input_pick, *picks[:, list(own)].T]
            return np.asarray(sums)

        return total

    def _table(self, link: Link, cost: PerBlock) -> NDArray[np.float64]:
        """Return a link's costs, by input width, operator, expansion and output width."""
        inputs, outputs = link.input_widths, link.output_widths
        table = np.zeros((len(inputs), len(OPERATORS), len(link.expansions), len(outputs)))
        blocks = list(product(range(len(OPERATORS)), range(len(link.expansions))))
        for (input_width, output_width), offer in link.offers.items():
            source = inputs.index(input_width)
            width = outputs.index(output_width)
            for operator, expansion in blocks:
                if block := offer[self._choice(link, operator, expansion, width)]:
                    table[source, operator, expansion, width] = cost(block)
        return table

    def _choice(self, link: Link, operator: int, expansion: int, width: int) -> Choice:
        widths = link.output_widths
        return OPERATORS[operator].choice(link.expansions[expansion], widths[width], link.is_first)
