"""What a build's winner is compared with in the report, each timed on the first device."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from lutnas.budgets.target import Target
from lutnas.lut_data.searches import Contender
from lutnas.nas.runs.run import DonorRun
from lutnas.pipeline.build.ranking import Entrant
from lutnas.pipeline.search.delivery import Delivery
from lutnas.profiler.bench import Subject, open_bench
from lutnas.profiler.spot_check import time_now
from lutnas.results import Attempt, Cheaper, Original, SearchResult
from lutnas.spaces import Architecture

_RUNNERS_UP = 2


class _Rival(NamedTuple):
    """One of our own networks. Its contender's latency is predicted until it is timed."""

    arch: Architecture
    target: Target
    contender: Contender


def first_targets(entrants: Sequence[Entrant]) -> dict[str, Target]:
    """Return the first device's target for each space, by name. Float is preferred to int8."""
    targets: dict[str, Target] = {}
    for entrant in sorted(entrants, key=lambda each: each.track.has_int8):
        if entrant.search.targets:
            targets.setdefault(entrant.track.domain.space.name, entrant.search.targets[0])
    return targets


def rivals_of(
    delivery: Delivery,
    result: SearchResult,
    entrants: Sequence[Entrant],
    trials: Sequence[Attempt],
    cheaper: Cheaper | None,
    own_models: Sequence[Original],
) -> list[Contender]:
    """Return the user's own models, then ours: stock, finalists, cheaper and trials."""
    if not result.devices or result.accuracy is None:
        return []
    images = result.accuracy_groups or 1
    tested = partial(Contender.tested, images=images, on=result.accuracy_on or "")
    targets = first_targets(entrants)

    rivals = []
    trained = [each for each in entrants if not each.track.is_transformer]
    for entrant in trained[:1]:  # these are in the precision that they were chosen in
        target = entrant.search.targets[0]
        for arch, name in _beaten(entrant, delivery).items():
            test = entrant.source.test_images(arch.resolution)
            accuracy = entrant.source.accuracy(arch, test)
            ms = target.predictor.latency_ms(arch)
            rivals.append(_Rival(arch, target, tested(name, ms, False, accuracy)))
    if cheaper:
        target = (trained or entrants)[0].search.targets[0]
        contender = tested("the cheaper equal", cheaper.latency_ms, False, cheaper.accuracy)
        arch = Architecture.parse(cheaper.arch, target.domain.space)
        rivals.append(_Rival(arch, target, contender))
    for each in trials:
        if each.latency_ms:
            target = targets[each.arch.partition("/")[0]]
            arch = Architecture.parse(each.arch, target.domain.space)
            name = f"{_named(arch)}, {each.recipe}"
            interval = (each.accuracy, each.low, each.high)
            contender = Contender(name, each.latency_ms, False, *interval, each.on)
            rivals.append(_Rival(arch, target, contender))
    held_ms = result.devices[0].held_ms
    own = [
        tested(each.file, each.speedup * held_ms, True, each.accuracy)
        for each in own_models
        if each.accuracy is not None and each.speedup and held_ms
    ]
    precision = delivery.targets[0].format.precision
    return [*own, *_timed([_marked(each, precision) for each in rivals], result)]


def _marked(rival: _Rival, winners_precision: str) -> _Rival:
    """Add the rival's precision to its name, if that is not the winner's."""
    precision = rival.target.format.precision
    if precision == winners_precision:
        return rival
    name = f"{rival.contender.name}, {precision}"
    return rival._replace(contender=replace(rival.contender, name=name))


def _beaten(entrant: Entrant, delivery: Delivery) -> dict[Architecture, str]:
    """Return the stock networks and the best finalists that lost, each with its name."""
    winner = delivery.winner.network.arch
    names = {str(arch): f"stock {_named(arch)}" for arch in _stock(entrant)}
    target = entrant.search.targets[0]
    finalists = [arch for arch in target.screened if str(arch) not in [*names, str(winner)]]
    finalists.sort(key=entrant.search.score.of, reverse=True)
    for arch in finalists[:_RUNNERS_UP]:
        names[str(arch)] = f"finalist {_named(arch)}"
    names.pop(str(winner), None)
    return {Architecture.parse(text, target.domain.space): name for text, name in names.items()}


def _stock(entrant: Entrant) -> list[Architecture]:
    """Return each trained donor, whole: at its highest side, and at the highest that fits."""
    run = entrant.source.trained.run
    if not isinstance(run, DonorRun):
        return []
    archs = []
    for student in run.plan.students:
        sides = student.resolutions(run.space)
        wholes = [run.space.chain(student.donor, side).whole for side in sides]
        fitting = [arch for arch in wholes if entrant.track.fits[0](arch)]
        if fitting:
            archs.append(fitting[-1])
        archs.append(wholes[-1])
    return archs


def _timed(rivals: Sequence[_Rival], result: SearchResult) -> list[Contender]:
    """Time the rivals undisturbed, and scale that by what the winner's own trial added."""
    device = result.devices[0]
    if not (device.held_ms and device.measured_ms):
        return [each.contender for each in rivals]
    pace = device.held_ms / device.measured_ms
    contenders = [each.contender for each in rivals]
    for target in {id(each.target): each.target for each in rivals}.values():
        if not target.setup:
            continue
        places = [place for place, each in enumerate(rivals) if each.target is target]
        archs = dict.fromkeys(rivals[place].arch for place in places)
        subjects = [Subject.network(arch, result.class_count) for arch in archs]
        with open_bench(target.setup, target.on_progress) as bench:
            summary = time_now(bench, subjects, table=None, takes=1).summary
        for place in places:
            ms = pace * summary[str(rivals[place].arch)]
            contenders[place] = replace(contenders[place], latency_ms=ms, is_measured=True)
    return contenders


def _named(arch: Architecture) -> str:
    name = f"{arch.donor or arch.space.name} at {arch.resolution} px"
    is_rewritten = str(arch).count("/") > 2
    return f"{name}, rewritten" if is_rewritten else name
