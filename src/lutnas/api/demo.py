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
from lutnas.budgets.budgets import Budgets
from lutnas.options import Options
from lutnas.pipeline.build.request import BuildRequest
from lutnas.pipeline.build.start import start_build
from lutnas.pipeline.search.request import device_goals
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
    """Build a model of handwritten digits for this computer, and export the table."""
    training = {"space": space, "resolution": resolution, "steps": steps}
    SupernetRequest.of(Request.of(training), 8)  # refuses bad options before anything is written
    training |= {"warmup_steps": steps // 2, "preset": "laptop", "init": "none", "flip": False}
    digits = folder / "digits.zip"
    csv = folder / "cpu.csv"
    check_outputs(digits, csv)
    write_outputs({digits: _zipped_digits()}, on_progress)
    options = Options(space=space, resolution=resolution, classes=10, store=folder / "lut_data")
    table = profile("cpu", on_progress=on_progress, **options)
    budget_ms = float(f"{(table.fastest_ms + 2 * table.slowest_ms) / 3:.2g}")
    request = BuildRequest(
        photos=digits,
        test=digits,
        labels=LABELS,
        goals=device_goals("cpu", budget_ms, Budgets(), options, on_progress),
        training=training,
        out=folder / "best",
    )
    built = start_build(request, on_progress)
    export("cpu", csv=csv, on_progress=on_progress, **options)
    assert built.report
    return Demo(built.training, table, built, request.out, csv, built.report)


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
