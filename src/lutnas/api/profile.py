"""Profiling one device."""

from typing import Unpack

from lutnas.options import Options, StrPath
from lutnas.progress import OnProgress, ignore
from lutnas.results import ProfileResult
from lutnas.tables.build import Coverage, Profile
from lutnas.tables.lookup import check_table_name


def profile(
    device: StrPath,
    *,
    name: str | None = None,
    force: bool = False,
    quick: bool = False,
    blocks: int | None = None,
    operators: bool = False,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> ProfileResult:
    """Time every block of a space on `device`, calibrate on whole networks, and test on others.

    A rerun measures only what is missing. `force` starts again, and the old table stays in use
    until the new one is whole. `blocks` limits how many are measured, and `quick` measures only
    twenty whole networks; the rest is then estimated. With `operators`, the table is of single
    operators, for predicting model files. `blocks` then counts probes, and `quick` is a quarter.
    """
    if name is not None:
        check_table_name(name)
    coverage = Coverage(quick, blocks, operators)
    return Profile.prepare(device, name, coverage, force, options).run(on_progress)
