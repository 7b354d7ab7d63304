"""Measuring whatever a table lacks, and appending it round by round."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from lutnas.lut_data import journal
from lutnas.lut_data.records import Done, Failure, Reading, Sitting
from lutnas.lut_data.table import Table
from lutnas.profiler.bench import Bench, ModelError, Setup, Subject, open_bench
from lutnas.profiler.plan import plan_networks
from lutnas.profiler.rounds import Meter, Rounds, split_for_memory
from lutnas.progress import OnProgress
from lutnas.spaces import Architecture
from lutnas.version import __version__

NETWORK_COST = 8  # in blocks, for the time left


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def fill_table(path: Path, setup: Setup, classes: int | None, on_progress: OnProgress) -> int:
    """Return how many blocks had to be measured. The caller holds the store's lock."""
    table = _with_plan(Table.read(path))
    header = table.header
    # The networks end in the classifier that the table began with, so that one is needed too.
    wanted = [
        b
        for c in {header.classes, classes or header.classes}
        for b in header.space.blocks(header.resolution, c)
    ]
    blocks = [Subject.block(b) for b in dict.fromkeys(wanted) if b.key not in table.done]
    subjects = {
        network: Subject.network(Architecture.parse(network.arch, header.space), header.classes)
        for network in table.planned
    }
    references = [subject for network, subject in subjects.items() if network.role == "reference"]
    networks = [subject for subject in subjects.values() if subject.key not in table.done]
    groups = [
        g
        for each in (blocks, networks)
        for g in split_for_memory(each, header.conditions, setup.device.memory_bytes)
    ]
    if groups:
        costs = [len(g) * (NETWORK_COST if g[0].kind == "network" else 1) for g in groups]
        with open_bench(setup, on_progress) as bench:
            meter = Meter(on_progress)
            try:
                for group, cost in zip(groups, costs, strict=True):
                    rounds = Rounds(bench, group, references, meter, cost / sum(costs))
                    _record_sitting(Table.read(path), bench, rounds, group)
            except ModelError as error:
                journal.append(path, [Failure(error.key, error.cause)])
                raise
        journal.sync(path)
    return len(blocks)


def _with_plan(table: Table) -> Table:
    """Write down the networks first. Once timing has begun, the stored plan is final."""
    if table.sittings:
        return table
    plan = plan_networks(table.header.space, table.header.resolution)
    journal.append(table.path, [network for network in plan if network not in table.planned])
    return Table.read(table.path)


def _record_sitting(table: Table, bench: Bench, rounds: Rounds, group: Sequence[Subject]) -> None:
    number = len(table.sittings)
    journal.append(
        table.path, [Sitting(number, now(), bench.backend, bench.device.system, __version__)]
    )
    for visits in rounds.run(number, earlier=table.visits):
        health = bench.take_health()
        readings = [Reading(number, visits[0].at, *health)] if health else []
        journal.append(table.path, [*readings, *visits])
    journal.append(table.path, [Done(subject.key) for subject in group])
