"""Donors as decisions: which one at which resolution, each block's rewrite, and where it ends."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy

import numpy as np
from numpy.typing import NDArray

from lutnas.nas.ccdnas.decisions import Decisions, Logs, Picks
from lutnas.nas.rewriting.damage import Damage
from lutnas.nas.search.solver import best_in_chain
from lutnas.spaces import Architecture, Choice, Limit, PerBlock
from lutnas.spaces.donor_chain import DonorChain
from lutnas.spaces.donors import DonorSpace
from lutnas.spaces.layouts import Link

Table = NDArray[np.float64]  # an additive cost. Its last axes are network, decision and option
_End = tuple[int, Choice]  # the number of a link, and the choice that ends the network there


class DonorDecisions(Decisions):
    """Decision 0 picks one of the whole `networks`.

    Each donor then has a decision for each of its links, and one for its end, whose option 0 is
    not to end early. Only the picked donor's decisions count, as far as its end.
    """

    def __init__(self, space: DonorSpace, networks: Sequence[Architecture], classes: int) -> None:
        self.space = space
        self.networks = list(networks)
        self.chains = [space.chain(each.donor, each.resolution, classes) for each in networks]
        self.options = {"network": [f"{each.donor} {each.resolution}" for each in networks]}
        self._first: dict[str, int] = {}  # the decision for each donor's first link
        self._ends: dict[str, list[_End]] = {}
        for donor, chain in {each.donor: each for each in self.chains}.items():
            self._first[donor] = len(self.options)
            for link, offer in zip(chain.links, chain.options, strict=True):
                self.options[link.position] = [*map(str, offer)]
            ends = [(number, choice) for number, offer in enumerate(chain.ends) for choice in offer]
            self._ends[donor] = ends
            names = [f"{chain.links[number].position} {choice}" for number, choice in ends]
            self.options[f"{donor} end"] = ["none", *names]
        self._donors: Collection[str] = self._first.keys()

    def only(self, donors: Collection[str]) -> "DonorDecisions":
        """Return the same decisions, of which `most_probable` takes only these donors."""
        narrowed = copy(self)
        narrowed._donors = donors
        return narrowed

    def architecture(self, picks: Picks) -> Architecture:
        chain = self.chains[int(picks[0])]
        own = picks[self._first[chain.donor] :]
        choices = [[*offer][pick] for offer, pick in zip(chain.options, own, strict=False)]
        if end := picks[self._end_decision(chain)]:
            number, choice = self._ends[chain.donor][end - 1]
            choices[number] = choice
        return chain.architecture(choices)

    def log_probability(self, logs: Logs, arch: Architecture) -> float:
        place = self.options["network"].index(f"{arch.donor} {arch.resolution}")
        chain = self.chains[place]
        shares = map(self._shares(logs, chain), chain.links, arch.stages[0])
        return self._unended(logs, place) + sum(shares)

    def most_probable(self, logs: Logs, limits: Sequence[Limit]) -> Architecture | None:
        regrets = logs[0] - logs[0].max()
        best = None
        best_log = -np.inf
        for place in np.argsort(-regrets[: len(self.chains)]):
            chain = self.chains[place]
            if chain.donor not in self._donors:
                continue
            if logs.max(1).sum() + regrets[place] <= best_log:  # no rewrite could make up for it
                break
            arch = best_in_chain(chain, lambda block: 0, limits, self._shares(logs, chain))
            if arch and self.log_probability(logs, arch) > best_log:
                best = arch
                best_log = self.log_probability(logs, arch)
        return best

    def costs(self, cost: PerBlock) -> Table:
        """Return a table of this cost. An end's entry covers all that follows the last link."""
        table = self._blank()
        for rows, chain in zip(table, self.chains, strict=True):
            for row, offer in zip(rows[self._first[chain.donor] :], chain.options, strict=False):
                row[: len(offer)] = [cost(block) if block else 0 for block in offer.values()]
            endings = [[*chain.endings[0].values()]]
            for number, choice in self._ends[chain.donor]:
                last = filter(None, [chain.ends[number][choice]])
                endings.append([*last, *chain.endings[number].values()])
            totals = [sum(map(cost, blocks)) for blocks in endings]
            rows[self._end_decision(chain), : len(totals)] = totals
        return table

    def losses(self, of_network: Sequence[float], damages: Mapping[str, Damage]) -> Table:
        """Return a table of each whole network's loss, and of the damage of each rewrite."""
        table = self._blank()
        for rows, chain, loss in zip(table, self.chains, of_network, strict=True):
            damage = damages.get(chain.donor, {})
            rows[0] = loss
            for number, (link, offer) in enumerate(zip(chain.links, chain.options, strict=True)):
                own = [damage.get((link.position, choice), 0) for choice in offer]
                rows[self._first[chain.donor] + number, : len(own)] = own
            ends = self._ends[chain.donor]
            own = [damage.get((chain.links[number].position, choice), 0) for number, choice in ends]
            rows[self._end_decision(chain), 1 : 1 + len(own)] = own
        return table

    def totals(self, tables: Table, picks: Picks) -> NDArray[np.float64]:
        """Return the cost of each set of picks. `picks` has a row of sets for each table."""
        decisions = np.arange(picks.shape[-1])
        rows = np.arange(len(tables))[:, None, None]
        entries = tables[rows, picks[..., :1], decisions, picks]
        for donor, chain in {each.donor: each for each in self.chains}.items():
            links = len(chain.links)
            stops = np.array([links, *(number for number, _ in self._ends[donor])])
            stop = stops[picks[..., self._end_decision(chain), None]]
            entries[..., self._first[donor] : self._first[donor] + links] *= np.arange(links) < stop
        return np.asarray(entries.sum(-1))

    def wholes(self, tables: Table) -> NDArray[np.float64]:
        """Return each whole network's cost, with a row for each table."""
        picks = np.tile(np.array(self.counts) - 1, (len(tables), len(self.networks), 1))
        picks[..., [self._end_decision(chain) for chain in self.chains]] = 0
        picks[..., 0] = np.arange(len(self.networks))
        return self.totals(tables, picks)

    def _blank(self) -> Table:
        return np.zeros((len(self.networks), len(self.counts), max(self.counts)))

    def _end_decision(self, chain: DonorChain) -> int:
        return self._first[chain.donor] + len(chain.links)

    def _unended(self, logs: Logs, place: int) -> float:
        """Return the log probability of a network's likeliest picks that do not end it early."""
        regrets = logs - logs.max(1, keepdims=True)
        end = self._end_decision(self.chains[place])
        return float(logs.max(1).sum() + regrets[0, place] + regrets[end, 0])

    def _shares(self, logs: Logs, chain: DonorChain) -> Callable[[Link, Choice], float]:
        """Return what each link's choice adds to `_unended`."""
        shares: dict[tuple[str, Choice], float] = {}
        for number, (link, offer) in enumerate(zip(chain.links, chain.options, strict=True)):
            row = logs[self._first[chain.donor] + number]
            shares |= {(link.position, c): row[n] - row.max() for n, c in enumerate(offer)}
        row = logs[self._end_decision(chain)]
        for option, (number, choice) in enumerate(self._ends[chain.donor], start=1):
            shares[chain.links[number].position, choice] = row[option] - row[0]
        return lambda link, choice: float(shares.get((link.position, choice), 0))
