"""Timing through a worker process, which may crash, hang or print rubbish at any moment."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from lutnas.devices.base import LostError
from lutnas.devices.link import Channel
from lutnas.errors import InputError
from lutnas.profiler.engine import (
    DEFAULT_TIMEOUT_S,
    Calls,
    ModelFile,
    RefusedError,
    Startup,
    timeout_s,
)
from lutnas.runtimes.description import Feed

_PROTOCOL_VERSION = "3"


class Scratch(Protocol):
    """A folder that the worker can read."""

    def holding(self, name: str, content: bytes | Path) -> AbstractContextManager[str]:
        """Provide the path of a file with this content for as long as the context lasts."""

    def read(self, path: str) -> bytes: ...

    def close(self) -> None: ...


class Worker:
    """A `Timer` that speaks the protocol described in `serve.py`."""

    def __init__(self, channel: Channel, scratch: Scratch, suffix: str) -> None:
        self._channel, self._scratch, self._suffix = channel, scratch, suffix
        try:
            if self._reply(max(timeout_s(), DEFAULT_TIMEOUT_S)) != _PROTOCOL_VERSION:
                raise InputError(
                    "This --agent is of another release. Build it again from this one."
                )
        except BaseException:
            self.close()
            raise

    def load(self, model: int, file: ModelFile) -> str:
        feeds = file.feeds or ()
        values = b"".join(each.values or b"" for each in feeds)
        holding = self._scratch.holding
        with ExitStack() as files:
            path = files.enter_context(holding(f"{model}{self._suffix}", file.content))
            line = f"load {model} {file.kind} {_sides(file.shape) or 1} {_word(path)}"
            if file.feeds is not None:
                inputs = "/".join(map(_input_word, feeds)) or "-"
                line += f" {inputs}"
            if values:
                values_path = files.enter_context(holding("values", values))
                line += f" {_word(values_path)}"
            return self._ask(line)

    def time(
        self, requests: Sequence[tuple[int, int, int]], period_ms: float = 0
    ) -> Iterator[Calls]:
        line = "time {} {} {}\n"
        if period_ms:
            period_ns = round(period_ms * 1e6)
            line = f"pace {{}} {{}} {{}} {period_ns}\n"
        # Send all the requests at once, so that the device never idles between visits.
        self._channel.send("".join(line.format(*request) for request in requests).encode())
        for _, _, calls in requests:
            yield parse_times(self._reply(timeout_s() + calls * period_ms / 1000), calls)

    def startup(self, model: int) -> Startup:
        reply = self._ask(f"startup {model}")
        if not re.fullmatch(r"[0-9]{1,15} [0-9]{1,15} (-1|[0-9]{1,15})", reply):
            raise LostError(f"the worker answered {reply[:80]!r} in place of its costs")
        return Startup(*(None if word == "-1" else int(word) / 1e6 for word in reply.split()))

    def compute(self, model: int, values: bytes) -> bytes:
        holding = self._scratch.holding
        with holding("input", values) as source, holding("output", b"-") as target:
            self._ask(f"run {model} {_word(source)} {_word(target)}")
            return self._scratch.read(target)

    def events(self, model: int) -> bytes:
        with self._scratch.holding("events", b"-") as target:
            self._ask(f"events {model} {_word(target)}")
            return self._scratch.read(target)

    def drop(self, model: int) -> None:
        self._ask(f"drop {model}")

    def renew(self) -> bool:
        try:
            self._ask("restart")
        except (RefusedError, LostError):
            return False
        return True

    def close(self) -> None:
        self._channel.close()
        self._scratch.close()

    def _ask(self, request: str) -> str:
        self._channel.send(f"{request}\n".encode())
        return self._reply(timeout_s())

    def _reply(self, timeout_s: float) -> str:
        """Read one reply and return what follows `ok`. Raise on any other reply."""
        line = self._channel.readline(timeout_s)
        status, _, rest = line.decode(errors="replace").strip().partition(" ")
        if status == "error":
            raise RefusedError(rest[:400])
        if status != "ok":
            raise LostError(f"the worker answered {line[:200]!r}")
        return rest


def parse_times(reply: str, calls: int) -> Calls:
    """Parse the reply to a `time` or `pace` request, which must hold `calls` times."""
    if not re.fullmatch(rf"[0-9]{{1,19}} (-1|[0-9]{{1,4}})( [1-9][0-9]{{0,14}}){{{calls}}}", reply):
        raise LostError(f"the worker answered {reply[:80]!r} in place of {calls} times")
    at, core, *times = map(int, reply.split())
    times_ms = [float(f"{ns / 1e6:.5g}") for ns in times]
    return Calls(at / 1e9, times_ms, None if core < 0 else core)


def _input_word(feed: Feed) -> str:
    """Describe one input for a `load` request, as in `float32:1,3`."""
    mark = "" if feed.values is None else "="
    return f"{mark}{feed.dtype}:{_sides(feed.shape)}"


def _sides(shape: tuple[int, ...]) -> str:
    return ",".join(map(str, shape))


def _word(path: str) -> str:
    """Percent-encode a path, so that it is one word of a request."""
    return quote(path, errors="surrogateescape")
