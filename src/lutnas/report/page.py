"""The report as one HTML file, which loads nothing, runs nothing and names no local path."""

import os
import re
import sys
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lutnas.lut_data.records import now
from lutnas.report.figures import Plot
from lutnas.version import __version__

_START = r"(?:~|\.\.|[A-Za-z]:)?[/\\]+"  # of an absolute path, or of one that leaves the project
_FOLDERS = re.compile(rf"(?<![^\s'\"(=]){_START}(?:[^\s/\\]+[/\\]+)*(?=[^\s/\\])")
_LOGIN = re.compile(r"[\w.-]+@(?=[\w\[])")


class Line(NamedTuple):
    what: str
    figure: str
    how: str
    is_amiss: bool = False


class Verdict(NamedTuple):
    winner: str
    answer: str
    lines: list[Line]


class Photo(NamedTuple):
    address: str  # a data URL
    caption: str


@dataclass(frozen=True)
class Section:
    """One section of the page.

    `kind` groups sections in the contents. `code` is a string that the reader may want to copy.
    """

    kind: str
    title: str
    subtitle: str
    plots: list[Plot]
    facts: dict[str, str] = field(default_factory=dict)
    code: str = ""
    notes: list[str] = field(default_factory=list)
    photos: list[Photo] = field(default_factory=list)


def page(
    sections: Sequence[Section], notes: Sequence[str], verdict: Verdict | None, chart: Plot | None
) -> bytes:
    """Return the report. If a `chart` opens it, the sections are folded away."""
    facts = {"version": __version__, "date": now()[:10], "chart": chart}
    return rendered("page.html", sections=sections, notes=notes, verdict=verdict, **facts)


def rendered(template: str, **values: object) -> bytes:
    """Fill one of this folder's templates. Every value is escaped."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(values).encode(errors="replace")


def jpeg_address(jpeg: bytes) -> str:
    """Return a data URL, by which a page holds the photo itself."""
    return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"


def without_places(note: str, store_folder: Path) -> str:
    """Keep only the last name of each path, and only the host of each `user@host`."""
    # The folders that we know go first, since the pattern cannot follow a name with spaces.
    known = [store_folder.resolve(), Path.cwd(), Path(sys.prefix), os.path.expanduser("~")]
    for folder in sorted(map(str, known), key=len, reverse=True):
        if Path(folder).name:
            note = re.sub(rf"(?<![^\s'\"(=]){re.escape(folder)}(?![\w-])", "~", note)
    note = note.replace(f"{store_folder}{os.sep}", "")
    return _LOGIN.sub("", _FOLDERS.sub("", note))
