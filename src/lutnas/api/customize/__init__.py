"""CCDNAS: a trained network for each site of a fleet, within its budget."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from lutnas._util.csv_rows import to_csv
from lutnas._util.files import sole_writer
from lutnas._util.outputs import write_outputs
from lutnas.api.customize.fleet_file import read_fleet
from lutnas.api.customize.sites import Ready, in_turn, learners, prepare, together
from lutnas.api.options import StrPath
from lutnas.api.results import SearchResult
from lutnas.api.winner.deliver import Learned, Winner
from lutnas.api.winner.folder import check_folder
from lutnas.api.winner.model_format import ModelFormat
from lutnas.api.winner.record import record_search
from lutnas.errors import LutnasError
from lutnas.lut_data.store import Store, digest
from lutnas.nas.ccdnas.rounds import search_together
from lutnas.nas.ccdnas.site import Site
from lutnas.nas.matchnas.trained import CALIBRATION_IMAGES
from lutnas.nas.search.chains import best_within
from lutnas.nas.search.scores import Score
from lutnas.nas.search.strategies import ladder
from lutnas.nas.search.verify import find_winner
from lutnas.nas.supernet.subnets import extract
from lutnas.nas.training.processes import join_group
from lutnas.profiler.engine import Tools
from lutnas.progress import OnProgress, counter, ignore
from lutnas.report.selection_history import selection_plot
from lutnas.spaces import Architecture

SELECTION_VERSION = 1


def customize(
    fleet: StrPath,
    *,
    out: StrPath,
    verify: bool = True,
    store: StrPath | None = None,
    on_progress: OnProgress = ignore,
) -> list[SearchResult]:
    """A result for each site, in the file's order, also saved with its model under `out`.

    The same call resumes an interrupted search.
    """
    return list(customize_by_folder(Path(fleet), Path(out), verify, store, on_progress).values())


def customize_by_folder(
    fleet: Path, out: Path, verify: bool, store: StrPath | None, on_progress: OnProgress
) -> dict[Path, SearchResult]:
    plan = read_fleet(fleet, "mixed" if torch.cuda.is_available() else "sampled")
    folders = [out / site.folder_name for site in plan.sites]
    for folder in folders:
        check_folder(folder)
    with join_group(loosely=True) as processes, ExitStack() as locks:
        on_progress = on_progress if processes.leads else ignore
        ready, classes = prepare(plan, out, processes, verify, store, on_progress)
        sites = learners(plan, ready, processes, on_progress)
        with together(processes):
            for own in ready:
                locks.enter_context(sole_writer(own.folder))
        by_folder = {own.folder: site for own, site in zip(ready, sites, strict=True)}
        search_together(
            by_folder, processes, {own.folder: own.request for own in ready}, on_progress
        )

        pairs = list(zip(ready, sites, strict=True))
        choices = in_turn(processes, lambda: [_attempt(*pair, on_progress) for pair in pairs])
        advance = counter(on_progress, "Fine-tuning", len(sites) * plan.settings.finetune_steps)
        results = []
        with together(processes):
            for (own, site), choice in zip(pairs, choices, strict=True):
                _write_history(own.folder, site, on_progress)
                if not isinstance(choice, LutnasError):
                    winner, score = choice
                    site.fine_tune(winner, advance)
                    results.append(_ship(own, site, winner, score, classes, store, on_progress))
            if misses := [choice for choice in choices if isinstance(choice, LutnasError)]:
                kept = "The search is kept, and every other site's model is written."
                raise type(misses[0])("\n".join([*map(str, misses), kept]))
        gathered = [result for part in processes.gather(results) for result in part]
        return dict(zip(folders, gathered, strict=True))


def _attempt(
    own: Ready, site: Site, on_progress: OnProgress
) -> tuple[Architecture, Score] | LutnasError:
    """One site's miss must not cost the others their models."""
    try:
        with own.plan.named_in_errors():
            return _choose(own, site, on_progress)
    except LutnasError as error:
        return error


def _choose(own: Ready, site: Site, on_progress: OnProgress) -> tuple[Architecture, Score]:
    """The most probable architecture that fits."""
    decisions = site.decisions
    share = decisions.log_probability(site.final_logs())

    def log_probability(arch: Architecture) -> float:
        return sum(map(share, decisions.links, (c for stage in arch.stages for c in stage)))

    score = Score(log_probability, lambda block: 0)
    best = partial(best_within, decisions.chain, score.surrogate, bonus=share)
    return find_winner([own.target], partial(ladder, best), score, on_progress), score


def _ship(
    own: Ready,
    site: Site,
    winner: Architecture,
    score: Score,
    classes: list[str],
    store: StrPath | None,
    on_progress: OnProgress,
) -> SearchResult:
    calibration, targets = own.data.pool[:CALIBRATION_IMAGES], [own.target]
    model = extract(site.supernet, winner, calibration)
    source = digest([own.request, site.settings.finetune_steps])
    learned = Learned(
        model, classes, calibration, own.data.validation, "test", source, own.white_level
    )
    formats = [ModelFormat.of(own.target.predictor.table.header.conditions)]
    delivery = Winner(winner, len(classes), targets, formats, learned, Tools()).deliver(
        own.folder,
        on_progress,
        score=score.of(winner),
        score_name="log-probability",
        strategy="ccdnas",
        workload=own.target.workload,
    )
    record_search(Store.at(store), own.folder, None, delivery, targets, score, on_progress)
    return delivery.result


def _write_history(folder: Path, site: Site, on_progress: OnProgress) -> None:
    options, chances = site.decisions.options, torch.stack(list(site.history.values())).numpy()
    rows = [
        {
            "step": step,
            "decision": decision,
            "option": option,
            "probability": float(chance),
            "format_version": SELECTION_VERSION,
        }
        for step, table in zip(site.history, chances, strict=True)
        for (decision, names), row in zip(options.items(), table, strict=True)
        for option, chance in zip(names, row, strict=False)
    ]
    picture = selection_plot(list(site.history), chances, options)
    files = {folder / "selection.csv": to_csv(rows).encode(), folder / "selection.svg": picture}
    write_outputs(files, on_progress)
