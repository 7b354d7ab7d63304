"""The whole loop on this computer, in a folder of its own."""

from dataclasses import dataclass
from pathlib import Path

from lutnas.api.exporting import export
from lutnas.api.profiling import profile
from lutnas.api.results import ProfileResult, SearchResult
from lutnas.api.searching import search
from lutnas.api.selection import Options
from lutnas.progress import OnProgress


@dataclass(frozen=True)
class Demo:
    profile: ProfileResult
    search: SearchResult
    model_folder: Path
    csv: Path


def demo(folder: Path, space: str, resolution: int, on_progress: OnProgress) -> Demo:
    options = Options(space=space, resolution=resolution, store=folder / "lut_data")
    table = profile("cpu", on_progress=on_progress, **options)
    budget_ms = float(f"{(table.fastest_ms + table.slowest_ms) / 2:.2g}")
    winner = search("cpu", budget_ms, out=folder / "best", on_progress=on_progress, **options)
    export("cpu", csv=folder / "cpu.csv", **options)
    return Demo(table, winner, folder / "best", folder / "cpu.csv")
