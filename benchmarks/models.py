"""Other people's model files, predicted from tables of operators and then measured.

    python benchmarks/models.py FOLDER [--resolution 320]

No file is used in fitting: they are measured into another store. Run it on an idle machine.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from harness import lutnas, print_table, step, wait_for_quiet

from lutnas.lut_data.measured_models import MeasuredModel
from lutnas.lut_data.table import OperatorTable
from lutnas.predictors.operators.predictor import OperatorPredictor, fitted
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import fed_files, runtime_of_file

RUNTIMES = {".onnx": "onnxruntime", ".tflite": "litert"}
STORE = "models-tables"


def quietly(*words):
    wait_for_quiet()
    return lutnas(*words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--resolution", type=int, default=320, help="for open sides")
    arguments = parser.parse_args()
    name, common = f"models-{arguments.folder.name}", ["--device", "cpu"]
    rows, tables = [], []
    for suffix, runtime in RUNTIMES.items():
        files, fits = sorted(arguments.folder.glob(f"*{suffix}")), {}
        for precision in ("fp32", "int8"):
            words = [
                "profile",
                *common,
                "--operators",
                "--runtime",
                runtime,
                "--precision",
                precision,
            ]
            made = step(f"models-{runtime}-{precision}", partial(quietly, STORE, *words))
            table = OperatorTable.read(Path(made["output"]["path"]))
            fits[precision] = fitted(table, is_boosted=False), fitted(table)
            keys = ("mape", "macs_baseline_mape", "retest_mape", "disturbed")
            tables.append(
                {"table": f"{runtime} {precision}", "s": made["seconds"]}
                | {key: made["output"][key] for key in keys}
                | {"boosted families": len(fits[precision][1].costs.trees)}
            )
        shapes = Shapes((), arguments.resolution)
        every = fed_files([(str(file), runtime_of_file(file)) for file in files], shapes)
        resized = [fed for fed in every if fed.has_side(arguments.resolution)]
        sized = [*common, "--resolution", arguments.resolution] if resized else common
        takes = [
            step(
                f"{name}-{runtime}-take-{n}",
                partial(quietly, "no-tables", "measure", *sized, *files),
            )
            for n in range(3)
        ]
        for number, (file, fed) in enumerate(zip(files, every, strict=True)):
            words = ["predict", *(sized if fed in resized else common), file]
            ran = step(f"{name}-{file.name}", partial(lutnas, STORE, *words))
            [found], times = ran["output"], sorted(t["output"][number]["latency_ms"] for t in takes)
            linear, boosted = fits["int8" if found["precision"] == "int8" else "fp32"]
            tracer = fed.runtime.module("tracer")
            operators = tracer.trace(fed.content(), fed.feeds, table.header.is_blocked)
            macs = np.array(sum(op.macs for op in operators))
            known = MeasuredModel(
                "", "", "", "", table.header.conditions, "", times[1], operators, []
            )
            rows.append(
                found
                | {"measured": times[1], "s": ran["seconds"], "fit": boosted, "known": known}
                | {
                    "retest": (times[2] - times[0]) / 2 + times[1],
                    "MACs line": boosted.macs_line(macs),
                }
                | {"linear alone": sum(linear.costs.each_ms(operators))}
            )
    for row in rows:
        others = [
            r["known"]
            for r in rows
            if r is not row and r["known"].conditions == row["known"].conditions
        ]
        estimate = OperatorPredictor(row["fit"], others).estimate(row["known"].operators)
        row["calibrated on the others"] = sum(estimate.each_ms)
    report(tables, rows)


def report(tables: list[dict], rows: list[dict]) -> None:
    def error(row: dict, key: str) -> float:
        return float(100 * (row[key] / row["measured"] - 1))

    print_table(tables)
    print_table(
        [
            {
                "file": Path(row["file"]).name,
                "ms": row["measured"],
                "error %": error(row, "latency_ms"),
            }
            | {
                "retest %": error(row, "retest"),
                "s": row["s"],
                "uncovered": " ".join(row["uncovered"]),
            }
            for row in rows
        ]
    )
    covered = [row for row in rows if row["high_ms"]]
    summary = []
    for key in ("latency_ms", "linear alone", "calibrated on the others", "MACs line", "retest"):
        errors = np.abs([error(row, key) for row in covered])
        summary.append(
            {"by": key, "median %": np.median(errors), "within 10%": int((errors <= 10).sum())}
        )
    print_table(summary)
    held = sum(row["low_ms"] <= row["measured"] <= row["high_ms"] for row in covered)
    print(f"{len(covered)} of {len(rows)} have an interval, and {held} of those hold.")


if __name__ == "__main__":
    main()
