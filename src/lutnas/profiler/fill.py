"""Measuring whatever a table plans and lacks, and appending it round by round."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from lutnas.conditions import Conditions
from lutnas.graph.probes import Probe, plan_probes
from lutnas.lut_data import journal
from lutnas.lut_data.records import Done, Failure, Reading, Sitting, Traced, Visit, now
from lutnas.lut_data.table import BlockTable, OperatorTable, Table
from lutnas.profiler.bench import Bench, ModelError, Setup, Subject, open_bench
from lutnas.profiler.engine import ModelFile, ModelKind
from lutnas.profiler.rounds import OPERATOR_EFFORT, PROFILE_EFFORT, Effort, Rounds, split_for_memory
from lutnas.progress import Meter, OnProgress
from lutnas.runtimes import get_runtime
from lutnas.runtimes.tracing import write_probe
from lutnas.spaces import Architecture, Block
from lutnas.version import __version__

_NETWORK_COST = 8  # in blocks or single probes, to estimate the time left
# A new sitting learns the calm pace from this many before it. Using all would take quadratic time.
_RECENT_SITTINGS = 4
_SINGLES_A_SITTING = 256
_NETWORKS_A_SITTING = 40
_RETAKES = 2  # sittings
_WRITING_SHARE = 0.25  # of a probe's part of the progress bar
_MOST_FAILURES = 0.25  # If a larger share of probes fails, the device is at fault.


def fill_table(path: Path, setup: Setup, classes: int | None, on_progress: OnProgress) -> int:
    """Measure what the table lacks, and return how many blocks or probes that was.

    A table of blocks also gets the classifiers for `classes`.
    The caller must hold the store's lock.
    """
    table = Table.read(path)
    if isinstance(table, OperatorTable):
        return _fill_probes(table, setup, on_progress)
    assert isinstance(table, BlockTable)
    return _fill_blocks(table, setup, classes, on_progress)


@dataclass
class _Recorder:
    """Times groups of models, each in a sitting of its own, and appends the rounds to a table."""

    path: Path
    bench: Bench
    meter: Meter
    efforts: Mapping[str, Effort]
    next_sitting: int

    def record(
        self, group: list[Subject], references: list[Subject], share: float, earlier: list[Visit]
    ) -> list[Visit]:
        """Run one sitting, which is worth `share` of the progress bar, and return its visits."""
        bench = self.bench
        rounds = Rounds(bench, group, references, self.meter, share, self.efforts)
        number = self.next_sitting
        self.next_sitting += 1
        sitting = Sitting(number, now(), bench.backend, bench.device.system, __version__)
        journal.append(self.path, [sitting])
        made = []
        for visits in rounds.run(number, earlier):
            health = bench.take_health()
            readings = [Reading(number, visits[0].at, *health)] if health else []
            journal.append(self.path, [*readings, *visits])
            made += visits
        journal.append(self.path, [Done(subject.key) for subject in group])
        return made


@contextmanager
def _recording(
    table: Table, setup: Setup, efforts: Mapping[str, Effort], on_progress: OnProgress
) -> Iterator[_Recorder]:
    with open_bench(setup, on_progress) as bench:
        yield _Recorder(table.path, bench, Meter(on_progress), efforts, len(table.sittings))
    journal.sync(table.path)


def _fill_blocks(
    table: BlockTable, setup: Setup, classes: int | None, on_progress: OnProgress
) -> int:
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
        return 0
    costs = [len(group) * (_NETWORK_COST if group[0].kind == "network" else 1) for group in groups]
    with _recording(table, setup, PROFILE_EFFORT, on_progress) as recorder:
        made: list[list[Visit]] = []
        try:
            for group, cost in zip(groups, costs, strict=True):
                earlier = [*table.visits, *chain.from_iterable(made[-_RECENT_SITTINGS:])]
                made.append(recorder.record(group, references, cost / sum(costs), earlier))
        except ModelError as error:
            journal.append(table.path, [Failure(error.key, error.cause)])
            raise
    return len(blocks)


def _wanted_blocks(table: BlockTable, classes: int | None) -> list[Block]:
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


def _fill_probes(table: OperatorTable, setup: Setup, on_progress: OnProgress) -> int:
    probes = plan_probes(table.probe_count)
    wanted = [probe for probe in probes if probe.key not in table.tried]
    if not wanted:
        return 0
    singles = [probe for probe in wanted if probe.role == "single"]
    networks = [probe for probe in wanted if probe.role != "single"]
    groups = [*_split(singles, _SINGLES_A_SITTING), *_split(networks, _NETWORKS_A_SITTING)]
    total = len(singles) + _NETWORK_COST * len(networks)
    with _recording(table, setup, OPERATOR_EFFORT, on_progress) as recorder:
        references = [_written(probe, table)[0] for probe in probes if probe.role == "reference"]
        reference_keys = {subject.key for subject in references}
        visits = table.visits
        for group in chain(groups, _retakes(table.path, networks)):
            cost = len(group) * (1 if group[0].role == "single" else _NETWORK_COST)
            share = cost / total if group in groups else 0.0  # The total leaves out retakes.
            traces = {}
            for probe in group:
                subject, traced = _written(probe, table)
                traces[subject] = traced
                recorder.meter.advance("Writing probes", share * _WRITING_SHARE / len(group))
            recorder.bench.keep_only(references)
            failures = _loaded(recorder.bench, list(traces), references)
            timed = [subject for subject in traces if subject.key not in failures]
            records = [Failure(key, cause) for key, cause in failures.items()]
            journal.append(table.path, [*records, *(traces[subject] for subject in timed)])
            earlier = [visit for visit in visits if visit.model in reference_keys]
            timing_share = share * (1 - _WRITING_SHARE)
            visits = earlier + recorder.record(timed, references, timing_share, earlier)
    return len(wanted)


def _retakes(path: Path, networks: list[Probe]) -> Iterator[list[Probe]]:
    """Yield groups of networks to time again, because none of their visits was calm.

    The references correct such timings badly, since a disturbance slows their light layers more
    than a heavy layer.
    """
    for _ in range(_RETAKES):
        timings = OperatorTable.read(path).summary.timings
        missed = [p for p in networks if p.key in timings and not timings[p.key].calm_visits]
        if len(missed) <= _NETWORKS_A_SITTING // 4:
            return
        yield _split(missed, _NETWORKS_A_SITTING)[0]


def _split(probes: list[Probe], most: int) -> list[list[Probe]]:
    """Split the probes into equal groups of at most `most`."""
    count = math.ceil(len(probes) / most)
    return [probes[start::count] for start in range(count)]


def probe_subject(probe: Probe, conditions: Conditions) -> Subject:
    """Write a probe's model, and return it as a subject."""
    content, feeds = write_probe(probe, get_runtime(conditions.runtime), conditions.precision)
    kind: ModelKind = "probe" if probe.role == "single" else "network"
    return Subject(probe.key, kind, ModelFile("probe", feeds[0].shape, content, feeds))


def _written(probe: Probe, table: OperatorTable) -> tuple[Subject, Traced]:
    """Return a probe as a subject, with the trace of its operators."""
    header = table.header
    subject = probe_subject(probe, header.conditions)
    file = subject.source
    assert isinstance(file, ModelFile)
    tracer = get_runtime(header.conditions.runtime).module("tracer")
    layers = tracer.trace(file.content, file.feeds, header.is_blocked)
    return subject, Traced(probe.key, probe.role, [each.operator.unnamed for each in layers])


def _loaded(bench: Bench, subjects: list[Subject], kept: Sequence[Subject]) -> dict[str, str]:
    """Load the subjects, and return the cause of each failure by key.

    A few failures are tolerated, because an older runtime may lack an operator.
    """
    failures: dict[str, str] = {}
    for subject in subjects:
        try:
            bench.load(subject)
        except ModelError as error:
            failures[subject.key] = error.cause
            if error.key != subject.key or len(failures) > _MOST_FAILURES * len(subjects):
                raise
            bench.keep_only([*kept, *(each for each in subjects if each.key not in failures)])
    return failures
