"""Choosing, fine-tuning and delivering each site's winner."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch

from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import write_outputs
from lutnas.budgets.verify import find_winner
from lutnas.errors import LutnasError
from lutnas.images.reader import TestSet
from lutnas.lut_data.store import Store, digest
from lutnas.nas.ccdnas.sites import Site, fine_tune
from lutnas.nas.runs.run import CALIBRATION_IMAGES
from lutnas.nas.search.scores import Score
from lutnas.nas.supernet.subnets import extract
from lutnas.nas.training.processes import ProcessGroup, together
from lutnas.options import StrPath
from lutnas.pipeline.fleets.sites import Ready, in_turn
from lutnas.pipeline.search.delivery import Delivery
from lutnas.profiler.engine import Tools
from lutnas.progress import OnProgress
from lutnas.report.training import selection_plot
from lutnas.results import SearchResult
from lutnas.spaces import Architecture
from lutnas.winner.evidence import NO_IMAGES, Evidence
from lutnas.winner.export import setup_to_run
from lutnas.winner.familiarity import with_confidence
from lutnas.winner.network import Network
from lutnas.winner.winner import Destination, Winner

SELECTION_VERSION = 1
T = TypeVar("T")


class _Choice(NamedTuple):
    own: Ready
    site: Site
    arch: Architecture
    score: Score


def deliver_winners(
    pairs: Sequence[tuple[Ready, Site]],
    classes: list[str],
    processes: ProcessGroup,
    store: StrPath | None,
    on_progress: OnProgress,
) -> list[SearchResult]:
    """Choose, fine-tune and write each site's winner.

    Errors are raised last, so that one site's failure does not cost the others their models.
    """
    misses: list[LutnasError] = []

    def attempt(own: Ready, work: Callable[[], T]) -> list[T]:
        """Return a list of the one result, or record the error and return an empty list."""
        try:
            with own.plan.named_in_errors():
                return [work()]
        except LutnasError as error:
            misses.append(error)
            return []

    def choose() -> list[_Choice]:
        return [
            _Choice(own, site, *found)
            for own, site in pairs
            for found in attempt(own, partial(_choose, own, site, on_progress))
        ]

    choices = in_turn(processes, choose)
    exported: list[tuple[_Choice, Winner]] = []
    with together(processes):
        for own, site in pairs:
            _write_history(own.folder, site, on_progress)
        for choice in choices:
            winners = attempt(choice.own, partial(_exported, choice, classes, on_progress))
            exported += [(choice, winner) for winner in winners]

    def ship() -> list[SearchResult]:
        return [
            result
            for choice, winner in exported
            for result in attempt(
                choice.own, partial(_ship, choice, winner, classes, store, on_progress)
            )
        ]

    results = in_turn(processes, ship)
    with together(processes):
        if misses:
            kept = "The search is kept, and every other site's model is written."
            raise type(misses[0])("\n".join([*map(str, misses), kept]))
    return results


def _choose(own: Ready, site: Site, on_progress: OnProgress) -> tuple[Architecture, Score]:
    propose, score = site.proposals()
    return find_winner([own.target], propose, score, on_progress), score


def _exported(choice: _Choice, classes: list[str], on_progress: OnProgress) -> Winner:
    """Fine-tune the chosen network, and write and test its file."""
    own, site, arch, _ = choice
    fine_tune(site, arch, own.folder, digest(own.request), on_progress)
    calibration = own.data.pool[:CALIBRATION_IMAGES]
    target = own.target
    model = extract(site.supernet, arch, calibration)
    source = digest([own.request, site.settings.finetune_steps])
    network = Network.trained(arch, model, classes, own.reader.reading, source, site.credits(arch))
    held = own.data.validation
    network = with_confidence(network, own.data.labelled.shuffled(), held, NO_IMAGES, on_progress)
    evidence = Evidence(calibration, [held], TestSet(own.test, "test"), own.seen)
    setup = setup_to_run(target.format, target.setup, Tools())
    destination = Destination(target.format, setup, [target.setup], target.float_blocks)
    return Winner.exported(network, evidence, [destination], on_progress)


def _ship(
    choice: _Choice,
    winner: Winner,
    classes: list[str],
    store: StrPath | None,
    on_progress: OnProgress,
) -> SearchResult:
    own, site, arch, score = choice
    target = own.target
    # An int8 file with more blocks in float is not the one that was timed, so choose again.
    while not winner.files[target.format].float_blocks <= target.float_blocks:
        target.leave_in_float(winner.files[target.format].float_blocks, arch)
        arch, score = _choose(own, site, on_progress)
        if arch != winner.network.arch:
            winner = _exported(_Choice(own, site, arch, score), classes, on_progress)
    delivery = Delivery(
        winner=winner,
        targets=[target],
        score=score,
        score_name="log-probability",
        strategy="ccdnas",
    )
    return delivery.deliver(own.folder, Store.at(store), on_progress)


def _write_history(folder: Path, site: Site, on_progress: OnProgress) -> None:
    """Write the options' probabilities by step, as selection.csv and selection.svg."""
    options = site.decisions.options
    chances = torch.stack(list(site.history.values())).numpy()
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
