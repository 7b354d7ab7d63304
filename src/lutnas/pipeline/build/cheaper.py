"""Looking for a network that is as accurate as the winner in half its time."""

from collections.abc import Collection

import numpy as np

from lutnas._util.shell import command
from lutnas.pipeline.build.ranking import Entrant
from lutnas.pipeline.search.delivery import Delivery
from lutnas.results import Cheaper, SearchResult
from lutnas.spaces import Limit

_FEWEST_IMAGES = 50  # with fewer, the interval is so wide that any network lies in it
_ROOM = 1.05  # so that the command's budget is sure to admit the network


def cheaper_equal(
    entrant: Entrant, delivery: Delivery, result: SearchResult, given: Collection[str]
) -> Cheaper | None:
    """Return the entrant's best network at half the winner's latency, if it is as accurate.

    `given` names the conditions that the user set.
    """
    targets = entrant.search.targets
    has_budgets = targets and all(target.budget_ms for target in targets)
    if not has_budgets or result.accuracy_low is None:
        return None
    if (result.accuracy_groups or 0) < _FEWEST_IMAGES:
        return None
    winner = delivery.winner.network.arch
    halves = [
        Limit(target.predictor.block_ms, own.predicted_ms(winner) / 2)
        for target, own in zip(targets, delivery.targets, strict=True)
    ]
    arch = entrant.search.likely_winner(halves)
    if not arch:
        return None
    test = delivery.winner.evidence.test.images
    accuracy = 100 * float(np.mean(entrant.source.guesses(arch, test) == test.labels))
    if accuracy < result.accuracy_low:
        return None
    options: list[tuple[str, object]] = [("supernet", entrant.search.request.run)]
    for target, (query, _) in zip(targets, entrant.track.goals, strict=True):
        assert target.budget_ms
        share = target.predictor.latency_ms(arch) / target.limits()[0].most
        options += [
            ("device", query.unit),
            ("latency", f"{_ROOM * share * target.budget_ms:.3g}ms"),
        ]
    conditions = [goal.query.conditions.items() for goal in entrant.track.goals]
    shared = [each for each in conditions[0] if all(each in own for own in conditions)]
    options += [(name, value) for name, value in shared if name in (*given, "precision")]
    options.append(("out", "cheaper"))
    return Cheaper(
        arch=str(arch),
        accuracy=accuracy,
        latency_ms=targets[0].predictor.latency_ms(arch),
        command=command("search", options),
    )
