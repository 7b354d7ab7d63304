"""What a network may cost on one device, and the one check of a figure against that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import msgspec

from lutnas._util.units import count, megabytes, milliseconds, share
from lutnas.errors import InputError
from lutnas.graph import Graph
from lutnas.graph.familiarity import with_familiarity
from lutnas.profiler.trial import Workload
from lutnas.spaces import Block, Domain, Limit, PerBlock

Quantity = float | str
Kind = Literal["latency", "MACs", "parameters", "memory", "size"]

_UNITS: dict[Kind, str] = {
    "latency": "ms",
    "MACs": "MACs",
    "parameters": "parameters",
    "memory": "MB",
    "size": "MB",
}
# These add up over a network's blocks, so they need no measuring.
_COUNTED: dict[Kind, Callable[[Graph], int]] = {
    "MACs": lambda graph: graph.macs,
    "parameters": lambda graph: graph.params,
}


@dataclass(frozen=True, kw_only=True)
class Budgets:
    """A device's budgets. None means that there is no budget of that kind.

    `workload` says how the model is called, and which statistic is held to `latency_ms`.
    `margin` is the share of that to leave spare. By default it comes from the device's history.
    """

    latency_ms: float | None = None
    macs: float | None = None
    params: float | None = None
    memory_mb: float | None = None
    size_mb: float | None = None
    workload: Workload = field(default_factory=Workload)
    margin: float | None = None

    @classmethod
    def given(
        cls,
        latency: Quantity | None = None,
        *,
        macs: Quantity | None = None,
        params: Quantity | None = None,
        memory: Quantity | None = None,
        size: Quantity | None = None,
        statistic: str = "median",
        fps: Quantity | None = None,
        duration: Quantity | None = None,
        margin: Quantity | None = None,
    ) -> "Budgets":
        """Parse budgets as people write them, such as "20ms", "150M" or "5%"."""
        return cls(
            latency_ms=None if latency is None else milliseconds(latency),
            macs=None if macs is None else count(macs, "MACs"),
            params=None if params is None else count(params, "parameters"),
            memory_mb=None if memory is None else megabytes(memory),
            size_mb=None if size is None else megabytes(size),
            workload=Workload.given(statistic, fps, duration),
            margin=None if margin is None else share(margin),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the budgets as plain JSON values, for a record that has its own version."""
        return dict(msgspec.to_builtins(self))

    @property
    def most(self) -> dict[Kind, float]:
        """The budgets that were given, by kind."""
        by_kind: dict[Kind, float | None] = {
            "latency": self.latency_ms,
            "MACs": self.macs,
            "parameters": self.params,
            "memory": self.memory_mb,
            "size": self.size_mb,
        }
        return {kind: most for kind, most in by_kind.items() if most is not None}

    def allows(self, kind: Kind, used: float) -> bool:
        """Return whether a figure is within the budget of its kind, if there is one."""
        most = self.most.get(kind)
        return most is None or used <= most

    def missed(self, figures: Mapping[Kind, float | None]) -> list[str]:
        """Return a sentence for each figure that is over its budget. None is an unknown figure."""
        sentences = []
        for kind, used in figures.items():
            if kind not in self.most:
                continue
            if used is None:
                raise InputError(f"This device does not tell its {kind} here. Leave out --{kind}.")
            if not self.allows(kind, used):
                most = self.most[kind]
                unit = _UNITS[kind]
                sentences.append(
                    f"Its {kind} is {used:.4g} {unit}, which is {used - most:.3g} {unit} "
                    f"({used / most - 1:.1%}) over the budget of {most:g} {unit}."
                )
        return sentences

    def count_limits(self, domain: Domain, tells_strangers: bool) -> list[Limit]:
        """Return the limits on MACs and parameters. Refuse one that no network can meet."""
        limits = []
        for kind in _COUNTED:
            if kind not in self.most:
                continue
            cost = _counter(kind, tells_strangers)
            least = domain.total(domain.least(cost), cost)
            if not self.allows(kind, least):
                raise InputError(
                    f"No network has {self.most[kind]:,.0f} {kind} or fewer: the smallest has "
                    f"{least:,.0f}. Raise the budget, or use a smaller space."
                )
            limits.append(Limit(cost, self.most[kind]))
        return limits

    def besides_latency(self) -> list[str]:
        """Describe in words what binds a search, apart from the latency."""
        words = [f"{most:,.0f} {kind}" for kind, most in self.most.items() if kind in _COUNTED]
        if self.memory_mb:
            words.append(f"{self.memory_mb:g} MB of memory")
        if self.size_mb:
            words.append(f"{self.size_mb:g} MB of file")
        if self.workload != Workload():
            words.append(str(self.workload))
        return words


@cache  # so that equal limits are found to be equal
def _counter(kind: Kind, tells_strangers: bool) -> PerBlock:
    def count(block: Block) -> float:
        has_more = tells_strangers and block.kind == "classifier"
        return _COUNTED[kind](with_familiarity(block.graph) if has_more else block.graph)

    return count
