"""Rows as CSV that pandas reads with no options and a spreadsheet never runs."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

Row = Mapping[str, object]

# Some spreadsheets trim a cell first, and East Asian ones take the full-width signs too.
_NEEDS_APOSTROPHE = re.compile(r"['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def to_csv(rows: Sequence[Row], columns: Sequence[str] | None = None) -> str:
    """`columns` are needed only where there may be no row."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns or rows[0])
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        value = value.replace("\r", "\n")  # the writer would leave it unquoted, to end the row
        return f"'{value}" if _NEEDS_APOSTROPHE.match(value) else value
    return value
