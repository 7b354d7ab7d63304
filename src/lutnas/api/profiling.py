"""Making, resuming and replacing a table."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from lutnas.api.results import ProfileResult
from lutnas.api.selection import Options, Selection, StrPath
from lutnas.api.setups import new_setup, select
from lutnas.api.validating import assess
from lutnas.errors import InputError, LutnasError
from lutnas.files import write_failure
from lutnas.lut_data import journal
from lutnas.lut_data.records import Header
from lutnas.lut_data.table import Table, profile_command
from lutnas.nas.additive import Domain
from lutnas.predictors.table import TablePredictor
from lutnas.profiler.bench import Setup
from lutnas.profiler.fill import fill_table, now
from lutnas.progress import OnProgress, Progress, ignore


def profile(
    device: StrPath,
    *,
    name: str | None = None,
    force: bool = False,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> ProfileResult:
    """Time every block of a space on `device`, calibrate on whole networks, and test on others.

    A rerun measures only what is missing. `force` starts again, and the old table stays in use
    until the new one is whole.
    """
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= 100):
        raise InputError(f"{name!r} cannot name a table. Use 1 to 100 printable characters.")
    selection = select(device, options)
    return run_profile(selection, *plan_table(selection, name), force, on_progress)


def plan_table(selection: Selection, name: str | None) -> tuple[Setup, Header]:
    """The table that a profile would make or resume. What cannot run is refused here."""
    candidates = [] if selection.names_a_device else selection.candidates()
    if len(candidates) == 1:
        selection, name = selection.like(candidates[0].header), name or candidates[0].header.name
    setup = new_setup(selection.following() if selection.follows else selection)
    return setup, Header(name or selection.name, setup.conditions, *selection.new_domain(), now())


def run_profile(
    selection: Selection, setup: Setup, header: Header, force: bool, on_progress: OnProgress
) -> ProfileResult:
    with selection.store.writing(header.conditions.hardware):
        given = [e.path for e in selection.named if e.path == Path(selection.name)]
        is_given = given and journal.read_header(given[0]).identity == header.identity
        path = given[0] if is_given else selection.store.path_for(header)
        if force and path.exists():
            classes = selection.classes or journal.read_header(path).classes
            measured = _replace(path, replace(header, classes=classes), setup, on_progress)
        else:
            if not path.exists():
                journal.create(path, header)
            try:
                measured = fill_table(path, setup, selection.classes, on_progress)
            except (LutnasError, KeyboardInterrupt):
                _remove_if_empty(path)
                raise
    return _result(TablePredictor(Table.read(path), selection.classes), measured)


def _remove_if_empty(path: Path) -> None:
    """A table with nothing but its plan would only make the device's other tables ambiguous."""
    with suppress(InputError, OSError):
        table = Table.read(path)
        if table.records == table.planned:
            path.unlink()


def _replace(path: Path, header: Header, setup: Setup, on_progress: OnProgress) -> int:
    draft = path.with_name(f"{path.name}.new")
    if _is_resumable(draft, header):
        on_progress(Progress("Going on with the replacement that was interrupted today."))
    else:
        journal.create(draft, header)
    measured = fill_table(draft, setup, header.classes, on_progress)
    try:
        draft.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    return measured


def _is_resumable(draft: Path, header: Header) -> bool:
    try:
        begun = Table.read(draft).header
    except InputError:
        return False
    return begun.identity == header.identity and begun.created[:10] == header.created[:10]


def _result(predictor: TablePredictor, measured: int) -> ProfileResult:
    table = predictor.table
    held_out = table.networks("test")
    errors = table.retest_errors
    validation = assess(
        TablePredictor(table, hold_out=True), held_out, table.summary, errors, drift=0.0
    )
    notes = validation.notes
    if validation.noisy:
        notes = [*notes, f"When it is idle, run: {profile_command(table.header)} --force"]
    domain = Domain(predictor.space, predictor.resolution, predictor.classes)
    fastest, slowest = domain.least(predictor.block_ms), domain.most(predictor.block_ms)
    return ProfileResult(
        **vars(replace(validation, drift=100 * table.drift, notes=notes)),
        fastest_ms=predictor.latency_ms(fastest),
        slowest_ms=predictor.latency_ms(slowest),
        fastest_arch=str(fastest),
        slowest_arch=str(slowest),
        blocks_measured=measured,
        blocks_reused=max(len(predictor.costs) - measured, 0),
        backend=table.backend,
        path=table.path,
    )
