"""Profiling one device."""

from typing import Unpack

from lutnas.api.options import Options, StrPath
from lutnas.api.results import ProfileResult
from lutnas.api.tables.attach import select
from lutnas.api.tables.build import plan_table, run_profile
from lutnas.api.tables.plan import ProfilePlan
from lutnas.api.tables.query import check_table_name
from lutnas.progress import OnProgress, ignore


def profile(
    device: StrPath,
    *,
    name: str | None = None,
    force: bool = False,
    quick: bool = False,
    blocks: int | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> ProfileResult:
    """Time every block of a space on `device`, calibrate on whole networks, and test on others.

    A rerun measures only what is missing. `force` starts again, and the old table stays in use
    until the new one is whole. `blocks` limits how many are measured, and `quick` measures only
    twenty whole networks; the rest is then estimated.
    """
    if name is not None:
        check_table_name(name)
    plan, query = ProfilePlan(force, quick, blocks), select(device, options)
    return run_profile(query, *plan_table(query, name), plan, on_progress)
