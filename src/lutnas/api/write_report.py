"""The report: tables, their searches and the runs behind those, as a page and as plots."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Unpack

from lutnas._util.outputs import check_outputs
from lutnas._util.units import check_choice
from lutnas.errors import InputError
from lutnas.options import Options, StrPath, listed, refuse_tools
from lutnas.progress import OnProgress, ignore
from lutnas.report.contents import draw_report, outline_report
from lutnas.results import Report
from lutnas.spaces import ArchPrefix
from lutnas.tables.query import TableQuery


def write_report(
    device: StrPath | Sequence[StrPath] | None = None,
    *,
    out: StrPath = "report.html",
    all_tables: bool = False,
    arch: str | None = None,
    plots: StrPath | None = None,
    format: Literal["png", "svg"] | None = None,
    photos: bool = False,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> Report:
    """Write one HTML file on each device's table, or with no device, on all your tables.

    It also shows the searches that used them, and the runs of those or of `supernet`. `arch` is
    the network to break down by block. With `plots`, each plot is also a file in that folder.
    It holds no local path. Only with `photos` does it show the newest winner's worst mistakes.
    """
    refuse_tools(options)
    format = _checked_format(out, plots, format)
    query = TableQuery.of("", options, on_progress)
    if arch:
        query = query.narrowed_to(ArchPrefix.of(arch))
    devices: list[StrPath] = listed(device)
    outline = outline_report(query, devices, all_tables, arch, photos)
    return draw_report(outline, Path(out), Path(plots) if plots else None, format, on_progress)


def _checked_format(
    out: StrPath, plots: StrPath | None, format: Literal["png", "svg"] | None
) -> Literal["png", "svg"]:
    """Check that the page and the plots can be written, and return the plots' format."""
    if format and not plots:
        raise InputError("--format is that of the files in --plots. Add that, or leave it out.")
    format = format or "png"
    check_choice("format", format, ["png", "svg"])
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"The report is a web page, so end {out} in .html. For pictures, add --plots."
        )
    check_outputs(out, plots and Path(plots, f"plot.{format}"))
    return format
