"""Anyone's image classifier as an ONNX file: what its metadata says, and running it here."""

import ast
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lutnas.runtimes.description import Feed, Notes
from lutnas.runtimes.model import Array
from lutnas.runtimes.onnx.schema import ModelProto


def read_notes(path: Path) -> Notes:
    """Read `labels`, `mean` and `std` as JSON lists, or the `names` that Ultralytics writes."""
    found = {
        each.key: each.value for each in ModelProto.FromString(path.read_bytes()).metadata_props
    }
    fields = {key: json.loads(found[key]) for key in ("labels", "mean", "std") if key in found}
    if "names" in found and "labels" not in found:
        names = dict(ast.literal_eval(found["names"]))
        fields["labels"] = [names[number] for number in range(len(names))]
    return Notes.checked(fields)


def runner(path: Path, feed: Feed) -> Callable[[Array], Any]:
    """Return a function from one input to the first output."""
    from lutnas.runtimes.onnx.session import ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    return lambda values: session.run(None, {feed.name: np.asarray(values, feed.dtype)})[0]
