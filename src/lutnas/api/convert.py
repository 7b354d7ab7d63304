"""Exporting a winner's weights to another runtime or precision."""

from pathlib import Path
from typing import Unpack

from lutnas.options import Options, StrPath, optional_path
from lutnas.progress import OnProgress, ignore
from lutnas.results import SearchResult
from lutnas.winner.convert import convert_winner
from lutnas.winner.folder import WinnerFolder


def convert(
    winner: StrPath,
    *,
    out: StrPath,
    device: StrPath | None = None,
    data: StrPath | None = None,
    integer_io: bool = False,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> SearchResult:
    """Export a winner to another runtime or precision. No latency or accuracy is carried over.

    It is timed on `device` as the search's winner was, and tested on the labelled images at `data`.
    Reduced precision needs images: those of the winner's run, or else some of `data`.
    With `integer_io`, an int8 file takes pixels as bytes, and gives bytes.
    """
    source = WinnerFolder.read(Path(winner))
    images = optional_path(data)
    return convert_winner(source, Path(out), device, images, integer_io, options, on_progress)
