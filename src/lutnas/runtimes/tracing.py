"""Finding the operators that a runtime really runs, for a probe or for a user's file."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from lutnas.errors import InputError, RunError
from lutnas.graph import Graph
from lutnas.graph.operator import Layer, Operator
from lutnas.graph.probes import Probe
from lutnas.runtimes.description import DTYPES, Feed, Piece
from lutnas.runtimes.model import UNCALIBRATED, Model, Style, random_weights
from lutnas.runtimes.model_files import FedFile, with_signature
from lutnas.runtimes.registry import Runtime, get_runtime

_DISK_FAILED = 75  # an exit status


class TracedPiece(NamedTuple):
    """A piece, and all that the runtime runs for it, such as the call itself."""

    piece: Piece
    operators: list[Operator]


def write_probe(probe: Probe, runtime: Runtime, precision: str) -> tuple[bytes, tuple[Feed, ...]]:
    """Return a probe's model file, and the inputs to feed it."""
    styles = runtime.module("writer").PROBE_STYLES[precision]
    return write_uncalibrated(*probe.draw(runtime.layout, styles), runtime)


def write_uncalibrated(
    graph: Graph, style: Style, runtime: Runtime
) -> tuple[bytes, tuple[Feed, ...]]:
    """Return a file with random weights, which is only fit to be timed, and its inputs."""
    weights = random_weights(graph)
    if not style.is_per_channel:
        # Clipping gives layers of one fan-in one scale. That decides what ONNX Runtime fuses, and
        # so what the reference networks of stored tables ran.
        for node in graph.nodes:
            if node.weight_shape:
                weight = weights[node.name].weight
                limit = 2 * node.fan_in**-0.5
                weight.clip(-limit, limit, out=weight)
    model = Model(graph, weights, calibration=UNCALIBRATED, own_style=style)
    feeds = tuple(Feed(name, shape.dims, style.ends) for name, shape in graph.inputs.items())
    return runtime.write(model), feeds


def trace_file(file: FedFile, is_blocked: bool, timeout_s: float) -> list[Layer]:
    """Return the operators that the file's runtime runs."""
    answer = _in_child(file, is_blocked, None, timeout_s)
    return msgspec.json.decode(answer, type=list[Layer])


def cut_file(
    file: FedFile, is_blocked: bool, wanted: Sequence[Operator], timeout_s: float
) -> list[TracedPiece | None]:
    """Return each wanted operator as a model of its own, or None if it cannot run alone."""
    answer = _in_child(file, is_blocked, wanted, timeout_s)
    return msgspec.json.decode(answer, type=list[TracedPiece | None])


def _in_child(
    file: FedFile, is_blocked: bool, wanted: Sequence[Operator] | None, timeout_s: float
) -> bytes:
    """Trace or cut in a child process, since a runtime may crash or hang on a user's file."""
    request = msgspec.json.encode(
        [file.runtime.name, file.description.signature, file.feeds, is_blocked, wanted]
    )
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
        if done.returncode == _DISK_FAILED:
            raise RunError(cause)
        raise file.refused(
            cause if done.returncode == 1 else "it crashed on the file. Export it again."
        )
    return done.stdout.splitlines()[-1]


def _traced(piece: Piece | None, runtime: Runtime, is_blocked: bool) -> TracedPiece | None:
    if not (piece and piece.feeds) or any(feed.dtype not in DTYPES for feed in piece.feeds):
        return None
    try:
        layers = runtime.module("tracer").trace(*piece, is_blocked)
    except Exception:  # the runtimes' errors share no other base
        return None
    return TracedPiece(piece, [each.operator for each in layers])


def _answer(path: Path, request: str) -> object:
    name, signature, feeds, is_blocked, wanted = msgspec.json.decode(
        request, type=tuple[str, str | None, list[Feed], bool, list[Operator] | None]
    )
    runtime = get_runtime(name)
    model = with_signature(path, signature)
    if wanted is None:
        return runtime.module("tracer").trace(model, feeds, is_blocked)
    pieces = runtime.module("cutter").cut(model, feeds, is_blocked, wanted)
    return [_traced(piece, runtime, is_blocked) for piece in pieces]


if __name__ == "__main__":
    try:
        answer = _answer(Path(sys.argv[1]), sys.stdin.read())
    except RunError as error:
        sys.stderr.write(str(error))
        sys.exit(_DISK_FAILED)
    except Exception as error:  # the runtimes' errors share no other base
        sys.exit(" ".join(str(error).split()))
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(answer))
