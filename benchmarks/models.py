"""Other people's model files, predicted from tables of operators and then measured.

    python benchmarks/models.py FOLDER...

A FOLDER's shapes.json may give `--shape` for a file, as {"ocr.onnx": ["1x3x48x320"]}. No file is
used in fitting: they are measured into another store, and each is predicted from a copy of the
tables that has no other file's cutouts. Run it on an idle machine.
"""

import json
import shutil
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
from harness import RESULTS, lutnas, print_table, step

from lutnas.lut_data.journal import read_header
from lutnas.predictors.operators.predictor import fit_of
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import fed_files, runtime_of_file

RUNTIMES = {".onnx": "onnxruntime", ".tflite": "litert"}
PRECISIONS = ("fp32", "int8")
STORE = "models-tables"
PREDICTORS = ("predict", "the fit alone", "a line through MACs")


def profiled(runtime, precision):
    words = ["profile", "--device", "cpu", "--operators", "--runtime", runtime]
    run = partial(lutnas, STORE, *words, "--precision", precision)
    return step(f"models-{runtime}-{precision}", run)


def predicted(words):
    """Predict twice. The second finds in the table whatever the first had to time."""
    store = f"{STORE}-copy"
    shutil.rmtree(RESULTS / store, ignore_errors=True)
    shutil.copytree(RESULTS / STORE, RESULTS / store)
    first, again = (lutnas(store, "predict", *words) for _ in range(2))
    return first["output"][0] | {"first s": first["seconds"], "again s": again["seconds"]}


def compared(file):
    listed = file.with_name("shapes.json")
    shapes = json.loads(listed.read_text()).get(file.name, []) if listed.exists() else []
    words = ["--device", "cpu", file, *(word for each in shapes for word in ("--shape", each))]
    found = step(f"models-{file.name}-predicted", partial(predicted, words))
    timed = step(f"models-{file.name}-measured", partial(lutnas, "no-tables", "measure", *words))
    [timing] = timed["output"]

    precision = "int8" if found["precision"] == "int8" else "fp32"
    table = Path(profiled(RUNTIMES[file.suffix], precision)["output"]["path"])
    fit = fit_of(table)
    [fed] = fed_files([(str(file), runtime_of_file(file))], Shapes.of(shapes, None, None, None))
    layers = fed.runtime.module("tracer").trace(
        fed.content(), fed.feeds, read_header(table).is_blocked
    )
    operators = [each.operator for each in layers]
    times_ms = [
        found["latency_ms"],
        sum(fit.costs.each_ms(operators)),
        fit.macs_line(np.array(sum(op.macs for op in operators))),
    ]
    errors = [float(100 * (ms / timing["latency_ms"] - 1)) for ms in times_ms]
    is_inside = found["low_ms"] <= timing["held_ms"] <= (found["high_ms"] or 0)
    return {
        "file": file.name,
        "ms": timing["latency_ms"],
        **dict(zip(PREDICTORS, errors, strict=True)),
        "in the interval": is_inside,
        "guessed": " ".join(found["uncovered"]),
        "first s": found["first s"],
        "again s": found["again s"],
    }


def table_row(runtime, precision):
    made = profiled(runtime, precision)
    keys = ("mape", "macs_baseline_mape", "retest_mape", "disturbed")
    figures = {key: made["output"][key] for key in keys}
    return {"table": f"{runtime} {precision}", "s": made["seconds"], **figures}


def summary_row(rows, predictor):
    errors = np.abs([row[predictor] for row in rows])
    return {
        "by": predictor,
        "median %": float(np.median(errors)),
        "within 10%": int((errors <= 10).sum()),
        "worst %": float(errors.max()),
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    folders = parser.parse_args().folders
    print_table([table_row(each, p) for each in RUNTIMES.values() for p in PRECISIONS])
    for folder in folders:
        rows = [compared(file) for file in sorted(folder.iterdir()) if file.suffix in RUNTIMES]
        print_table(rows)
        print_table([summary_row(rows, predictor) for predictor in PREDICTORS])
        print(f"{sum(row['in the interval'] for row in rows)} of {len(rows)} are in the interval.")
