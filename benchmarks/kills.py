"""Kill `profile`, `import` and `train` at random moments, and check what each leaves.

It stops at the first file that is corrupt or has lost finished work.
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import psutil
from harness import RESULTS, print_table, step
from PIL import Image
from safetensors.numpy import load_file

import lutnas
from lutnas.lut_data.table import BlockTable
from lutnas.nas.training import checkpoints

FOLDER = RESULTS / "kills"
WORK = FOLDER / "work"
SPACE = Path(__file__).parents[1] / "tests/data/tiny.toml"
# A checkpoint after every step, so that many kills fall inside a write.
EAGER = (
    "import sys; from lutnas.cli import main; from lutnas.nas.runs import trainer; "
    "trainer.CHECKPOINT_SECONDS = 0; sys.exit(main())"
)


def run(words: list[object], kill_after_s: float | None = None) -> bool:
    """Whether it was killed."""
    start = ["-c", EAGER] if words[0] == "train" else ["-m", "lutnas"]
    WORK.mkdir(parents=True, exist_ok=True)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = psutil.Popen([sys.executable, *start, *map(str, words)], cwd=WORK, **quiet)
    try:
        errors = process.communicate(timeout=kill_after_s)[1]
    except subprocess.TimeoutExpired:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.communicate()
        return True
    assert process.returncode == 0, errors.decode()
    return False


def tables() -> list[BlockTable]:
    return [BlockTable.read(path) for path in WORK.glob("lut_data/*.jsonl")]


class Profile:
    """Whatever a table held, it still holds, and in the end it predicts."""

    def words(self) -> list[object]:
        return ["profile", "--device", "cpu", "--space", SPACE, "--resolution", 48]

    def check(self, before: list | None) -> list:
        records = [record for table in tables() for record in table.records]
        assert records[: len(before or [])] == (before or [])
        return records

    def outcome(self) -> object:
        [table] = tables()
        assert lutnas.export(table.path)
        return table.done


class Import:
    """Two files replace each other in turn, and the table is always wholly one of them."""

    def __init__(self) -> None:
        self.turn, self.files = 0, {}
        for runtime in ("litert", "torch"):
            rows = lutnas.export("epyc-zen4", runtime=runtime, precision="fp32")
            lines = [f"{row['block']},{row['latency_ms']}" for row in rows]
            (file := FOLDER / f"{runtime}.csv").write_text("\n".join(["block,latency_ms", *lines]))
            self.files[file] = [row["latency_ms"] for row in rows]

    def words(self) -> list[object]:
        self.turn += 1
        return ["import", list(self.files)[self.turn % 2], "--device", "x", "--force"]

    def check(self, before: list | None) -> list:
        latencies = [given.ms for table in tables() for given in table.given]
        assert latencies in self.files.values() or not (latencies or before)
        return latencies

    def outcome(self) -> object:
        assert not run(self.words())  # so that the next kill finds a table to spoil
        return len(tables())


class Train:
    """The checkpoint never goes back, and the last weights are those of an unbroken run."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        for number in range(60):
            (folder := FOLDER / "images" / str(number % 3)).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(0, 100, (16, 16, 3), np.uint8) + np.uint8(70 * (number % 3))
            Image.fromarray(pixels).save(folder / f"{number}.png")

    def words(self) -> list[object]:
        sizes = ["--space", SPACE, "--resolution", 16, "--steps", 50, "--warmup-steps", 20]
        return ["train", "--data", FOLDER / "images", "--teacher", "none", "--out", "run", *sizes]

    def check(self, before: int | None) -> int:
        path = WORK / "run/checkpoint.safetensors"
        done = 0
        if path.exists():
            with checkpoints.opened(path) as (_, facts):
                done = facts["step"]
        assert done >= (before or 0)
        return done

    def outcome(self) -> object:
        return {k: v.tobytes() for k, v in load_file(WORK / "run/checkpoint.safetensors").items()}


def trial(kind: type, kills: int) -> dict[str, object]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    job, rng = kind(), Random(0)
    shutil.rmtree(WORK, ignore_errors=True)
    began = time.perf_counter()
    run(job.words())
    seconds, unbroken = time.perf_counter() - began, job.outcome()
    killed = advanced = finished = 0
    while killed < kills:
        if kind is not Import:
            shutil.rmtree(WORK)
        state = job.check(None)
        while run(job.words(), rng.uniform(0, seconds) if killed < kills else None):
            before, state = state, job.check(state)
            killed, advanced = killed + 1, advanced + (state != before)
        job.check(state)
        assert job.outcome() == unbroken
        finished += 1
    return {"kills": killed, "after new work was saved": advanced, "runs finished": finished}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="of each command")
    kills = parser.parse_args().kills
    names = {kind.__name__.lower(): kind for kind in (Profile, Import, Train)}
    print_table(
        [{"command": n} | step(f"kills-{n}", partial(trial, k, kills)) for n, k in names.items()]
    )


if __name__ == "__main__":
    main()
