"""Making, resuming and replacing a table."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from lutnas.api.options import Options, StrPath
from lutnas.api.results import ProfileResult
from lutnas.api.scope import Scope
from lutnas.api.selection import Selection, check_table_name
from lutnas.api.setups import new_setup, select
from lutnas.api.validating import assess
from lutnas.errors import InputError, LutnasError
from lutnas.files import write_failure
from lutnas.lut_data import journal
from lutnas.lut_data.records import Header, Network, Prior, Sample, now
from lutnas.lut_data.table import Table, profile_command
from lutnas.nas.additive import Domain
from lutnas.predictors.held_out import held_out
from lutnas.predictors.table import TablePredictor
from lutnas.profiler.bench import Setup
from lutnas.profiler.fill import fill_table
from lutnas.progress import OnProgress, Progress, ignore


def profile(
    device: StrPath,
    *,
    name: str | None = None,
    force: bool = False,
    quick: bool = False,
    blocks: int | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> ProfileResult:
    """Time every block of a space on `device`, calibrate on whole networks, and test on others.

    A rerun measures only what is missing. `force` starts again, and the old table stays in use
    until the new one is whole. `blocks` limits how many are measured, and `quick` measures only
    twenty whole networks; the rest is then estimated.
    """
    if name is not None:
        check_table_name(name)
    scope, selection = Scope(force, quick, blocks), select(device, options)
    return run_profile(selection, *plan_table(selection, name), scope, on_progress)


def plan_table(selection: Selection, name: str | None) -> tuple[Setup, Header]:
    """The table that a profile would make or resume. What cannot run is refused here."""
    candidates = [] if selection.names_a_device else selection.candidates()
    if len(candidates) == 1:
        selection, name = selection.like(candidates[0].header), name or candidates[0].header.name
    setup = new_setup(selection.following() if selection.follows else selection)
    return setup, Header(name or selection.name, setup.conditions, *selection.new_domain(), now())


def run_profile(
    selection: Selection, setup: Setup, header: Header, scope: Scope, on_progress: OnProgress
) -> ProfileResult:
    with selection.store.writing(header.conditions.hardware):
        given = [e.path for e in selection.named if e.path == Path(selection.name)]
        is_given = given and journal.read_header(given[0]).identity == header.identity
        path = given[0] if is_given else selection.store.path_for(header)

        def fill(path: Path, classes: int | None) -> int:
            scope.write_plan(path, selection.store)
            return fill_table(path, setup, classes, on_progress)

        if scope.force and path.exists():
            classes = selection.classes or journal.read_header(path).classes
            measured = _replace(path, replace(header, classes=classes), fill, on_progress)
        else:
            if not path.exists():
                journal.create(path, header)
            try:
                measured = fill(path, selection.classes)
            except (LutnasError, KeyboardInterrupt):
                _remove_if_empty(path)
                raise
    return _result(TablePredictor(Table.read(path), selection.classes), measured, scope)


def _remove_if_empty(path: Path) -> None:
    """A table with nothing but its plan would only make the device's other tables ambiguous."""
    with suppress(InputError, OSError):
        table = Table.read(path)
        if all(isinstance(record, Network | Prior | Sample) for record in table.records):
            path.unlink()


def _replace(
    path: Path, header: Header, fill: Callable[[Path, int], int], on_progress: OnProgress
) -> int:
    draft = path.with_name(f"{path.name}.new")
    if _is_resumable(draft, header):
        on_progress(Progress("Going on with the replacement that was interrupted today."))
    else:
        journal.create(draft, header)
    measured = fill(draft, header.classes)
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
    is_same = (begun.identity, begun.classes) == (header.identity, header.classes)
    return is_same and begun.created[:10] == header.created[:10]


def _result(predictor: TablePredictor, measured: int, scope: Scope) -> ProfileResult:
    table = predictor.table
    validation = assess(held_out(table), table.summary, table.retest_errors, drift=0.0)
    notes = [*predictor.notes, *validation.notes]
    estimated = sum(cost.source == "estimated" for cost in predictor.costs.values())
    if validation.noisy:
        again = f"{profile_command(table.header)}{' --quick' * scope.quick} --force"
        notes = [*notes, f"When it is idle, run: {again}"]
    domain = Domain.of(predictor)
    fastest, slowest = domain.least(predictor.block_ms), domain.most(predictor.block_ms)
    return ProfileResult(
        **vars(replace(validation, drift=100 * table.drift, notes=notes)),
        fastest_ms=predictor.latency_ms(fastest),
        slowest_ms=predictor.latency_ms(slowest),
        fastest_arch=str(fastest),
        slowest_arch=str(slowest),
        blocks_measured=measured,
        blocks_reused=max(len(predictor.costs) - estimated - measured, 0),
        blocks_estimated=estimated,
        backend=table.backend,
        path=table.path,
    )
