"""The progress of all of a build's stages, as one bar that is never silent for long."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event, Lock, Thread

from lutnas._util.deadline import Deadline
from lutnas.progress import OnProgress, Progress

_BEAT_S = 2


@contextmanager
def one_bar(on_progress: OnProgress, deadline: Deadline | None) -> Iterator[OnProgress]:
    """Yield a listener that shows each step's message beside the whole job's share of its time.

    A thread repeats the latest step, since some, such as a download, report nothing.
    """
    latest = Progress("Starting", 0)
    reporting = Lock()
    is_over = Event()

    def report(progress: Progress) -> None:
        nonlocal latest
        with reporting:
            if progress.fraction is not None:
                latest = progress
            if progress.fraction is not None and deadline:
                share = min(deadline.spent / deadline.seconds, 0.99)
                progress = replace(progress, fraction=share, seconds_left=deadline.left or None)
                if not deadline.left:
                    progress = replace(progress, message=f"{progress.message}, past the time")
            on_progress(progress)

    def beat() -> None:
        while not is_over.wait(_BEAT_S):
            report(latest)

    thread = Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield report
    finally:
        is_over.set()
        thread.join()
