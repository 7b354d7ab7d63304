"""What the benchmarks share: their data, running the command, resuming, and printing tables."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import mean, stdev
from unittest.mock import patch

import psutil

HERE = Path(__file__).absolute().parent
DATA = Path(os.environ.get("BENCH_DATA") or HERE / "data").absolute()
RESULTS = Path(os.environ.get("BENCH_RESULTS") or HERE / "results").absolute()
LATER_MINUTES = 30
WORKERS = 2


def step(name, work):
    """Do `work` once, and keep its result. Delete the results folder to do everything again."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps(work(), indent=1))
        draft.replace(path)
    return json.loads(path.read_text())


def in_parallel(works):
    """Do steps that time nothing, each on one core. `works` has them by name."""
    context = multiprocessing.get_context("spawn")
    with (
        patch.dict(os.environ, OMP_NUM_THREADS="1"),
        ProcessPoolExecutor(WORKERS, context) as pool,
    ):
        return list(pool.map(step, works.keys(), works.values()))


def wait_since(name):
    """Wait until that step was done half an hour ago, since a host's pace changes."""
    age_s = time.time() - (RESULTS / f"{name}.json").stat().st_mtime
    time.sleep(max(60 * LATER_MINUTES - age_s, 0))


def lutnas(store, *arguments):
    """Return the command's JSON, its wall time, and the peak memory of all its processes."""
    command = [sys.executable, "-m", "lutnas", *map(str, arguments), "--json"]
    environment = os.environ | {"LUTNAS_DATA": str(RESULTS / store)}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, env=environment, stdout=output, stderr=errors)
        while True:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                status = process.wait(timeout=0.5)
                break
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{command} failed:\n{errors.read().decode()}")
        return {"output": json.load(output), "seconds": seconds, "gigabytes": peak / 1e9}


def mean_and_spread(values):
    return f"{mean(values):.1f} ± {stdev(values):.1f}"


def print_table(rows):
    def cell(value):
        return f"{value:.1f}" if isinstance(value, float) else str(value)

    print("|", " | ".join(rows[0]), "|")
    print("|" + "---|" * len(rows[0]))
    for row in rows:
        print("|", " | ".join(cell(row.get(column, "")) for column in rows[0]), "|")
    print()
