"""Checking that a stored table is still right."""

from typing import Unpack

from lutnas._util.units import check_range
from lutnas.options import Options, StrPath
from lutnas.progress import OnProgress, ignore
from lutnas.results import Validation
from lutnas.tables.assess import validate_table
from lutnas.tables.attach import select


def validate(
    device: StrPath,
    *,
    networks: int = 30,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> Validation:
    """Time fresh networks with the installed runtime, and compare the table's predictions."""
    check_range("networks", networks, 1, 10_000)
    return validate_table(select(device, options, on_progress), networks, on_progress)
