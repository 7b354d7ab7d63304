"""The best network within the budgets, checked on the device and written out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Literal, Unpack

from lutnas._util.units import check_choice, megabytes, milliseconds, share
from lutnas.api.options import Options, StrPath, listed
from lutnas.api.results import SearchResult
from lutnas.api.tables.attach import select
from lutnas.api.tables.query import TableQuery
from lutnas.api.winner.budget import LatencyBudget
from lutnas.api.winner.deliver import Learned, Winner
from lutnas.api.winner.folder import check_folder
from lutnas.api.winner.footprint import memory_budget, size_budget
from lutnas.api.winner.model_format import ModelFormat
from lutnas.api.winner.record import record_search
from lutnas.api.winner.wasted_budget import wasted
from lutnas.errors import InputError
from lutnas.nas.matchnas.run import Run
from lutnas.nas.search import scores
from lutnas.nas.search.limits import Quantity, attainable, size_limits
from lutnas.nas.search.strategies import STRATEGIES
from lutnas.nas.search.verify import Budget, find_winner
from lutnas.profiler.trial import Workload
from lutnas.progress import OnProgress, ignore
from lutnas.spaces import Architecture, Limit
from lutnas.spaces.donors import DonorSpace

if TYPE_CHECKING:
    from lutnas.images.collection import Images
    from lutnas.nas.donors.choose import Chooser
    from lutnas.nas.matchnas.trained import Trained

DEFAULT_TRAINED_SCORE = "agreement"
_UNLIKE_FINALISTS = 1.0  # points of score, among donors, where the runner-up may be far worse


def search(
    device: StrPath | Sequence[StrPath] | None = None,
    latency: Quantity | Sequence[Quantity] | None = None,
    *,
    macs: Quantity | None = None,
    params: Quantity | None = None,
    memory: Quantity | None = None,
    size: Quantity | None = None,
    out: StrPath | None = None,
    score: Literal["zen", "macs", "agreement", "accuracy"] | None = None,
    data: StrPath | None = None,
    strategy: Literal["exact", "random"] = "exact",
    statistic: Literal["median", "p90", "p99"] = "median",
    fps: Quantity | None = None,
    duration: Quantity | None = None,
    margin: Quantity | None = None,
    verify: bool = True,
    finetune: bool = True,
    seed: int = 0,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> SearchResult:
    """The network with the best score that meets every budget.

    A bare `latency` is in milliseconds; give lists for one network that suits several devices.
    A bare `memory` or `size` is in megabytes, a `duration` in seconds and a `margin` in percent.
    Finalists are measured on each device that is attached, which is profiled first if it has no
    table. With `supernet`, the winner has that run's weights, and its file is tested on the
    labelled images at `data`. From a run of donors, it is first fine-tuned where that helps.
    With `out`, the model and `result.json` are written to that folder.
    """
    names, budgets = _pair_up(listed(device), listed(latency))
    sizes = size_limits(macs, params)
    memory_mb, size_mb = (None if each is None else megabytes(each) for each in (memory, size))
    workload = Workload.given(statistic, fps, duration)
    spare = None if margin is None else share(margin)
    if not any([sizes, *budgets, memory_mb, size_mb]):
        raise InputError("Give a budget: --latency, --macs, --params, --memory or --size.")
    if not names and (memory_mb or not workload.is_plain):
        raise InputError("--memory, --fps and --duration are measured on a device. Give --device.")
    run_folder = options.get("supernet")
    score_name = score or ("zen" if run_folder is None else DEFAULT_TRAINED_SCORE)
    check_choice("score", score_name, scores.NAMES)
    check_choice("strategy", strategy, list(STRATEGIES))
    folder = None if out is None else Path(out)
    if folder:
        check_folder(folder, trained=run_folder is not None)
    if run_folder is None and (data is not None or score_name not in scores.UNTRAINED_SCORES):
        option = "--data" if data is not None else f"--score {score_name}"
        raise InputError(f"{option} needs trained weights. Give a run as --supernet.")
    trained, test = (None, None) if run_folder is None else _open(run_folder, data, on_progress)
    chooser, run = _chooser(trained), trained.run if trained else None

    targets: list[LatencyBudget] = []
    # Every name is checked before the first device is profiled.
    for query, budget in zip(
        [select(name, options, on_progress) for name in names], budgets, strict=True
    ):
        if targets:
            query = query.within(targets[0].domain)
        targets.append(LatencyBudget.prepare(query, budget, verify, on_progress, workload, spare))
    if targets:
        domain = targets[0].domain
        formats = [ModelFormat.of(target.predictor.table.header.conditions) for target in targets]
    else:
        query = TableQuery.of("", options)
        domain, formats = query.new_domain(), [ModelFormat.given(query.conditions)]
    domain = trained.run.reach if trained else domain
    if resolution := options.get("resolution"):
        domain = replace(domain, space=domain.space.only_at(resolution))
    limits, rng = attainable(sizes, domain), Random(seed)
    every: list[Budget] = [  # the quickest to measure first
        *(size_budget(size_mb, each, domain, run) for each in dict.fromkeys(formats) if size_mb),
        *(memory_budget(memory_mb, target, domain) for target in targets if memory_mb),
        *targets,
    ]
    family = trained.run.family if trained else []
    judge = scores.make_score(
        score_name, domain, trained, on_progress, chooser.agreement if chooser else None
    )

    def propose(latencies: list[Limit]) -> list[Architecture]:
        if family:  # a narrowed run has trained no others
            return [arch for arch in family if domain.fits(arch, [*limits, *latencies])]
        if chooser and strategy == "exact" and isinstance(domain.space, DonorSpace):
            return chooser.candidates(domain.space, [*limits, *latencies])
        return STRATEGIES[strategy](domain, [*limits, *latencies], judge.surrogate, rng)

    loosest = [each for budget in every for each in budget.limits(with_margin=False)]
    if family and not propose(loosest):
        raise InputError(
            f"{run_folder} trained only {len(family)} subnets, and none meets the budget. "
            "Raise it, or train again with it as --narrow."
        )
    if chooser and strategy == "exact" and not propose(loosest):
        raise InputError(
            f"Nothing that {run_folder} trained meets the budget. Raise it, or train again with it "
            "as --device and --latency."
        )
    tolerance = _UNLIKE_FINALISTS if chooser else math.inf
    winner, learned = find_winner(every, propose, judge, on_progress, tolerance), None
    if trained and test is not None:
        from lutnas.images.reader import ImageReader
        from lutnas.nas.supernet.subnets import extract

        supernet = trained.supernet
        if chooser and finetune:
            for_int8 = any(each.precision == "int8" for each in formats)
            supernet = chooser.fine_tuned(winner, for_int8, on_progress)
        if data is not None and winner.resolution != trained.run.image_side:
            test = ImageReader(winner.resolution, ignore, trained.run.reading).for_testing(
                Path(data), trained.run.classes
            )
        model = extract(supernet, winner, trained.calibration)
        kind = "validation" if data is None else "test"
        learned = Learned(
            model,
            trained.run.classes,
            trained.calibration,
            test,
            kind,
            trained.run.digest,
            trained.run.white_level,
            trained.run.credits(winner),
        )
    own_bests = []
    if len(targets) > 1 and any(budgets):
        for target in targets:
            rivals = [arch for arch in propose(target.limits()) if not target.turned_down(arch)]
            alone = judge.ranked([winner, *rivals[:2]], on_progress)[0]
            own_bests.append((alone, judge.of(alone)))
    chosen = Winner(
        winner, domain.classes, targets, formats, learned, query.tools, own_bests, size_mb
    )
    delivery = chosen.deliver(
        folder,
        on_progress,
        score=judge.of(winner),
        score_name=score_name,
        strategy=strategy,
        workload=workload,
        remarks=wasted(targets, domain, run),
    )
    if folder:
        others = [f"{limit.most:,.0f} {what}" for what, limit in sizes.items()]
        others += [
            f"{mb:g} MB of {what}" for what, mb in [("memory", memory_mb), ("file", size_mb)] if mb
        ]
        others += [str(workload)] * (workload != Workload())
        others += ["the run's narrowed family"] * bool(family)
        record_search(query.store, folder, trained, delivery, targets, judge, on_progress, others)
    return delivery.result


def _chooser(trained: "Trained | None") -> "Chooser | None":
    if not (trained and trained.run.plan):
        return None
    from lutnas.nas.donors.choose import Chooser

    return Chooser(trained)


def _open(
    folder: StrPath, data: StrPath | None, on_progress: OnProgress
) -> tuple["Trained", "Images"]:
    """The run, and the images to test its winner on."""
    run = Run.read(Path(folder))

    from lutnas.images.reader import ImageReader
    from lutnas.nas.matchnas.trained import Trained

    trained = Trained.read(run)
    if data is None:
        return trained, trained.validation
    reader = ImageReader(run.image_side, on_progress, run.reading)
    reader.warn_of_overlap(test := reader.for_testing(Path(data), run.classes), trained.calibration)
    return trained, test


def _pair_up(
    names: list[StrPath], latencies: list[Quantity]
) -> tuple[list[StrPath], Sequence[float | None]]:
    if latencies and len(latencies) != len(names):
        raise InputError(
            f"There are {len(latencies)} of --latency and {len(names)} of --device. "
            "Give each latency budget its device."
        )
    return names, [milliseconds(latency) for latency in latencies] or [None] * len(names)
