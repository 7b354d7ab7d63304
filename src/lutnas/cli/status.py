"""Progress on standard error: one line rewritten on a terminal, a line now and then in a log."""

import shutil
from time import monotonic
from typing import TextIO

from lutnas.progress import Progress
from lutnas.units import duration

_BAR = 20


class StatusLine:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty()
        self._shown_at: dict[str, float] = {}
        self._width = 0

    def __enter__(self) -> "StatusLine":
        return self

    def __exit__(self, *exception: object) -> None:
        self._clear()

    def __call__(self, progress: Progress) -> None:
        if progress.fraction is None:
            self._clear()
            print(progress.message, file=self._stream, flush=True)
            return
        pause = 0.1 if self._live else 10
        if monotonic() - self._shown_at.get(progress.message, -pause) < pause:
            return
        self._shown_at[progress.message] = monotonic()
        line = f"{progress.fraction:4.0%} {progress.message}{_time_left(progress.seconds_left)}"
        if self._live:
            bar = ("#" * round(progress.fraction * _BAR)).ljust(_BAR, ".")
            line = f"[{bar}] {line}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{self._width or 1}}", end="", file=self._stream, flush=True)
            self._width = len(line)
        else:
            print(line, file=self._stream, flush=True)

    def _clear(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=self._stream, flush=True)
            self._width = 0


def _time_left(seconds: float | None) -> str:
    return "" if seconds is None else f", {duration(seconds)} left"
