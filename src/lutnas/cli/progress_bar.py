"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

from time import monotonic
from typing import TextIO

from rich import progress as bars
from rich.console import Console

from lutnas._util.units import duration
from lutnas.progress import Progress


class ProgressBar:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._shown_at: dict[str, float] = {}
        self._bar = bars.Progress(
            bars.BarColumn(20),
            bars.TextColumn("{task.description}", markup=False),
            console=Console(file=stream),
            auto_refresh=False,  # a thread that draws would disturb what is being timed
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=1)

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.live.stop()

    def __call__(self, progress: Progress) -> None:
        if progress.fraction is None:
            self._bar.live.stop()
            print(progress.message, file=self._stream, flush=True)
            return
        pause = 0.1 if self._stream.isatty() else 5
        if monotonic() - self._shown_at.get(progress.message, -pause) < pause:
            return
        self._shown_at[progress.message] = monotonic()
        left = "" if progress.seconds_left is None else f", {duration(progress.seconds_left)} left"
        line = f"{progress.fraction:4.0%} {progress.message}{left}"
        if self._stream.isatty():
            self._bar.start()
            self._bar.update(
                self._task, completed=progress.fraction, description=line, refresh=True
            )
        else:
            print(line, file=self._stream, flush=True)
