"""Looking for a network that is as accurate as the winner in half its time."""

from collections.abc import Collection
from decimal import ROUND_DOWN, Context

from lutnas._util.shell import command
from lutnas.pipeline.build.ranking import Entrant
from lutnas.pipeline.search.delivery import Delivery
from lutnas.results import Cheaper, SearchResult

_FEWEST_IMAGES = 50  # with fewer, the interval is so wide that any network lies in it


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
    budgets_ms = []
    halves = []
    for target, own in zip(targets, delivery.targets, strict=True):
        assert target.budget_ms
        [limit] = target.limits()
        budget_ms = _rounded_down(target.budget_ms * own.predicted_ms(winner) / 2 / limit.most)
        budgets_ms.append(budget_ms)
        halves.append(limit.scaled(budget_ms / target.budget_ms))
    arch = entrant.search.likely_winner(halves)
    if not arch:
        return None
    test = delivery.winner.evidence.test.images
    accuracy = entrant.source.accuracy(arch, test)
    if accuracy < result.accuracy_low:
        return None
    options: list[tuple[str, object]] = [("supernet", entrant.search.request.run)]
    for budget_ms, (query, _) in zip(budgets_ms, entrant.track.goals, strict=True):
        options += [("device", query.unit), ("latency", f"{budget_ms:g}ms")]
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


def _rounded_down(value: float) -> float:
    """Return the value with three significant digits."""
    return float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(value))
