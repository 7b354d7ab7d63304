"""Budgets on MACs and parameters."""

from lutnas.errors import InputError
from lutnas.nas.additive import Domain, Limit, PerBlock
from lutnas.units import count

Quantity = float | str


def size_limits(
    domain: Domain, macs: Quantity | None = None, params: Quantity | None = None
) -> list[Limit]:
    asked: dict[str, tuple[Quantity | None, PerBlock]] = {
        "MACs": (macs, lambda block: block.graph.macs),
        "parameters": (params, lambda block: block.graph.params),
    }
    limits = []
    for what, (most, cost) in asked.items():
        if most is not None:
            limits.append(limit := Limit(cost, count(most, what)))
            if (least := domain.total(domain.least(cost), cost)) > limit.most:
                raise InputError(
                    f"No network has {limit.most:,.0f} {what} or fewer: the smallest has "
                    f"{least:,.0f}. Raise the budget, or use a smaller space."
                )
    return limits
