"""Tracing a user's file in a process of its own, since a runtime may crash or hang on it."""

import subprocess
import sys
from pathlib import Path

import msgspec

from lutnas.errors import InputError
from lutnas.operators.operator import Operator
from lutnas.runtimes.description import Feed
from lutnas.runtimes.model_files import FedFile
from lutnas.runtimes.registry import get_runtime


def trace_file(file: FedFile, is_blocked: bool, timeout_s: float) -> list[Operator]:
    request = msgspec.json.encode([file.runtime.name, file.feeds, is_blocked])
    command = [sys.executable, "-P", "-m", __name__, str(file.path.absolute())]
    try:
        done = subprocess.run(command, input=request, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"{file.name} did not finish one call in {timeout_s:g} s. If it is only slow, raise "
            "LUTNAS_TIMEOUT."
        ) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:400]
        raise file.refused(
            cause if done.returncode == 1 else "it crashed on the file. Export it again."
        )
    return msgspec.json.decode(done.stdout.splitlines()[-1], type=list[Operator])


if __name__ == "__main__":
    name, feeds, is_blocked = msgspec.json.decode(
        sys.stdin.read(), type=tuple[str, list[Feed], bool]
    )
    try:
        operators = get_runtime(name).module("tracer").trace(Path(sys.argv[1]), feeds, is_blocked)
    except Exception as error:  # the runtimes' errors share no other base
        sys.exit(" ".join(str(error).split()))
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(operators))
