"""A table in memory. Every figure derives from its records."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import TypeVar, get_args

import numpy as np

from lutnas._util.shell import command
from lutnas.backends import backend_of
from lutnas.conditions import defaults_on, join_backends
from lutnas.lut_data import journal
from lutnas.lut_data.records import (
    DEFAULT_CLASSES,
    DEFAULT_RESOLUTION,
    DEFAULT_SPACE,
    Done,
    Given,
    Header,
    Interval,
    Network,
    Prior,
    Reading,
    Record,
    Role,
    Sample,
    Sitting,
    Visit,
)
from lutnas.lut_data.summary import Floats, Summary, retest_errors, summarise
from lutnas.spaces import Architecture

T = TypeVar("T")

_QUICK_REFERENCES = 2


class TableKind(StrEnum):
    MEASURED = "measured"  # blocks, calibrated on whole networks
    QUICK = "quick"  # a few whole networks
    IMPORTED_BLOCKS = "imported blocks"
    IMPORTED_NETWORKS = "imported networks"
    UNFINISHED = "unfinished"  # it predicts nothing yet

    @property
    def is_networks_only(self) -> bool:
        return self in (TableKind.QUICK, TableKind.IMPORTED_NETWORKS)


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    header: Header
    records: list[Record]

    @classmethod
    def read(cls, path: Path) -> "Table":
        return cls(path, journal.read_header(path), journal.read_records(path))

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

    @cached_property
    def visits(self) -> list[Visit]:
        return self._all(Visit)

    @cached_property
    def done(self) -> set[str]:
        """Return the keys of the blocks, and the strings of the networks, that are finished."""
        finished = {record.model for record in self.records if isinstance(record, Done)}
        return finished & {visit.model for visit in self.visits}

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.visits)

    @cached_property
    def retest_errors(self) -> Floats:
        networks = [*self.networks("calibration"), *self.networks("test")] or self.networks("quick")
        return retest_errors(self.visits, map(str, networks))

    @cached_property
    def retest_error(self) -> float:
        return float(np.abs(self.retest_errors).mean()) if len(self.retest_errors) else 0.0

    @property
    def drift(self) -> float:
        """Return how much the reference networks' raw times rose from the run's first half.

        A result of 0.02 means that they were 2% slower in the second half.
        """
        ratios = []
        for key in map(str, self.references):
            times = [median(visit.ms) for visit in self.visits if visit.model == key]
            if half := len(times) // 2:
                ratios.append(median(times[half:]) / median(times[:half]))
        return median(ratios) - 1 if ratios else 0.0

    @property
    def sittings(self) -> list[Sitting]:
        return self._all(Sitting)

    @property
    def readings(self) -> list[Reading]:
        return self._all(Reading)

    @property
    def backend(self) -> str:
        """Return the providers or delegates that really ran."""
        return join_backends(sitting.backend for sitting in self.sittings)

    @property
    def planned(self) -> list[Network]:
        return self._all(Network)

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
    def given(self) -> list[Given]:
        return self._all(Given)

    @property
    def priors(self) -> list[Prior]:
        return self._all(Prior)

    @property
    def samples(self) -> list[Sample]:
        return self._all(Sample)

    @property
    def interval(self) -> Interval | None:
        return next(iter(self._all(Interval)), None)

    @cached_property
    def lack(self) -> str | None:
        """Describe in words what a full profile has yet to measure. Return None if nothing."""
        header = self.header
        if not any(self.done.issuperset(sample.blocks) for sample in self.samples):
            keys = [block.key for block in header.space.blocks(header.resolution, header.classes)]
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

    def _all(self, kind: type[T]) -> list[T]:
        return [record for record in self.records if isinstance(record, kind)]


def nearest_resolution(known: Iterable[int], wanted: int) -> int:
    """Return the known resolution that is closest to `wanted` by ratio."""
    return min(known, key=lambda each: abs(math.log(each / wanted)))


def profile_command(header: Header) -> str:
    """Return the command that makes or completes this table."""
    conditions = header.conditions
    defaults = {
        "space": DEFAULT_SPACE,
        "resolution": header.space.table_resolution(DEFAULT_RESOLUTION),
        "classes": DEFAULT_CLASSES,
    }
    defaults |= defaults_on(conditions.hardware)
    options: dict[str, object] = {
        "device": header.name,
        "space": header.space.name,
        "resolution": header.resolution,
        "classes": header.classes,
        **conditions.settings,
    }
    given = {key: value for key, value in options.items() if value != defaults.get(key)}
    # A hash stands for the user's own library, or for a runner, which is remembered.
    backend = backend_of(conditions)
    if conditions.runtime_version.startswith("sha256-") and backend and not backend.runner:
        given["runtime_lib"] = "YOUR_LIBRARY"
    return command("profile", given)
