"""The whole loop on this computer, in a folder of its own, with nothing to download."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lutnas._util.outputs import check_outputs, write_outputs
from lutnas.api.export import export
from lutnas.api.profile import profile
from lutnas.api.search import search
from lutnas.api.train import train
from lutnas.api.write_report import write_report
from lutnas.options import Options
from lutnas.pipeline.train.own_supernet import SupernetRequest
from lutnas.pipeline.train.request import Request
from lutnas.progress import OnProgress
from lutnas.results import ProfileResult, SearchResult, TrainResult

LABELS = 200
TEST_IMAGES = 360


@dataclass(frozen=True)
class Demo:
    training: TrainResult
    profile: ProfileResult
    search: SearchResult
    model_folder: Path
    csv: Path
    report: Path


def demo(folder: Path, space: str, resolution: int, steps: int, on_progress: OnProgress) -> Demo:
    """Train on handwritten digits, profile this computer, search, export and write a report."""
    request = Request.of({"space": space, "resolution": resolution, "steps": steps})
    SupernetRequest.of(request, 8)  # refuses bad options before anything is written
    digits = folder / "digits.zip"
    check_outputs(digits, folder / "cpu.csv", folder / "report.html")
    write_outputs({digits: _zipped_digits()}, on_progress)
    training = train(
        digits,
        out=folder / "run",
        labels=LABELS,
        preset="laptop",
        space=space,
        resolution=resolution,
        init="none",
        flip=False,
        steps=steps,
        warmup_steps=steps // 2,
        on_progress=on_progress,
    )
    options = Options(supernet=training.run, store=folder / "lut_data")
    table = profile("cpu", on_progress=on_progress, **options)
    budget_ms = float(f"{(table.fastest_ms + 2 * table.slowest_ms) / 3:.2g}")
    best = folder / "best"
    winner = search("cpu", budget_ms, data=digits, out=best, on_progress=on_progress, **options)
    export("cpu", csv=folder / "cpu.csv", on_progress=on_progress, **options)
    page = write_report("cpu", out=folder / "report.html", on_progress=on_progress, **options)
    return Demo(training, table, winner, best, folder / "cpu.csv", page.path)


def _zipped_digits() -> bytes:
    """Return a zip of scikit-learn's 1,797 digits, in class folders under train/ and test/."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    zipped = io.BytesIO()
    order = np.random.default_rng(0).permutation(len(digits.target))
    with zipfile.ZipFile(zipped, "w") as archive:
        for place, index in enumerate(order):
            split = "test" if place < TEST_IMAGES else "train"
            with archive.open(f"{split}/{digits.target[index]}/{index}.png", "w") as file:
                pixels = (digits.images[index] * 255 / 16).astype(np.uint8)
                Image.fromarray(pixels).save(file, "PNG")
    return zipped.getvalue()
