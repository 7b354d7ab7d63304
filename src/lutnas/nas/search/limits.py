"""Budgets on MACs and parameters."""

from lutnas._util.units import count
from lutnas.errors import InputError
from lutnas.spaces import Domain, Limit, PerBlock

Quantity = float | str


def size_limits(macs: Quantity | None, params: Quantity | None = None) -> dict[str, Limit]:
    """By what they count."""
    asked: list[tuple[str, Quantity | None, PerBlock]] = [
        ("MACs", macs, lambda block: block.graph.macs),
        ("parameters", params, lambda block: block.graph.params),
    ]
    return {what: Limit(cost, count(most, what)) for what, most, cost in asked if most is not None}


def attainable(limits: dict[str, Limit], domain: Domain) -> list[Limit]:
    for what, (cost, most) in limits.items():
        if (least := domain.total(domain.least(cost), cost)) > most:
            raise InputError(
                f"No network has {most:,.0f} {what} or fewer: the smallest has {least:,.0f}. "
                "Raise the budget, or use a smaller space."
            )
    return list(limits.values())
