"""CCDNAS: a trained network for each site of a fleet, within its budget."""

from pathlib import Path

from lutnas.options import StrPath
from lutnas.pipeline.fleets.stage import customize_by_folder
from lutnas.progress import OnProgress, ignore
from lutnas.results import SearchResult


def customize(
    fleet: StrPath,
    *,
    out: StrPath,
    join: StrPath | None = None,
    verify: bool = True,
    store: StrPath | None = None,
    on_progress: OnProgress = ignore,
) -> list[SearchResult]:
    """Train a network for each site, and return the results in the fleet file's order.

    Each result is also saved with its model under `out`.
    The same call resumes an interrupted run. With `join`, the folder of a finished fleet on
    photos, only the sites that took no part in it get a result, from that fleet's weights.
    """
    by_folder = customize_by_folder(Path(fleet), Path(out), join, verify, store, on_progress)
    return list(by_folder.values())
