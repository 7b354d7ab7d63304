"""A second photo set, far from ImageNet: electroluminescence images of solar cells.

    pip download --no-deps elpv-dataset
    python benchmarks/cells.py elpv_dataset-*.whl FOLDER

ELPV was collected and labelled by Buerhop-Lutz, Deitsch and others at ZAE Bayern (CC BY-NC-SA 4.0).
A class is the cell's type, and whether they gave it a defect probability over a half.
"""

import io
import sys
import zipfile
from pathlib import Path
from random import Random

from PIL import Image

SPLITS = {"labelled": 250, "validation": 300, "test": 400, "unlabelled": None}

source, folder = zipfile.ZipFile(sys.argv[1]), Path(sys.argv[2])
rows = [line.split() for line in source.read("elpv_dataset/data/labels.csv").decode().splitlines()]
Random(0).shuffle(rows)
folder.mkdir(parents=True, exist_ok=True)
for split, count in SPLITS.items():
    own, rows = rows[:count], rows[count:]
    with zipfile.ZipFile(folder / f"{split}.zip", "w") as archive:
        for file, defect, kind in own:
            image = Image.open(io.BytesIO(source.read(f"elpv_dataset/data/{file}")))
            label = f"{kind}-{'defective' if float(defect) > 0.5 else 'sound'}"
            with archive.open(f"{label}/{Path(file).name}", "w") as target:
                image.resize((192, 192), Image.Resampling.LANCZOS).save(target, "PNG")
