"""A device's table, measured first where it is missing and the device is attached."""

from lutnas import devices
from lutnas.api.profiling import plan_table, run_profile
from lutnas.api.scope import Scope
from lutnas.api.selection import Selection
from lutnas.api.setups import setup_for
from lutnas.conditions import IMPORTED
from lutnas.errors import InputError, RunError
from lutnas.lut_data.records import Header
from lutnas.lut_data.table import Table
from lutnas.predictors.table import TablePredictor
from lutnas.profiler.bench import Setup
from lutnas.profiler.fill import fill_table
from lutnas.progress import OnProgress, Progress


def exact_setup(header: Header, selection: Selection) -> tuple[Setup | None, str | None]:
    """Where to measure under the table's very conditions, or why that cannot be."""
    wanted = header.conditions
    if wanted.hardware.kind == IMPORTED:
        return None, "its table was imported"
    try:
        if not devices.find_matching(wanted.hardware, selection.unit):
            return None, f"no attached device is {wanted.hardware}"
    except RunError as error:
        return None, str(error).rstrip(".")
    try:
        setup = setup_for(header, selection)
    except InputError as error:
        if selection.tools.runner or selection.tools.runtime_lib:
            raise
        return None, str(error).rstrip(".")
    if setup.conditions != wanted:
        return None, f"{wanted.runtime} {wanted.runtime_version} is not installed"
    return setup, None


def predictor_or_profile(selection: Selection, on_progress: OnProgress) -> TablePredictor:
    """Measure what is missing where the device is attached, and estimate it where it is not."""
    if entry := selection.stored():
        table = Table.read(entry.path)
        if not table.is_usable and (setup := exact_setup(entry.header, selection)[0]):
            on_progress(Progress(f"Measuring what the table {entry.header.name} lacks."))
            with selection.store.writing(setup.device.hardware):
                if not table.planned:
                    Scope().write_plan(table.path, selection.store)
                fill_table(table.path, setup, selection.classes, on_progress)
            table = Table.read(entry.path)
        return TablePredictor(table, selection.classes)
    if (
        selection.named
        and not selection.only_on
        and not any(
            devices.find_matching(entry.header.conditions.hardware, selection.unit)
            for entry in selection.named
        )
    ):
        return selection.predictor()
    setup, header = plan_table(selection, name=None)
    on_progress(Progress(f"No table of {selection.name} fits, so it is profiled first."))
    result = run_profile(selection, setup, header, Scope(), on_progress)
    for note in result.notes:
        on_progress(Progress(note))
    return TablePredictor(Table.read(result.path), selection.classes)
