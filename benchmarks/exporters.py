"""Our directly written files against the same networks from the makers' own exporters."""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from random import Random

import torch
from harness import RESULTS, lutnas, print_table, step

from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Model
from lutnas.runtimes.pytorch.module import to_module
from lutnas.spaces import Architecture, load_space

FOLDER = RESULTS / "exporters"
# Each runs under the interpreter that has the exporter, with the network in `module`.
_START = """
import sys, torch
namespace = {"torch": torch}
exec(open(sys.argv[1]).read(), namespace)
module, target, images = namespace["Network"]().eval(), sys.argv[2], torch.rand(1, 3, 224, 224)
"""
_EXPORTS = {
    "onnxruntime": "torch.onnx.export(module, (images,), target, external_data=False)",
    "litert": "import litert_torch as lt\n"
    "wrapped = lt.to_channel_last_io(module, args=[0]).eval()\n"
    "lt.convert(wrapped, (images.permute(0, 2, 3, 1),)).export(target)",
    "pytorch-mobile": "from torch.utils.mobile_optimizer import optimize_for_mobile\n"
    "optimize_for_mobile(torch.jit.trace(module, images))._save_for_lite_interpreter(target)",
}


def as_source(module: torch.fx.GraphModule) -> str:
    """Plain code that any version of torch can run. Timing does not depend on the weights."""
    layers = [
        f"        self.{name} = torch.nn.{layer!r}" for name, layer in module.named_children()
    ]
    forward = [f"    {line}" for line in module.code.strip().splitlines()]
    head = [
        "class Network(torch.nn.Module):",
        "    def __init__(self):",
        "        super().__init__()",
    ]
    return "\n".join([*head, *layers, *forward])


def export(runtime: str, python: str, model: Model, number: int) -> list[str]:
    suffix = get_runtime(runtime).suffix
    source, ours, theirs = (
        FOLDER / f"{number}{end}" for end in (".py", suffix, f"-theirs{suffix}")
    )
    FOLDER.mkdir(parents=True, exist_ok=True)
    source.write_text(as_source(to_module(model)))
    ours.write_bytes(get_runtime(runtime).write(model))
    command = [python, "-c", _START + _EXPORTS[runtime], source, theirs]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return [str(ours), str(theirs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litert-python", required=True, help="one that has litert-torch")
    parser.add_argument("--runner", required=True, help="a Python whose torch has XNNPACK")
    arguments = parser.parse_args()
    pythons = [sys.executable, arguments.litert_python, arguments.runner]
    archs = [Architecture.sample(load_space("mbv3-large"), 224, Random(seed)) for seed in (1, 2)]
    rows = []
    for runtime, python in zip(_EXPORTS, pythons, strict=True):
        files = []
        for number, arch in enumerate(archs):
            work = partial(export, runtime, python, Model.untrained(arch.graph(1000)), number)
            files += step(f"exporters-{runtime}-{number}", work)
        runner = ["--runner", Path(python)] if runtime == "pytorch-mobile" else []
        measure = partial(lutnas, "no-tables", "measure", "--device", "cpu", *files, *runner)
        ms = [each["latency_ms"] for each in step(f"exporters-{runtime}", measure)["output"]]
        pairs = zip(ms[::2], ms[1::2], strict=True)
        rows += [
            {"runtime": runtime, "ours ms": a, "theirs ms": b, "ratio": a / b} for a, b in pairs
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
