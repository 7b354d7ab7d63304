"""Storing latencies that were measured elsewhere."""

from pathlib import Path
from typing import Unpack

from lutnas.options import Options, StrPath, refuse_tools
from lutnas.results import ImportResult
from lutnas.tables.importing import import_file
from lutnas.tables.lookup import check_table_name


def import_table(
    file: StrPath, device: str, *, force: bool = False, **options: Unpack[Options]
) -> list[ImportResult]:
    """Store the latencies in a file as tables of `device`.

    The file is our CSV, Once-for-All's YAML or a folder of them, or a CSV of `arch,latency_ms`.
    The options say what the file does not, such as its runtime. Nothing is stored unless all of
    it is sound, and an earlier import of other figures is replaced only with `force`.
    """
    check_table_name(device)
    refuse_tools(options)
    return import_file(Path(file), device, force, options)
