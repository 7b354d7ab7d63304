"""`lutnas build --from`, on stock networks that were fine-tuned at 224 px as a user would.

The budget is the model's own latency over the target, with no margin.

Targets: the speed-ups below, in three minutes, and for a loss of one point at most.
"""

from functools import partial

from build import fine_tuned_stock
from harness import DATA, RESULTS, lutnas, print_table, step

STORE = "own-tables"
FLOWERS = DATA / "flowers"
SPEEDUPS = {"mobilenetv4_conv_small.e2400_r224_in1k": 2, "resnet18.a1_in1k": 5}


def built(model):
    file = fine_tuned_stock(FLOWERS.name, model, 224)
    [own] = lutnas(STORE, "measure", "--device", "cpu", file)["output"]
    words = [FLOWERS / "labelled.zip", "--from", file, "--unlabelled", FLOWERS / "unlabelled.zip"]
    words += ["--device", "cpu", "--latency", own["held_ms"] / SPEEDUPS[model], "--margin", 0]
    words += ["--test", FLOWERS / "test.zip", "--time", "3min"]
    return lutnas(STORE, "build", *words, "--out", RESULTS / f"own-{model}")


def measured(model):
    found = step(f"own-{model}", partial(built, model))
    original = found["output"]["original"]
    return {
        "Model": f"`{model.partition('.')[0]}`",
        "Its accuracy": original["accuracy"],
        "The winner's": found["output"]["accuracy"],
        "They agree on": f"{original['agreement']:.0f}%",
        "Times as fast, asked": SPEEDUPS[model],
        "Measured": f"{original['speedup']:.2f}",
        "Minutes": found["seconds"] / 60,
    }


if __name__ == "__main__":
    print_table([measured(model) for model in SPEEDUPS])
