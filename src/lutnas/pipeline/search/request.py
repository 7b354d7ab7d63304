"""What a search is asked for, with every option parsed and checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from lutnas._util.units import check_choice, milliseconds
from lutnas.budgets.budgets import Budgets, Quantity
from lutnas.errors import InputError
from lutnas.nas.search import scores
from lutnas.nas.search.strategies import STRATEGIES
from lutnas.options import Options, StrPath, listed
from lutnas.progress import OnProgress
from lutnas.runtimes.model_format import ModelFormat
from lutnas.tables.attach import select
from lutnas.tables.query import TableQuery
from lutnas.winner.folder import refuse_lone_model


class Goal(NamedTuple):
    """A device, as the query for its table, and its budgets.

    A search with no device has one goal, whose query has no name.
    """

    query: TableQuery
    budgets: Budgets


@dataclass(frozen=True, kw_only=True)
class Method:
    """How to search. With no `score`, the source of the candidates chooses one."""

    score: str | None = None
    strategy: str = "exact"
    seed: int = 0
    verify: bool = True  # whether finalists are measured on the devices that are attached
    finetune: bool = True
    tuning_seconds: float = math.inf  # the most that fine-tuning may take

    def __post_init__(self) -> None:
        if self.score:
            check_choice("score", self.score, scores.NAMES)
        check_choice("strategy", self.strategy, list(STRATEGIES))
        if self.seed and self.strategy == "exact":
            raise InputError("Only --strategy random draws anything. Leave out --seed.")


@dataclass(frozen=True, kw_only=True)
class SearchRequest:
    """A search for one network that meets every goal.

    The candidates are those of `run`, if it is given. The winner is tested on the labelled images
    at `data`, and written to `out`.
    """

    goals: tuple[Goal, ...]
    run: Path | None = None
    data: Path | None = None
    strangers: Path | None = None  # examples of none of the classes
    out: Path | None = None
    method: Method = field(default_factory=Method)

    def __post_init__(self) -> None:
        if not self.has_devices and not self.method.verify:
            raise InputError("With no --device, nothing is timed. Leave out --no-verify.")

    @property
    def query(self) -> TableQuery:
        """The first goal's query, which settles the space, the store and the tools."""
        return self.goals[0].query

    @property
    def has_devices(self) -> bool:
        return bool(self.query.name)


def device_goals(
    device: StrPath | Sequence[StrPath] | None,
    latency: Quantity | Sequence[Quantity] | None,
    shared: Budgets,
    options: Options,
    on_progress: OnProgress,
) -> tuple[Goal, ...]:
    """Pair each device with its latency and the `shared` budgets.

    Every name is checked here, before the first device is profiled.
    """
    names: list[StrPath] = listed(device)
    latencies: list[Quantity] = listed(latency)
    if latencies and len(latencies) != len(names):
        raise InputError(
            f"There are {len(latencies)} of --latency and {len(names)} of --device. "
            "Give each latency budget its device."
        )
    budgets = [replace(shared, latency_ms=milliseconds(each)) for each in latencies]
    if not budgets:
        _check_without_latency(shared, has_devices=bool(names))
        budgets = [shared] * len(names)
    if run := options.get("supernet"):
        refuse_lone_model(Path(run))
    if not names:
        ModelFormat.refuse_unused(options)
        return (Goal(TableQuery.of("", options), shared),)
    queries = [select(name, options, on_progress) for name in names]
    return tuple(map(Goal, queries, budgets))


def _check_without_latency(budgets: Budgets, has_devices: bool) -> None:
    """Refuse a search with no budget at all, and the options that need a device or a latency."""
    if not budgets.most:
        raise InputError("Give a budget: --latency, --macs, --params, --memory or --size.")
    if not has_devices and (budgets.memory_mb or not budgets.workload.is_plain):
        raise InputError("--memory, --fps and --duration are measured on a device. Give --device.")
    unused = []
    if budgets.margin is not None:
        unused.append("--margin")
    if not has_devices and budgets.workload.statistic != "median":
        unused.append("--statistic")
    if unused:
        raise InputError(
            f"There is no --latency to hold a network to. Leave out {' and '.join(unused)}."
        )
