"""How soon `classify` starts, how fast it labels, and whether others agree on the same pixels.

python benchmarks/classify.py WINNER PHOTOS.zip
"""

import json
import sys
from itertools import islice
from pathlib import Path

import mediapipe as mp
import numpy as np
import onnxruntime
from harness import RESULTS, lutnas, print_table
from PIL import Image, ImageOps

from lutnas.images.trees import open_tree

WINNER, PHOTOS = map(Path, sys.argv[1:])
RESULT, FOLDER = json.loads((WINNER / "result.json").read_text()), RESULTS / "classify"
SIDE, MEAN, STD = (RESULT["input"][key] for key in ("resolution", "mean", "std"))


def square(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    return np.array(ImageOps.fit(image, (SIDE, SIDE), Image.Resampling.BILINEAR))


def by_the_readme(model, paths):
    session = onnxruntime.InferenceSession(model)
    for path in paths:
        batch = ((square(path) / 255 - MEAN) / STD).transpose(2, 0, 1)[None].astype("float32")
        yield RESULT["classes"][session.run(None, {"input": batch})[0].argmax()]


def by_mediapipe(model, paths):
    with mp.tasks.vision.ImageClassifier.create_from_model_path(str(model)) as classifier:
        for path in paths:
            found = classifier.classify(mp.Image(mp.ImageFormat.SRGB, square(path)))
            yield found.classifications[0].categories[0].category_name


(photos := FOLDER / "photos").mkdir(parents=True, exist_ok=True)
readers = (read for name, read in open_tree(PHOTOS).items() if name.endswith(".jpg"))
for number, read in enumerate(islice(readers, 1000)):
    (photos / f"{number}.jpg").write_bytes(read())
rows = []
for runtime, precision in [("onnxruntime", "fp32"), ("litert", "fp32"), ("litert", "int8")]:
    out, options = (
        FOLDER / f"{runtime}-{precision}",
        ["--runtime", runtime, "--precision", precision],
    )
    model = out / lutnas("classify", "convert", WINNER, *options, "--out", out)["output"]["model"]
    one, every = (lutnas("classify", "classify", out, each) for each in (photos / "0.jpg", photos))
    other = by_the_readme if runtime == "onnxruntime" else by_mediapipe
    theirs = other(model, [each["file"] for each in every["output"]])
    alike = sum(each["label"] == label for each, label in zip(every["output"], theirs, strict=True))
    row = {"file": out.name, "one photo, s": one["seconds"], "all, s": every["seconds"]}
    rows.append(row | {"agree": f"{alike} of {len(every['output'])}"})
print_table(rows)
