"""Time and memory at the usual size of a table, a fleet and a data set, and at ten times that.

The tables are the tests' stand-ins, since only their size matters here.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

from harness import RESULTS, lutnas, print_table, step
from PIL import Image

from lutnas.images.layouts import read_catalogue
from lutnas.spaces import Architecture, definition, load_space

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from standins import write_table

FOLDER = RESULTS / "scaling"


def write_images(folder: Path, source: Path, count: int) -> Path:
    for number, item in enumerate(read_catalogue(source, "train").items[:count]):
        (folder / item.label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(item.source).save(folder / item.label / f"{number}.png")
    return folder


def table(folder: Path, scale: int, images: Path) -> dict[str, list]:
    """mbv3-large, with ten times as many expansions."""
    text = (Path(definition.__file__).parent / "builtin/mbv3-large.toml").read_text()
    expansions = [3, 4, 6] if scale == 1 else [(20 + 4 * n) / 10 for n in range(3 * scale)]
    (space := folder / "wide.toml").write_text(text.replace("[3, 4, 6]", str(expansions)))
    write_table(folder, "one", space, 64)
    device = ["--device", "one"]
    return {
        "predict": ["predict", *device, Architecture.largest(load_space(space), 64)],
        "search": ["search", *device, "--space", space, "--latency", 600, "--out", folder / "best"],
        "export samples": ["export", "samples", "--csv", folder / "samples.csv"],
        "report": ["report", "--out", folder / "report.html"],
    }


def fleet(folder: Path, scale: int, images: Path) -> dict[str, list]:
    names, data = [f"d{n}" for n in range(4 * scale)], write_images(folder / "data", images, 64)
    lines = ["space = 'fbnetv2-cifar'", "steps = 5", "finetune_steps = 5"]
    for name in names:
        write_table(folder, name, "mbv3-small", 64)
        lines += ["[[sites]]", f"name = '{name}'", "device = 'd0'", "latency = 300"]
        lines += [f"data = '{data}'"]
    write_table(folder, "d0", "fbnetv2-cifar", 32)
    (file := folder / "fleet.toml").write_text("\n".join(lines))
    budgets = [word for n, d in enumerate(names) for word in ("--device", d, "--latency", 90 + n)]
    small = ["--space", "mbv3-small"]
    return {
        "search": ["search", *budgets, *small, "--out", folder / "best"],
        "report": ["report", *small, "--out", folder / "report.html"],
        "customize": ["customize", file, "--out", folder / "sites"],
    }


def images(folder: Path, scale: int, source: Path) -> dict[str, list]:
    data = write_images(folder / "data", source, 6000 * scale)
    steps = ["--steps", 1, "--warmup-steps", 1]
    return {
        "train, two steps": ["train", "--data", data, "--out", folder / "run", *steps],
        "evaluate": ["evaluate", folder / "run", "--data", data, "smallest"],
    }


def measure(make, scale: int, source: Path) -> dict[str, dict]:
    (folder := FOLDER / f"{make.__name__}-{scale}").mkdir(parents=True, exist_ok=True)
    runs = {
        name: lutnas(str(folder), *words) for name, words in make(folder, scale, source).items()
    }
    return {name: run | {"output": None} for name, run in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Fashion-MNIST")
    source, rows = parser.parse_args().folder, []
    for make in (table, fleet, images):
        usual, large = (
            step(f"scaling-{make.__name__}-{scale}", partial(measure, make, scale, source))
            for scale in (1, 10)
        )
        rows += [
            {"ten times the": make.__name__, "command": name}
            | {k: f"{usual[name][k]:.3g} to {large[name][k]:.3g}" for k in ("seconds", "gigabytes")}
            for name in usual
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
