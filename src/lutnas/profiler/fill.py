"""Measuring whatever a table plans and lacks, and appending it round by round."""

from dataclasses import replace
from pathlib import Path

from lutnas.lut_data import journal
from lutnas.lut_data.records import Done, Failure, Reading, Sitting, Visit, now
from lutnas.lut_data.table import Table
from lutnas.profiler.bench import Bench, ModelError, Setup, Subject, open_bench
from lutnas.profiler.rounds import PROFILE_EFFORT, Rounds, split_for_memory
from lutnas.progress import Meter, OnProgress
from lutnas.spaces import Architecture, Block
from lutnas.version import __version__

NETWORK_COST = 8  # in blocks, to estimate the time left
# A new sitting learns the calm pace from this many before it. Using all would take quadratic time.
RECENT_SITTINGS = 4


def fill_table(path: Path, setup: Setup, classes: int | None, on_progress: OnProgress) -> int:
    """Measure what the table lacks, and return how many blocks that was.

    The caller must hold the store's lock.
    """
    table = Table.read(path)
    header = table.header
    is_quick = all(network.role == "quick" for network in table.planned)
    wanted = [] if is_quick else _wanted_blocks(table, classes)
    blocks = [Subject.block(block) for block in wanted if block.key not in table.done]
    subjects = {
        network: Subject.network(Architecture.parse(network.arch, header.space), header.classes)
        for network in table.planned
        if is_quick or network.role != "quick"
    }
    references = [subject for network, subject in subjects.items() if network.role == "reference"]
    references = references or list(subjects.values())[:1]
    networks = [subject for subject in subjects.values() if subject.key not in table.done]
    groups = split_for_memory(blocks, header.conditions, setup.device.memory_bytes)
    groups += split_for_memory(networks, header.conditions, setup.device.memory_bytes)
    if not groups:
        return len(blocks)
    costs = [len(group) * (NETWORK_COST if group[0].kind == "network" else 1) for group in groups]
    with open_bench(setup, on_progress) as bench:
        meter = Meter(on_progress)
        made: list[list[Visit]] = []
        try:
            for group, cost in zip(groups, costs, strict=True):
                rounds = Rounds(bench, group, references, meter, cost / sum(costs), PROFILE_EFFORT)
                number = len(table.sittings) + len(made)
                recent = [visit for visits in made[-RECENT_SITTINGS:] for visit in visits]
                earlier = [*table.visits, *recent]
                made.append(record_sitting(path, number, bench, rounds, group, earlier))
        except ModelError as error:
            journal.append(path, [Failure(error.key, error.cause)])
            raise
    journal.sync(path)
    return len(blocks)


def _wanted_blocks(table: Table, classes: int | None) -> list[Block]:
    """Return the blocks to measure, with the classifiers for `classes`.

    The table's original classifier is needed too, because its whole networks end in it.
    """
    header = table.header
    blocks = header.space.blocks(header.resolution, header.classes)
    classes = classes or header.classes
    classifiers = [replace(b, out_channels=classes) for b in blocks if b.kind == "classifier"]
    if table.samples:
        blocks = list(map(Block.from_key, table.samples[-1].blocks))
    return list(dict.fromkeys([*blocks, *classifiers]))


def record_sitting(
    path: Path,
    number: int,
    bench: Bench,
    rounds: Rounds,
    group: list[Subject],
    earlier: list[Visit],
) -> list[Visit]:
    """Run one sitting, append each round to the table's file, and return the visits."""
    journal.append(path, [Sitting(number, now(), bench.backend, bench.device.system, __version__)])
    made = []
    for visits in rounds.run(number, earlier):
        health = bench.take_health()
        readings = [Reading(number, visits[0].at, *health)] if health else []
        journal.append(path, [*readings, *visits])
        made += visits
    journal.append(path, [Done(subject.key) for subject in group])
    return made
