"""Tables and searches for pandas."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from lutnas.api.export import Rows, export
from lutnas.options import Options, StrPath
from lutnas.progress import OnProgress, ignore
from lutnas.tables.export import KINDS

if TYPE_CHECKING:
    from pandas import DataFrame


def dataframe(
    device: StrPath | Sequence[StrPath] | None = None,
    *,
    rows: Rows = "blocks",
    all_tables: bool = False,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> "DataFrame":
    """Return the rows of `export` as a pandas DataFrame. An empty cell is NaN."""
    from pandas import DataFrame

    found = export(device, rows=rows, all_tables=all_tables, on_progress=on_progress, **options)
    nan = float("nan")
    cells = [[nan if cell in (None, "") else cell for cell in row.values()] for row in found]
    # A table of operators has its own columns even if blocks were asked for. It is never empty.
    columns = list(found[0]) if found else KINDS[rows].columns
    return DataFrame(cells, columns=columns)
