"""Timing through a worker process, which may crash, hang or print rubbish at any moment."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from lutnas.devices.base import Channel, LostError
from lutnas.profiler.engine import DEFAULT_TIMEOUT_S, Calls, ModelFile, RefusedError, timeout_s


class Scratch(Protocol):
    """A folder that the worker can read."""

    def holding(self, name: str, content: bytes | Path) -> AbstractContextManager[str]:
        """The path of a file with this content, for as long as the context lasts."""

    def read(self, path: str) -> bytes: ...

    def close(self) -> None: ...


class Worker:
    """A `Timer` that speaks the protocol described in `serve.py`."""

    def __init__(self, channel: Channel, scratch: Scratch, suffix: str) -> None:
        self._channel, self._scratch, self._suffix = channel, scratch, suffix
        try:
            self._reply(max(timeout_s(), DEFAULT_TIMEOUT_S))
        except BaseException:
            self.close()
            raise

    def load(self, model: int, file: ModelFile) -> str:
        shape = ",".join(map(str, file.shape))
        with self._scratch.holding(f"{model}{self._suffix}", file.content) as path:
            return self._ask(f"load {model} {file.kind} {shape} {_word(path)}")

    def time(self, requests: Sequence[tuple[int, int, int]]) -> Iterator[Calls]:
        # All at once, so that the device never idles between visits.
        self._channel.send("".join(f"time {m} {w} {c}\n" for m, w, c in requests).encode())
        for _, _, calls in requests:
            yield parse_times(self._reply(timeout_s()), calls)

    def compute(self, model: int, values: bytes) -> bytes:
        holding = self._scratch.holding
        with holding("input", values) as source, holding("output", b"-") as target:
            self._ask(f"run {model} {_word(source)} {_word(target)}")
            return self._scratch.read(target)

    def drop(self, model: int) -> None:
        self._ask(f"drop {model}")

    def close(self) -> None:
        self._channel.close()
        self._scratch.close()

    def _ask(self, request: str) -> str:
        self._channel.send(f"{request}\n".encode())
        return self._reply(timeout_s())

    def _reply(self, timeout_s: float) -> str:
        line = self._channel.readline(timeout_s)
        status, _, rest = line.decode(errors="replace").strip().partition(" ")
        if status == "error":
            raise RefusedError(rest[:400])
        if status != "ok":
            raise LostError(f"the worker answered {line[:200]!r}")
        return rest


def parse_times(reply: str, calls: int) -> Calls:
    if not re.fullmatch(rf"[0-9]{{1,19}} (-1|[0-9]{{1,4}})( [1-9][0-9]{{0,14}}){{{calls}}}", reply):
        raise LostError(f"the worker answered {reply[:80]!r} in place of {calls} times")
    at, core, *times = map(int, reply.split())
    return Calls(at / 1e9, [float(f"{ns / 1e6:.5g}") for ns in times], None if core < 0 else core)


def _word(path: str) -> str:
    return quote(path, errors="surrogateescape")
