"""Other people's model files, predicted from tables of operators and then measured.

No file is used in fitting: they are measured into another store, and each is predicted from a copy
of the tables that has no other file's cutouts.

Targets: a table in 120 s; a median error of 5%, 80% within 10%, none past 25%; and 85% in the
interval.
"""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from harness import DATA, RESULTS, lutnas, print_table, step

from lutnas.lut_data.journal import read_header
from lutnas.predictors.operators.predictor import fit_of
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import fed_files, runtime_of_file

RUNTIMES = {".onnx": "onnxruntime", ".tflite": "litert"}
PRECISIONS = ("fp32", "int8")
STORE = "models-tables"
PREDICTORS = ("`predict`", "The table's fit alone, with nothing cut out", "A line through MACs")
SHAPES = {"yunet_dynamic.onnx": ["1x3x320x320"]}  # for files with open sides


def profiled(runtime, precision):
    words = ["profile", "--device", "cpu", "--operators", "--runtime", runtime]
    run = partial(lutnas, STORE, *words, "--precision", precision)
    return step(f"models-{runtime}-{precision}", run)


def predicted(words):
    store = f"{STORE}-copy"
    shutil.rmtree(RESULTS / store, ignore_errors=True)
    shutil.copytree(RESULTS / STORE, RESULTS / store)
    return lutnas(store, "predict", *words)["output"][0]


def compared(file):
    shapes = SHAPES.get(file.name, [])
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
    return dict(zip(PREDICTORS, errors, strict=True)) | {"is inside": is_inside}


def table_row(runtime, precision):
    made = profiled(runtime, precision)
    return {
        "Table": f"`{runtime}`, {precision}",
        "Seconds": round(made["seconds"]),
        "Held-out error": made["output"]["mape"],
        "By MACs": made["output"]["macs_baseline_mape"],
        "Retest": made["output"]["retest_mape"],
    }


def summary_row(rows, predictor):
    errors = np.abs([row[predictor] for row in rows])
    summary = {
        "Predicted by": predictor,
        "Median error": float(np.median(errors)),
        "Within 10%": f"{(errors <= 10).sum()} of {len(rows)}",
        "The worst": f"{errors.max():.0f}",
    }
    if predictor == PREDICTORS[0]:
        summary["In the interval"] = f"{sum(row['is inside'] for row in rows)} of {len(rows)}"
    return summary


if __name__ == "__main__":
    tables = [table_row(each, p) for each in RUNTIMES.values() for p in PRECISIONS]
    files = sorted(each for each in (DATA / "models").iterdir() if each.suffix in RUNTIMES)
    rows = [compared(file) for file in files]
    print_table([summary_row(rows, predictor) for predictor in PREDICTORS])
    print_table(tables)
