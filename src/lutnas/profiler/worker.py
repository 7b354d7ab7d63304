"""Talking to a worker process, which may crash, hang or print rubbish at any moment."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread

from lutnas.errors import RunError

_START_TIMEOUT_S = 120


class WorkerLostError(RunError):
    """The process is gone or cannot be trusted; a new one may do better."""


class RefusedError(RunError):
    """The worker is well, and says that the request cannot be done."""


class Worker:
    """The requests are described in `serve.py`."""

    def __init__(self, command: Sequence[str], timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._replies: SimpleQueue[bytes | None] = SimpleQueue()
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )
        Thread(target=self._listen, daemon=True).start()
        try:
            self._reply(max(timeout_s, _START_TIMEOUT_S))
        except BaseException:
            self.close()
            raise

    def ask(self, request: str) -> str:
        return next(self.ask_all([request]))

    def ask_all(self, requests: Sequence[str]) -> Iterator[str]:
        """Send all at once, so that the device never idles between them."""
        data = "".join(f"{request}\n" for request in requests).encode()
        # From a thread, since a hung worker would block a long write past any timeout.
        Thread(target=self._send, args=(data,), daemon=True).start()
        return (self._reply(self._timeout_s) for _ in requests)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _send(self, data: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # the missing reply reports it
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):  # a cut-off time would read as a short one
                    self._replies.put(line)
        self._replies.put(None)

    def _reply(self, timeout_s: float) -> str:
        try:
            line = self._replies.get(timeout=timeout_s)
        except Empty:
            raise WorkerLostError(f"the worker gave no answer in {timeout_s:g} s") from None
        if line is None:
            raise WorkerLostError(self._last_words())
        status, _, rest = line.decode(errors="replace").strip().partition(" ")
        if status == "error":
            raise RefusedError(rest[:400])
        if status != "ok":
            raise WorkerLostError(f"the worker answered {line[:80]!r}")
        return rest

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
        return f"the worker died with status {self._process.returncode}" + (last and f": {last}")
