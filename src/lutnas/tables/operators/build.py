"""Making, resuming and replacing a table of operators."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lutnas import devices
from lutnas._util.files import write_failure, write_whole
from lutnas.errors import InputError
from lutnas.lut_data import journal
from lutnas.lut_data.operator_table import (
    OperatorEntry,
    OperatorHeader,
    OperatorTable,
    Plan,
    path_for,
    profile_command,
    serialised,
)
from lutnas.lut_data.records import Failure, Visit, now
from lutnas.lut_data.summary import retest_errors
from lutnas.operators.probes import FEWEST_PROBES, PROBES
from lutnas.options import Options, StrPath
from lutnas.predictors.operators.predictor import fit_of
from lutnas.profiler.bench import Setup
from lutnas.profiler.fill_operators import fill_operators
from lutnas.progress import OnProgress, Progress
from lutnas.results import ProfileResult
from lutnas.runtimes import RUNTIMES, get_runtime
from lutnas.tables.assess import assess_times
from lutnas.tables.attach import new_setup, select
from lutnas.tables.operators.query import fitting_tables
from lutnas.tables.plan import ProfilePlan
from lutnas.tables.query import TableQuery


def select_for_operators(device: StrPath, options: Options) -> TableQuery:
    """Return the query for a profile of operators.

    A table that was given a name is resumed by that name, on any device that has its hardware.
    """
    query = TableQuery.of(device, options)
    own = [entry.header for entry in fitting_tables(query) if not entry.header.imported]
    if query.names_a_device or not own:
        return select(device, options)
    conditions = own[0].conditions
    found = devices.find_matching(conditions.hardware)
    if not found:
        raise InputError(f"The table {own[0].name} was made on {conditions.hardware}. Attach that.")
    settings = (conditions.settings if len(own) == 1 else {}) | query.conditions
    return replace(
        query,
        name=own[0].name,
        unit=found.unit if found.is_remote else found.name,
        conditions=settings,
        only_on=found.hardware,
    )


def plan_operators(query: TableQuery, name: str | None) -> tuple[Setup, OperatorHeader]:
    """Return the setup and the header of the table that a profile would make or resume.

    A profile that cannot run is refused here.
    """
    if query.spaces or query.resolution or query.classes or query.conditions.get("batch", 1) > 1:
        raise InputError(
            "A table of operators serves every model and shape. Leave out --space, --supernet, "
            "--resolution, --classes and --batch."
        )
    setup = new_setup(query)
    conditions = setup.conditions
    runtime = get_runtime(conditions.runtime)
    if not setup.engine.backend.adds_up:
        raise InputError(
            "A GPU's operators do not add up, so only a CPU's are timed. Use `measure`."
        )
    if not runtime.is_traced:
        others = " or ".join(each.name for each in RUNTIMES.values() if each.is_traced)
        raise InputError(
            f"There is no table of operators for {runtime.name}. Use --runtime {others}."
        )
    runtime.module("tracer")  # this computer needs the tracer, even for a phone
    return setup, OperatorHeader(name or query.name, conditions, now())


def run_operator_profile(
    query: TableQuery,
    setup: Setup,
    header: OperatorHeader,
    plan: ProfilePlan,
    on_progress: OnProgress,
) -> ProfileResult:
    count = plan.blocks or (PROBES // 4 if plan.quick else PROBES)
    if count < FEWEST_PROBES:
        raise InputError(f"A table of operators needs {FEWEST_PROBES} probes. Raise --blocks.")
    with query.store.writing(header.conditions.hardware):
        path = path_for(header, query.store)
        draft = path.with_name(f"{path.name}.new") if plan.force and path.exists() else path
        is_resumable = draft.exists() and (draft == path or _was_begun_today(draft, header))
        if not is_resumable:
            write_whole({draft: serialised(header)})
        if OperatorTable.read(draft).planned < count:
            journal.append(draft, [Plan(count)])
        measured = fill_operators(draft, setup, on_progress)
        try:
            draft.replace(path)
        except OSError as error:
            raise write_failure(path, error) from error
    on_progress(Progress("Fitting", 1.0))
    return described(OperatorTable.read(path), measured)


def described(table: OperatorTable, measured: int = 0) -> ProfileResult:
    """Return the table's errors on held-out networks, as a profile reports them."""
    fit = fit_of(OperatorEntry(table.path, table.header))
    predicted, times, macs = np.array(fit.held_out).T
    networks = [probe.model for probe, _ in table.timed if probe.role != "single"]
    errors = assess_times(
        str(table.header),
        (times, predicted, fit.macs_line(macs)),
        np.abs(np.log(predicted / times)) <= fit.half_width,
        table.summary,
        retest_errors(table.all(Visit), networks),
        drift=0.0,
    )
    notes = list(errors.notes)
    if errors.noisy:
        notes.append(f"When it is idle, run: {profile_command(table.header)} --force")
    if failures := table.all(Failure):
        notes.append(
            f"The runtime refused {len(failures)} probes, such as with: {failures[0].error}"
        )
    all_ms = [ms for _, ms in table.timed]
    return ProfileResult(
        **vars(replace(errors, notes=notes)),
        fastest_ms=min(all_ms),
        slowest_ms=max(all_ms),
        fastest_arch="",
        slowest_arch="",
        blocks_measured=measured,
        blocks_reused=len(table.tried) - measured,
        blocks_estimated=0,
        backend=table.backend,
        path=table.path,
    )


def _was_begun_today(draft: Path, header: OperatorHeader) -> bool:
    with suppress(InputError):
        begun = OperatorTable.read(draft).header
        return (begun.identity, begun.created[:10]) == (header.identity, header.created[:10])
    return False
