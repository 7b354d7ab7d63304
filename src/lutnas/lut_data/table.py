"""A table in memory. Every figure derives from its records."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Self, TypeVar, get_args

import numpy as np

from lutnas.conditions import join_backends
from lutnas.errors import InputError
from lutnas.lut_data import journal
from lutnas.lut_data.records import (
    BlockHeader,
    Done,
    Failure,
    Given,
    Header,
    Interval,
    Network,
    OperatorHeader,
    Prior,
    ProbeCount,
    Reading,
    Record,
    Role,
    Sample,
    Sitting,
    Traced,
    Visit,
)
from lutnas.lut_data.summary import Floats, Summary, retest_errors, summarise
from lutnas.spaces import Architecture
from lutnas.spaces.donors import DonorSpace

T = TypeVar("T")

_QUICK_REFERENCES = 2


class TableKind(StrEnum):
    MEASURED = "measured"  # blocks or operators, calibrated on whole networks
    QUICK = "quick"  # a few whole networks
    IMPORTED_BLOCKS = "imported blocks"
    IMPORTED_NETWORKS = "imported networks"
    IMPORTED_OPERATORS = "imported"
    UNFINISHED = "unfinished"  # it predicts nothing yet

    @property
    def is_networks_only(self) -> bool:
        return self in (TableKind.QUICK, TableKind.IMPORTED_NETWORKS)


@dataclass(frozen=True, eq=False)
class Table(ABC):
    """The timings of a table, whether they are of blocks or of operators."""

    path: Path
    header: Header
    records: list[Record]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.of(path, journal.read_header(path), journal.read_records(path))

    @classmethod
    def of(cls, path: Path, header: Header, records: list[Record]) -> Self:
        """Return the class of table that the header describes, which must be a `cls`."""
        table: Table
        if isinstance(header, BlockHeader):
            table = BlockTable(path, header, records)
        else:
            assert isinstance(header, OperatorHeader)
            table = OperatorTable(path, header, records)
        if not isinstance(table, cls):
            raise InputError(f"{path} is a table of {header.contents}. Give another.")
        return table

    @property
    @abstractmethod
    def kind(self) -> TableKind:
        """Where the table's figures come from, or that it is unfinished."""

    @property
    @abstractmethod
    def reference_keys(self) -> list[str]:
        """The networks that are timed throughout a profile, to follow the device's pace."""

    @property
    @abstractmethod
    def _retested_keys(self) -> list[str]:
        """The networks whose timings show how repeatable a measurement is."""

    def all(self, kind: type[T]) -> list[T]:
        return [record for record in self.records if isinstance(record, kind)]

    @cached_property
    def visits(self) -> list[Visit]:
        return self.all(Visit)

    @property
    def sittings(self) -> list[Sitting]:
        return self.all(Sitting)

    @property
    def readings(self) -> list[Reading]:
        return self.all(Reading)

    @property
    def given(self) -> list[Given]:
        return self.all(Given)

    @property
    def backend(self) -> str:
        """Return the providers or delegates that really ran."""
        return join_backends(sitting.backend for sitting in self.sittings)

    @cached_property
    def done(self) -> set[str]:
        """Return the keys of the blocks, networks and probes whose timing is finished."""
        finished = {record.model for record in self.all(Done)}
        return finished & {visit.model for visit in self.visits}

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.visits)

    @cached_property
    def retest_errors(self) -> Floats:
        return retest_errors(self.visits, self._retested_keys)

    @cached_property
    def retest_error(self) -> float:
        return float(np.abs(self.retest_errors).mean()) if len(self.retest_errors) else 0.0

    @property
    def drift(self) -> float:
        """Return how much the reference networks' raw times rose from the run's first half.

        A result of 0.02 means that they were 2% slower in the second half.
        """
        ratios = []
        for key in self.reference_keys:
            times = [median(visit.ms) for visit in self.visits if visit.model == key]
            if half := len(times) // 2:
                ratios.append(median(times[half:]) / median(times[:half]))
        return median(ratios) - 1 if ratios else 0.0


@dataclass(frozen=True, eq=False)
class BlockTable(Table):
    """A table of one space's blocks, and of whole networks that are made of them."""

    header: BlockHeader

    @cached_property
    def kind(self) -> TableKind:
        """Return what kind of table this is.

        A quick table stays quick until the full profile that follows it is complete.
        """
        if self.header.imported:
            has_networks = any("/" in each.model for each in self.given)
            return TableKind.IMPORTED_NETWORKS if has_networks else TableKind.IMPORTED_BLOCKS
        if not self.lack:
            return TableKind.MEASURED
        quick = [network.arch for network in self.planned if network.role == "quick"]
        return TableKind.QUICK if quick and self.done.issuperset(quick) else TableKind.UNFINISHED

    @property
    def is_calibrated(self) -> bool:
        """Whether its sums were calibrated on whole networks, here or before an export."""
        return self.kind is not TableKind.IMPORTED_BLOCKS or self.interval is not None

    @property
    def reference_keys(self) -> list[str]:
        return [str(arch) for arch in self.references]

    @property
    def _retested_keys(self) -> list[str]:
        networks = [*self.networks("calibration"), *self.networks("test")] or self.networks("quick")
        return [str(arch) for arch in networks]

    @property
    def planned(self) -> list[Network]:
        return self.all(Network)

    def networks(self, role: Role) -> list[Architecture]:
        """Return the fully measured networks that have this role."""
        return [
            Architecture.parse(network.arch, self.header.space)
            for network in self.planned
            if network.role == role and network.arch in self.done
        ]

    @property
    def references(self) -> list[Architecture]:
        return self.networks("reference") or self.networks("quick")[:_QUICK_REFERENCES]

    @property
    def priors(self) -> list[Prior]:
        return self.all(Prior)

    @property
    def samples(self) -> list[Sample]:
        return self.all(Sample)

    @property
    def interval(self) -> Interval | None:
        return next(iter(self.all(Interval)), None)

    @cached_property
    def lack(self) -> str | None:
        """Describe in words what a full profile has yet to measure. Return None if nothing."""
        header = self.header
        if not any(self.done.issuperset(sample.blocks) for sample in self.samples):
            blocks = header.space.blocks(header.resolution, header.classes)
            if isinstance(header.space, DonorSpace):  # an older table lacks the newer rewrites
                blocks = header.space.operators(header.resolution)
            keys = [block.key for block in blocks]
            if self.samples:
                keys = self.samples[-1].blocks
            if missing := [key for key in keys if key not in self.done]:
                return f"{len(missing)} of its {len(keys)} blocks, such as {missing[0]}"
        networks = [network.arch for network in self.planned if network.role != "quick"]
        if not networks or not self.done.issuperset(networks):
            return "the whole networks that calibrate it"
        return None

    @cached_property
    def network_timings(self) -> list[tuple[Architecture, float]]:
        """Return the latencies in a table of networks only. Other kinds of table give none."""
        if self.kind is TableKind.IMPORTED_NETWORKS:
            space = self.header.space
            return [(Architecture.parse(each.model, space), each.ms) for each in self.given]
        quick = self.networks("quick") if self.kind is TableKind.QUICK else []
        return [(arch, self.summary[str(arch)]) for arch in quick]

    @property
    def timed_networks(self) -> list[tuple[Architecture, float]]:
        """Return every timed network with its latency, whatever its role."""
        if self.header.imported:
            return self.network_timings
        archs = dict.fromkeys(arch for role in get_args(Role) for arch in self.networks(role))
        return [(arch, self.summary[str(arch)]) for arch in archs]

    @cached_property
    def resolutions(self) -> list[int]:
        timed = {arch.resolution for arch, _ in self.network_timings}
        return sorted({self.header.resolution, *map(self.header.space.table_resolution, timed)})

    def nearest_resolution(self, wanted: int) -> int:
        return nearest_resolution(self.resolutions, wanted)


@dataclass(frozen=True, eq=False)
class OperatorTable(Table):
    """A table of probes: the operators that the runtime runs for each, and its whole time."""

    header: OperatorHeader

    @cached_property
    def kind(self) -> TableKind:
        """Return what kind of table this is.

        It is whole once its smallest plan is, so that it stays in use while it is enlarged.
        """
        smallest_plan = min((each.probes for each in self.all(ProbeCount)), default=1)
        if len(self.tried) < smallest_plan:
            return TableKind.UNFINISHED
        return TableKind.IMPORTED_OPERATORS if self.header.imported else TableKind.MEASURED

    @property
    def reference_keys(self) -> list[str]:
        return [probe.model for probe, _ in self.timed if probe.role == "reference"]

    @property
    def _retested_keys(self) -> list[str]:
        return [probe.model for probe, _ in self.timed if probe.role != "single"]

    @property
    def probe_count(self) -> int:
        return max((each.probes for each in self.all(ProbeCount)), default=0)

    @cached_property
    def tried(self) -> set[str]:
        """Return the keys of the probes that were timed, imported, or refused by the runtime."""
        return {each.model for each in self.records if isinstance(each, Done | Failure | Given)}

    @cached_property
    def timed(self) -> list[tuple[Traced, float]]:
        """Return each finished or imported probe with its latency in ms."""
        times = {model: self.summary[model] for model in self.done}
        times |= {each.model: each.ms for each in self.given}
        traced = {each.model: each for each in self.all(Traced)}
        return [(each, times[model]) for model, each in traced.items() if model in times]


def nearest_resolution(known: Iterable[int], wanted: int) -> int:
    """Return the known resolution that is closest to `wanted` by ratio."""
    return min(known, key=lambda each: abs(math.log(each / wanted)))
