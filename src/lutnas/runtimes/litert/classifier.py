"""Anyone's image classifier as a .tflite file: what its metadata says, and running it here."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lutnas.runtimes.description import Feed, Notes
from lutnas.runtimes.flat_table import FlatTable
from lutnas.runtimes.litert.flatbuffer import AXIS_LABELS, METADATA, NORMALISATION
from lutnas.runtimes.model import Array
from lutnas.runtimes.registry import RUNTIMES

# Slots of the model, of its metadata's subgraph, and of a tensor there.
_BUFFERS, _METADATA = 4, 6
_SUBGRAPHS, _INPUTS, _OUTPUTS = 3, 2, 3
_STEPS, _FILES = 4, 6


def read_notes(path: Path) -> Notes:
    """Read the metadata that MediaPipe uses. Its mean and deviation are for pixels up to 255."""
    model = FlatTable(path.read_bytes())
    entries = [each for each in model.children(_METADATA) if each.text(0) == METADATA]
    if not entries:
        return Notes()
    buffer = model.children(_BUFFERS)[entries[0].number(1, "I")]
    graph = FlatTable(buffer.contents(0)).children(_SUBGRAPHS)[0]
    fields: dict[str, Any] = {}
    for step in graph.children(_INPUTS)[0].children(_STEPS):
        figures = step.child(1)
        if step.number(0, "B") == NORMALISATION and figures:
            for slot, name in enumerate(("mean", "std")):
                fields[name] = np.resize(np.divide(figures.floats(slot), 255), 3).tolist()
    files = graph.children(_OUTPUTS)[0].children(_FILES)
    for name in [each.text(0) for each in files if each.number(2, "b") == AXIS_LABELS][:1]:
        with zipfile.ZipFile(path) as archive:
            fields["labels"] = archive.read(name).decode().splitlines()
    return Notes.checked(fields)


def runner(path: Path, feed: Feed) -> Callable[[Array], Any]:
    """Return a function from one input to the first output, both as real numbers."""
    session = RUNTIMES["litert"].module("session")
    interpreter = session.Interpreter(model_path=str(path), num_threads=os.cpu_count())
    [source] = interpreter.get_input_details()
    interpreter.resize_tensor_input(source["index"], feed.shape)
    interpreter.allocate_tensors()
    result = interpreter.get_output_details()[0]

    def run(values: Array) -> Any:
        scale, zero = source["quantization"]
        if scale and feed.dtype != "uint8":  # which is given the pixels as they are
            limits = np.iinfo(feed.dtype)
            values = np.rint(values / scale + zero).clip(limits.min, limits.max)
        interpreter.set_tensor(source["index"], np.ascontiguousarray(values, feed.dtype))
        interpreter.invoke()
        outputs = interpreter.get_tensor(result["index"]).astype(np.float32)
        scale, zero = result["quantization"]
        return scale * (outputs - zero) if scale else outputs

    return run
