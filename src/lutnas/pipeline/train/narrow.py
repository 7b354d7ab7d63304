"""Budgets for a narrowed space, as people write them: 60M, 50M-90M or s23=20ms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lutnas._util.units import count
from lutnas.budgets.budgets import Budgets
from lutnas.budgets.target import Target
from lutnas.options import Options, StrPath
from lutnas.progress import OnProgress
from lutnas.spaces import Domain, Limit
from lutnas.tables.attach import select

_RUNGS = 20  # how many evenly spaced budgets stand for a range of MACs


def budget_limits(
    budgets: Sequence[str], domain: Domain, store: StrPath | None, on_progress: OnProgress
) -> list[Limit]:
    limits = []
    for budget in budgets:
        device, is_latency, latency = budget.rpartition("=")
        if is_latency:
            query = replace(
                select(device, Options(store=store), on_progress).within(domain), follows=True
            )
            target = Target.prepare(query, Budgets.given(latency), True, on_progress)
            limits += target.limits()
            continue
        ends = [count(end, "MACs") for end in budget.split("-", 1)]
        for macs in np.unique(np.linspace(ends[0], ends[-1], _RUNGS)):
            limits += Budgets(macs=float(macs)).count_limits(domain)
    return limits
