"""Profiling several devices in one go."""

from collections.abc import Sequence
from typing import Unpack

from lutnas.options import Options, StrPath, listed
from lutnas.progress import OnProgress, ignore
from lutnas.results import ProfileResult
from lutnas.tables.build import Coverage, Profile, run_together


def profile_all(
    devices: Sequence[StrPath],
    *,
    force: bool = False,
    quick: bool = False,
    blocks: int | None = None,
    operators: bool = False,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[ProfileResult]:
    """Profile the remote devices side by side, then this computer.

    One failure does not stop the others.
    """
    devices = listed(devices)
    coverage = Coverage(quick, blocks, operators)
    profiles = [Profile.prepare(each, None, coverage, force, options) for each in devices]
    return run_together(profiles, on_progress)
