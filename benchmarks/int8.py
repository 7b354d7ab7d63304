"""What int8 loses and saves. No command that writes a file sees the test images.

Target: a loss of 1.5 points at most.
"""

from functools import partial

from harness import DATA, RESULTS, in_parallel, lutnas, print_table, step

from lutnas.nas.pretrained.stock import STOCK

FLOWERS = DATA / "flowers"
DONORS = ("mobilenetv3_small", "mobilenetv3_large")
RUNTIMES = {"LiteRT": "litert", "ONNX Runtime": "onnxruntime"}


def run(*words):
    return lutnas("no-tables", *words)["output"]


def converted(best, runtime, precision):
    out = best.with_name(f"{best.name}-{runtime}-{precision}")
    result = run("convert", best, "--runtime", runtime, "--precision", precision, "--out", out)
    [tested] = run("evaluate", out, "--data", FLOWERS / "test.zip")
    return {
        "file": str(out / result["model"]),
        "accuracy": tested["accuracy"],
        "float_blocks": len(result["float_blocks"]),
    }


def exported(donor):
    """Return each runtime's file in fp32 and in int8."""
    trained, best = RESULTS / f"int8-{donor}-run", RESULTS / f"int8-{donor}"
    options = ["--init", STOCK[donor].source, "--resolution", 128, "--steps", 300]
    run("train", "--data", FLOWERS / "labelled.zip", *options, "--out", trained)
    run("search", "--macs", "10G", "--supernet", trained, "--no-finetune", "--out", best)
    return {
        label: [converted(best, runtime, precision) for precision in ("fp32", "int8")]
        for label, runtime in RUNTIMES.items()
    }


def row_of(donor, label, exact, rounded):
    measure = partial(run, "measure", "--device", "cpu", exact["file"], rounded["file"])
    before, after = step(f"int8-{donor}-{RUNTIMES[label]}-times", measure)
    return {
        "Donor": f"`{donor}`",
        "Runtime": label,
        "fp32": exact["accuracy"],
        "int8": rounded["accuracy"],
        "Blocks left in float": rounded["float_blocks"],
        "Time, over fp32's": f"{after['latency_ms'] / before['latency_ms']:.2f}",
    }


if __name__ == "__main__":
    by_donor = in_parallel({f"int8-{each}": partial(exported, each) for each in DONORS})
    rows = []
    for donor, files in zip(DONORS, by_donor, strict=True):
        rows += [row_of(donor, label, *pair) for label, pair in files.items()]
    print_table(rows)
