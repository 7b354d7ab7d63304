"""Tables and searches as CSV, YAML and dictionaries."""

from collections.abc import Sequence
from typing import Literal, Unpack

from lutnas._util.outputs import check_outputs
from lutnas._util.units import check_choice
from lutnas.options import Options, StrPath, listed, refuse_options, refuse_tools
from lutnas.progress import OnProgress, ignore
from lutnas.tables.export import KINDS, export_rows

Rows = Literal["blocks", "networks", "samples", "candidates", "operators"]


def export(
    device: StrPath | Sequence[StrPath] | None = None,
    *,
    rows: Rows = "blocks",
    all_tables: bool = False,
    csv: StrPath | None = None,
    yaml: StrPath | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[dict[str, object]]:
    """Return tidy rows of each device's table, or with no device, of all your tables.

    They are also written to `csv`, and one table's blocks in Once-for-All's form to `yaml`.
    Where there is only a table of operators, the rows are its operators.
    """
    check_choice("rows", rows, [*KINDS, "operators"])
    check_outputs(csv, yaml)
    refuse_tools(options)
    if rows in ("networks", "samples"):
        refuse_options(options, ["classes"], f"The {rows} were timed at the table's class count.")
    devices: list[StrPath] = listed(device)
    return export_rows(devices, rows, all_tables, csv, yaml, options, on_progress)
