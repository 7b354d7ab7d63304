"""Making, resuming and replacing tables, and how much each profile measures."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Lock
from typing import Any

from lutnas._util.files import write_failure
from lutnas._util.units import check_range
from lutnas.errors import InputError, LutnasError, RunError
from lutnas.graph.probes import FEWEST_PROBES, PROBES
from lutnas.lut_data import journal
from lutnas.lut_data.history import add_to_history, profile_occasion
from lutnas.lut_data.records import (
    BlockHeader,
    Header,
    Network,
    PlanRecord,
    ProbeCount,
    Record,
    Sample,
)
from lutnas.lut_data.store import SUFFIX, H, Store
from lutnas.lut_data.table import BlockTable, OperatorTable, Table
from lutnas.options import Options, StrPath
from lutnas.predictors.blocks import FEWEST_BLOCKS, worth_measuring
from lutnas.predictors.table import TablePredictor, priors_for
from lutnas.predictors.transfer import networks_to_time
from lutnas.profiler.bench import Setup
from lutnas.profiler.fill import fill_table
from lutnas.profiler.networks import plan_networks
from lutnas.progress import OnProgress, Progress
from lutnas.results import ProfileResult
from lutnas.tables.assess import Contents, assess_table
from lutnas.tables.attach import new_setup, with_device_name
from lutnas.tables.lookup import OperatorQuery, Query
from lutnas.tables.query import TableQuery

QUICK_NETWORKS = 20
MOST_BLOCKS = 500  # a space with more is sampled


@dataclass(frozen=True)
class Coverage:
    """What to time: blocks or operators, and all of them, a quick few, or `blocks` many."""

    quick: bool = False
    blocks: int | None = None
    operators: bool = False

    def __post_init__(self) -> None:
        if self.blocks is None:
            return
        check_range("blocks", self.blocks, FEWEST_BLOCKS, 100_000)
        if self.quick:
            raise InputError("--quick measures no blocks. Leave out --blocks.")
        if self.operators and self.blocks < FEWEST_PROBES:
            raise InputError(f"A table of operators needs {FEWEST_PROBES} probes. Raise --blocks.")

    def write_plan(self, path: Path, store: Store) -> None:
        """Append what the table is to time. Once timing has begun, its networks are final."""
        table = Table.read(path)
        if isinstance(table, OperatorTable):
            records = self._probe_plan(table)
        else:
            assert isinstance(table, BlockTable)
            records = self._quick_plan(table, store) if self.quick else self._full_plan(table)
        if records:
            journal.append_whole(path, records)

    def _probe_plan(self, table: OperatorTable) -> list[Record]:
        count = self.blocks or (PROBES // 4 if self.quick else PROBES)
        return [ProbeCount(count)] if count > table.probe_count else []

    def _quick_plan(self, table: BlockTable, store: Store) -> list[Record]:
        if table.planned:  # an earlier plan, quick or full, is finished instead
            return []
        header = table.header
        priors = priors_for(header, store, [header.resolution])
        archs = networks_to_time(
            header.space, header.resolution, header.classes, priors, QUICK_NETWORKS
        )
        return [*priors, *(Network(str(arch), "quick") for arch in archs)]

    def _full_plan(self, table: BlockTable) -> list[Record]:
        header = table.header
        records: list[Record] = []
        if not table.sittings or all(network.role == "quick" for network in table.planned):
            plan = plan_networks(header.space, header.resolution)
            records += [network for network in plan if network not in table.planned]
        blocks = header.space.blocks(header.resolution, header.classes)
        sampled = len(table.samples[-1].blocks) if table.samples else None
        if self.blocks is None and sampled and (table.lack or len(blocks) > MOST_BLOCKS):
            return records
        count = min(self.blocks or MOST_BLOCKS, len(blocks))
        if count != (sampled or len(blocks)):
            records.append(Sample([block.key for block in worth_measuring(blocks, count)]))
        return records


def plan_table(query: Query[H], name: str | None) -> tuple[Setup, H]:
    """Return the setup and the header of the table that a profile would make or resume.

    A profile that cannot run is refused here.
    """
    candidates = [] if query.names_a_device else query.candidates()
    if len(candidates) == 1:
        existing = candidates[0].header
        query = query.like(existing)
        name = name or existing.name
    query = query.for_new_table()
    if name is None and query.name.endswith(SUFFIX) and query.namesakes:
        raise InputError(
            f"{query.name} is a table for other options: {query.namesakes[0].header}. "
            "Leave those out, or give the new table a --name."
        )
    setup = new_setup(query)
    return setup, query.new_header(name or query.name, setup.conditions)


@dataclass(frozen=True)
class Profile:
    """A profile that has been checked, and is ready to make, resume or replace its table."""

    query: TableQuery
    setup: Setup
    header: Header
    coverage: Coverage
    force: bool = False

    @classmethod
    def prepare(
        cls, device: StrPath, name: str | None, coverage: Coverage, force: bool, options: Options
    ) -> "Profile":
        query = TableQuery.of(device, options)
        wanted: Query[Any] = query
        if coverage.operators:
            _refuse_shapes(query)
            wanted = OperatorQuery.of(query)
        setup, header = plan_table(with_device_name(wanted), name)
        return cls(query, setup, header, coverage, force)

    def run(self, on_progress: OnProgress) -> ProfileResult:
        """Measure what the table lacks, and return its errors on held-out networks."""
        with self.query.store.writing(self.header.conditions.hardware):
            path = self._path()
            if self.force and path.exists():
                measured = self._replace(path, on_progress)
            else:
                measured = self._resume(path, on_progress)
        if self.coverage.operators:
            on_progress(Progress("Fitting", 1.0))
        return self._result(Table.read(path), measured)

    def _path(self) -> Path:
        """Return the table's file. One that was given by its path stays where it is."""
        for entry in self.query.namesakes:
            if (
                entry.path == Path(self.query.name)
                and entry.header.identity == self.header.identity
            ):
                return entry.path
        return self.query.store.path_for(self.header)

    def _fill(self, path: Path, on_progress: OnProgress) -> int:
        self.coverage.write_plan(path, self.query.store)
        return fill_table(path, self.setup, self.query.classes, on_progress)

    def _resume(self, path: Path, on_progress: OnProgress) -> int:
        if not path.exists():
            journal.create(path, self.header)
        try:
            return self._fill(path, on_progress)
        except (LutnasError, KeyboardInterrupt):
            _remove_if_empty(path)
            raise

    def _replace(self, path: Path, on_progress: OnProgress) -> int:
        """Fill a draft and put it in the table's place, so that the old one serves until then."""
        header = self.header
        if isinstance(header, BlockHeader) and not self.query.classes:
            old_header = journal.read_header(path)
            assert isinstance(old_header, BlockHeader)
            header = replace(header, classes=old_header.classes)
        draft = path.with_name(f"{path.name}.new")
        if _is_resumable(draft, header):
            on_progress(Progress("Going on with the replacement that was interrupted today."))
        else:
            journal.create(draft, header)
        measured = self._fill(draft, on_progress)
        with suppress(InputError):  # a damaged table is what --force is for
            old = Table.read(path)
            if isinstance(old, BlockTable) and old.references:
                add_to_history(old, Store(path.parent), profile_occasion(old))
        try:
            draft.replace(path)
        except OSError as error:
            raise write_failure(path, error) from error
        return measured

    def _result(self, table: Table, measured: int) -> ProfileResult:
        errors = assess_table(table)
        if isinstance(table, BlockTable):
            predictor = TablePredictor(table, self.query.classes)
            contents = Contents.of_blocks(predictor, self.query.domain_of(predictor))
        else:
            contents = Contents.of(table)
        notes = [*contents.notes, *errors.notes]
        if errors.noisy:
            again = table.header.profile_command(self.coverage.quick, force=True)
            notes.append(f"When it is idle, run: {again}")
        return ProfileResult(
            **vars(replace(errors, drift=100 * table.drift, notes=notes)),
            fastest_ms=contents.fastest_ms,
            slowest_ms=contents.slowest_ms,
            fastest_arch=contents.fastest_arch,
            slowest_arch=contents.slowest_arch,
            blocks_measured=measured,
            blocks_reused=max(contents.known - measured, 0),
            blocks_estimated=contents.estimated,
            backend=table.backend,
            path=table.path,
        )


def run_together(profiles: Sequence[Profile], on_progress: OnProgress) -> list[ProfileResult]:
    """Run the remote devices' profiles side by side, then this computer's one at a time."""
    hardware = [each.setup.device.hardware for each in profiles]
    if twice := [each for each in hardware if hardware.count(each) > 1]:
        raise InputError(f"{twice[0]} is given twice, and one table serves both. Leave one out.")
    names = [each.query.name for each in profiles]
    stop = Event()
    reporting = Lock()

    def run(index: int) -> ProfileResult:
        def report(progress: Progress) -> None:
            if stop.is_set():
                raise KeyboardInterrupt
            with reporting:
                on_progress(replace(progress, message=f"{names[index]}: {progress.message}"))

        return profiles[index].run(report)

    futures: dict[int, Future[ProfileResult]] = {}
    remote = [index for index, each in enumerate(profiles) if each.setup.device.is_remote]
    local_turns = [[index] for index in range(len(profiles)) if index not in remote]
    turns = [remote, *local_turns]
    with ThreadPoolExecutor(max(len(remote), 1)) as pool:
        try:
            for turn in turns:
                futures |= {index: pool.submit(run, index) for index in turn}
                while wait(futures.values(), timeout=0.5).not_done:
                    pass  # Windows cannot interrupt an endless wait
        finally:
            stop.set()  # after Ctrl-C, each profile ends at its next step and cleans up
    failures = []
    for index, future in futures.items():
        error = future.exception()
        if isinstance(error, LutnasError):
            failures.append(f"{names[index]}: {error}")
    if failures:
        raise RunError("\n".join([*failures, "The tables of any other devices are complete."]))
    return [futures[index].result() for index in range(len(profiles))]


def _refuse_shapes(query: TableQuery) -> None:
    if query.spaces or query.resolution or query.classes or query.conditions.get("batch", 1) > 1:
        raise InputError(
            "A table of operators serves every model and shape. Leave out --space, --supernet, "
            "--resolution, --classes and --batch."
        )


def _remove_if_empty(path: Path) -> None:
    """Delete a table that holds only its plan, since it would make the others ambiguous."""
    with suppress(InputError, OSError):
        if all(isinstance(record, PlanRecord) for record in journal.read_records(path)):
            path.unlink()


def _is_resumable(draft: Path, header: Header) -> bool:
    """Return whether the draft is of the same table, and was begun today."""
    try:
        begun = Table.read(draft).header
    except InputError:
        return False
    is_same = replace(begun, created=header.created) == header
    return is_same and begun.created[:10] == header.created[:10]
