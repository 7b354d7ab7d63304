"""What the benchmarks share: running the installed command, and resuming where they stopped."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

RESULTS = Path(os.environ.get("LUTNAS_RESULTS") or Path(__file__).parent / "results")
_PROBE = "mbv3-large/r224/w1/k3e4-k5e4/k5e4-k3e3-k3e4/k3e3-k3e3/k5e6-k5e6/k3e4-k3e4"


def step(name: str, work: Callable[[], Any]) -> Any:
    """Do `work` once. Delete the results folder, or one file of it, to do it again."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps(work(), indent=1))
        draft.replace(path)
    return json.loads(path.read_text())


def wait_since(name: str, minutes: float = 30) -> None:
    """Until that step was done so long ago."""
    if (left := (RESULTS / f"{name}.json").stat().st_mtime + 60 * minutes - time.time()) > 0:
        print(
            f"Waiting {left / 60:.0f} min. Stop, and run this again then, if you like.", flush=True
        )
        time.sleep(left)


def lutnas(store: str, *arguments: object) -> dict[str, Any]:
    """The command's JSON, its wall time, and the peak memory of all its processes together."""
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


def wait_for_quiet(patience_s: float = 15) -> None:
    """On a shared host, wait a little for a probe to run within 10% of the best it has done."""
    record, deadline = RESULTS / "fastest-probe", time.monotonic() + patience_s
    RESULTS.mkdir(parents=True, exist_ok=True)
    while True:
        [probe] = lutnas("no-tables", "measure", "--device", "cpu", _PROBE)["output"]
        best = min(float(record.read_text()) if record.exists() else 1e9, probe["latency_ms"])
        record.write_text(str(best))
        if probe["p50_ms"] < 1.1 * best or time.monotonic() > deadline:
            return


def print_table(rows: list[dict[str, Any]]) -> None:
    def cell(value: object) -> str:
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    print("|", " | ".join(rows[0]), "|")
    print("|" + "---|" * len(rows[0]))
    for row in rows:
        print("|", " | ".join(map(cell, row.values())), "|")
