"""The worker: `python serve.py SESSION_SCRIPT SETTINGS_JSON`.

It may run under another interpreter, so it imports nothing of ours. It reads one request a line,
and answers each, and its own start, with one line: `ok ...` or `error MESSAGE`. Its start is
`ok 3`, the protocol's version. Paths are percent-encoded.

    load ID KIND SHAPE PATH  ok BACKEND         KIND is block, network, file, probe or profiled;
         [INPUTS [VALUES]]                      SHAPE is N,C,H,W; INPUTS is as float32:1,3/=int64:8,
                                                where those marked = are in the file VALUES, raw
                                                and in order, and the others are made up
    time ID WARMUP CALLS     ok AT CORE NS ...  AT is its clock in ns; CORE is -1 if unknown
    pace ID WARMUP CALLS NS  the same           timed calls begin NS apart, from request to request
    startup ID               ok NS NS BYTES     the load, the first call, and the peak growth of
                                                the process since the load began, or -1
    run ID INPUT OUTPUT      ok                 both are raw files, of float32 or the input's type
    events ID OUTPUT         ok                 writes what the profiler saw of a profiled model
    drop ID                  ok

The agent on a phone or a board speaks the same protocol. It also takes `restart`, and then becomes
a new process, which saves sending its library again.
"""

from __future__ import annotations

import gc
import json
import os
import runpy
import sys
from contextlib import suppress
from time import perf_counter_ns, sleep
from typing import Any
from urllib.parse import unquote


class Server:
    def __init__(self, session_script: str, settings: dict[str, Any]) -> None:
        # On a system that cannot pin a process, a choice of cores has been refused earlier.
        if settings["cores"] != "any" and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, map(int, settings["cores"].split(",")))
        self._open = runpy.run_path(session_script)["Session"]
        self._profiled_script = os.path.join(os.path.dirname(session_script), "profiled.py")
        self._settings = settings
        self._sessions: dict[str, Any] = {}
        self._startups: dict[str, tuple[int, int]] = {}
        self._dtypes: dict[str, Any] = {}
        self._due = 0
        with suppress(OSError), open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # forget the peak that importing made
        self._idle_bytes = _peak_bytes()

    def load(
        self, model: str, kind: str, shape: str, path: str, inputs: str = "", values: str = ""
    ) -> str:
        feeds = _feeds(inputs, _path(values)) if inputs else None
        settings = {**self._settings, "kind": kind, "shape": _sides(shape), "feeds": feeds}
        opener = self._open
        if kind == "profiled" and os.path.exists(self._profiled_script):
            opener = runpy.run_path(self._profiled_script)["Session"]
        began = perf_counter_ns()
        session = opener(_path(path), settings)
        loaded = perf_counter_ns()
        session.call()  # the first call allocates, and shows whether the model runs at all
        self._startups[model] = loaded - began, perf_counter_ns() - loaded
        if hasattr(session, "settle"):
            session.settle()
        self._sessions[model] = session
        self._dtypes[model] = feeds[0].dtype if feeds else "float32"
        return str(session.backend)

    def time(self, model: str, warmup: str, calls: str) -> str:
        return self.pace(model, warmup, calls, "0")

    def pace(self, model: str, warmup: str, calls: str, period_ns: str) -> str:
        session = self._sessions[model]
        period = int(period_ns)
        call = session.call
        repeats = getattr(session, "repeats", 1)
        for _ in range(int(warmup)):
            call()
        times = [perf_counter_ns(), -1]
        for _ in range(int(calls)):
            if period:
                now = perf_counter_ns()
                self._due = max(self._due + period, now)
                sleep((self._due - now) / 1e9)
            start = perf_counter_ns()
            call()
            times.append((perf_counter_ns() - start) // repeats)
        return " ".join(map(str, times))

    def startup(self, model: str) -> str:
        on_gpu = getattr(self._sessions[model], "peak_gpu_bytes", None)
        on_host = _peak_bytes() - self._idle_bytes if self._idle_bytes else -1
        peak = on_host if self._settings["accelerator"] == "cpu" else (on_gpu or -1)
        return " ".join(map(str, [*self._startups[model], peak]))

    def run(self, model: str, source: str, target: str) -> str:
        import numpy as np

        dtype = self._dtypes[model]
        output = self._sessions[model].compute(np.fromfile(_path(source), dtype))
        np.asarray(output, dtype).tofile(_path(target))
        return ""

    def events(self, model: str, target: str) -> str:
        with open(_path(target), "wb") as file:
            file.write(self._sessions[model].events())
        return ""

    def drop(self, model: str) -> str:
        del self._sessions[model]
        return ""


def _feeds(inputs: str, values_file: str) -> list[Any]:
    """Return an array for each input. Made-up ones are from 0 to 1, so integers are 0."""
    import numpy as np

    if inputs == "-":
        return []
    feeds = []
    offset = 0
    for described in inputs.split("/"):
        dtype, _, sides = described.lstrip("=").partition(":")
        shape = _sides(sides)
        if described.startswith("="):
            values = np.fromfile(values_file, dtype, int(np.prod(shape)), offset=offset)
            offset += values.nbytes
        else:
            values = np.asarray(np.random.default_rng(0).random(shape, np.float32))
        feeds.append(values.reshape(shape).astype(dtype, copy=False))
    return feeds


def _sides(shape: str) -> list[int]:
    return [int(side) for side in shape.split(",") if side]


def _peak_bytes() -> int:
    """Return this process's peak resident memory, or 0 if the system does not report it."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would begin at the peak of the process that started us.
    with suppress(OSError), open("/proc/self/status") as file:
        return sum(1024 * int(line.split()[1]) for line in file if line.startswith("VmHWM:"))
    return 0


def _path(word: str) -> str:
    return unquote(word, errors="surrogateescape")


def main() -> None:
    # Keep the replies apart from whatever a runtime prints.
    replies = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8", errors="replace")
    os.dup2(2, 1)

    def refuse(error: Exception) -> None:
        print("error", *(str(error) or repr(error)).split(), file=replies)

    try:
        server = Server(sys.argv[1], json.loads(sys.argv[2]))
    except Exception as error:
        return refuse(error)
    print("ok 3", file=replies)
    gc.disable()
    for line in sys.stdin:
        request, *arguments = line.split()
        try:
            print("ok", getattr(server, request)(*arguments), file=replies)
        except Exception as error:
            refuse(error)
    return None


if __name__ == "__main__":
    main()
