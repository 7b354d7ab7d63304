"""The best network within the budgets, checked on the device and written out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Literal, TypeVar, Unpack, cast

from lutnas.api.results import SearchResult, to_json
from lutnas.api.selection import Options, Selection, StrPath
from lutnas.api.setups import select
from lutnas.api.shipping import RESULT_FILE, Format, describe, ship
from lutnas.api.targets import Target
from lutnas.errors import InputError
from lutnas.files import check_writable, write_whole
from lutnas.nas.additive import Domain, Limit, PerBlock
from lutnas.nas.strategies import STRATEGIES, Strategy
from lutnas.nas.zen import ranked, zen_score
from lutnas.progress import OnProgress, ignore
from lutnas.spaces import Architecture
from lutnas.units import count, milliseconds

T = TypeVar("T")
Quantity = float | str

FINALISTS = 7
ATTEMPTS = 4
UNTRAINED = "The weights are untrained: no supernet was given. Train the network before use."


def search(
    device: StrPath | Sequence[StrPath] | None = None,
    latency: Quantity | Sequence[Quantity] | None = None,
    *,
    macs: Quantity | None = None,
    params: Quantity | None = None,
    out: StrPath | None = None,
    strategy: Literal["exact", "random"] = "exact",
    statistic: Literal["median", "p90"] = "median",
    verify: bool = True,
    seed: int = 0,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> SearchResult:
    """The network with the best Zen-score that meets every budget.

    A bare `latency` is in milliseconds; give lists for one network that suits several devices.
    Finalists are measured on each device that is attached, which is profiled first if it has no
    table. With `out`, the model and `result.json` are written to that folder.
    """
    names, budgets = _pair_up(_listed(device), _listed(latency))
    sizes = _size_limits(macs, params)
    if not sizes and not any(budgets):
        raise InputError("Give a budget: --latency, --macs or --params.")
    _check_choice("strategy", strategy, list(STRATEGIES))
    _check_choice("statistic", statistic, ["median", "p90"])
    folder = None if out is None else Path(out)
    if folder:
        check_writable(folder / RESULT_FILE)

    targets: list[Target] = []
    for name, budget in zip(names, budgets, strict=True):
        selection = select(name, options)
        if targets:
            selection = _within(selection, targets[0].domain)
        targets.append(Target.prepare(selection, budget, statistic, verify, on_progress))
    if targets:
        domain = targets[0].domain
        formats = [Format.of(target.predictor.table.header.conditions) for target in targets]
    else:
        selection = Selection.of("", options)
        domain, formats = Domain(*selection.new_domain()), [Format.given(selection.conditions)]
    for what, limit in sizes.items():
        _refuse_too_small(domain, what, limit)

    propose = STRATEGIES[strategy]
    winner = _find(domain, targets, list(sizes.values()), propose, Random(seed), on_progress)
    files = ship(winner, domain.classes, formats) if folder else {}
    file_names = [files[each].name if files else None for each in formats]
    result = SearchResult(
        arch=str(winner),
        score=zen_score(winner),
        macs=winner.macs(domain.classes),
        params=winner.params(domain.classes),
        class_count=domain.classes,
        trained=False,
        strategy=strategy,
        statistic=statistic,
        model=file_names[0],
        input=formats[0].input(domain.resolution),
        devices=[describe(t, winner, name) for t, name in zip(targets, file_names, strict=False)],
        notes=[*(note for target in targets for note in target.notes(winner)), UNTRAINED],
    )
    if folder:
        contents = {folder / file.name: file.data for file in files.values()}
        write_whole(contents | {folder / RESULT_FILE: f"{to_json(result)}\n".encode()})
    return result


def _find(
    domain: Domain,
    targets: Sequence[Target],
    sizes: Sequence[Limit],
    propose: Strategy,
    rng: Random,
    on_progress: OnProgress,
) -> Architecture:
    """Propose, rank by the real score, measure; after a miss, aim by what was measured."""

    def proposals(with_margin: bool) -> list[Architecture]:
        latencies = [limit for target in targets for limit in target.limits(with_margin)]
        return propose(domain, [*sizes, *latencies], rng)

    finalists: list[Architecture] = []
    without_margin: list[Architecture] = []
    for _ in range(ATTEMPTS):
        proposed = proposals(with_margin=True) or proposals(with_margin=False)
        if set(proposed) <= set(finalists):
            break
        finalists = ranked(proposed, on_progress)[:FINALISTS]
        for target in targets:
            target.time(finalists, on_progress)
        for arch in finalists:
            if all(target.accepts(arch) for target in targets):
                return arch
        without_margin += [a for a in finalists if all(t.accepts(a, False) for t in targets)]
        for target in targets:
            target.learn_from(finalists)
    if not finalists:
        raise InputError("Each budget can be met, but no network meets them all. Raise one.")
    if without_margin:
        return without_margin[-1]  # the smallest, so the nearest to having one
    raise next(t for t in targets if not t.accepts(finalists[-1], with_margin=False)).missed()


def _within(selection: Selection, domain: Domain) -> Selection:
    return replace(
        selection, spaces=(domain.space,), resolution=domain.resolution, classes=domain.classes
    )


def _listed(value: T | Sequence[T] | None) -> list[T]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [cast(T, value)]


def _pair_up(
    names: list[StrPath], latencies: list[Quantity]
) -> tuple[list[StrPath], Sequence[float | None]]:
    if latencies and len(latencies) != len(names):
        raise InputError(
            f"There are {len(latencies)} of --latency and {len(names)} of --device. "
            "Give each latency budget its device."
        )
    return names, [milliseconds(latency) for latency in latencies] or [None] * len(names)


def _size_limits(macs: Quantity | None, params: Quantity | None) -> dict[str, Limit]:
    asked: dict[str, tuple[Quantity | None, PerBlock]] = {
        "MACs": (macs, lambda block: block.graph.macs),
        "parameters": (params, lambda block: block.graph.params),
    }
    return {
        what: Limit(cost, count(most, what))
        for what, (most, cost) in asked.items()
        if most is not None
    }


def _refuse_too_small(domain: Domain, what: str, limit: Limit) -> None:
    least = domain.total(domain.least(limit.cost), limit.cost)
    if least > limit.most:
        raise InputError(
            f"No network has {limit.most:,.0f} {what} or fewer: the smallest has {least:,.0f}. "
            "Raise the budget, or use a smaller space."
        )


def _check_choice(name: str, value: str, allowed: list[str]) -> None:
    if value not in allowed:
        raise InputError(f"Unknown {name} {value!r}. Use {' or '.join(allowed)}.")
