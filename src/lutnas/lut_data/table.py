"""A table in memory. Every figure derives from its raw visits."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lutnas.conditions import join_backends
from lutnas.lut_data import journal
from lutnas.lut_data.records import Done, Header, Network, Record, Role, Sitting, Visit
from lutnas.lut_data.summary import Floats, Summary, retest_errors, summarise
from lutnas.spaces import Architecture


@dataclass(frozen=True)
class Table:
    path: Path
    header: Header
    records: list[Record]

    @classmethod
    def read(cls, path: Path) -> "Table":
        return cls(path, journal.read_header(path), journal.read_records(path))

    @cached_property
    def visits(self) -> list[Visit]:
        return [record for record in self.records if isinstance(record, Visit)]

    @cached_property
    def done(self) -> set[str]:
        """The keys of the blocks, and the strings of the networks, that are fully measured."""
        finished = {record.model for record in self.records if isinstance(record, Done)}
        return finished & {visit.model for visit in self.visits}

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.visits)

    @cached_property
    def retest_errors(self) -> Floats:
        networks = [*self.networks("calibration"), *self.networks("test")]
        return retest_errors(self.visits, map(str, networks))

    @property
    def sittings(self) -> list[Sitting]:
        return [record for record in self.records if isinstance(record, Sitting)]

    @property
    def backend(self) -> str:
        """The providers or delegates that really ran."""
        return join_backends(sitting.backend for sitting in self.sittings)

    @property
    def planned(self) -> list[Network]:
        return [record for record in self.records if isinstance(record, Network)]

    def networks(self, role: Role) -> list[Architecture]:
        """The fully measured networks that have this role."""
        return [
            Architecture.parse(network.arch, self.header.space)
            for network in self.planned
            if network.role == role and network.arch in self.done
        ]


def profile_command(header: Header) -> str:
    """The command that makes or completes this table."""
    conditions = header.conditions
    options = {
        "device": (header.name, None),
        "space": (header.space.name, "mbv3-large"),
        "resolution": (header.resolution, 224),
        "classes": (header.classes, 1000),
        "runtime": (conditions.runtime, None),
        "threads": (conditions.threads, 1),
        "cores": (conditions.cores, "any"),
        "precision": (conditions.precision, "fp32"),
        "batch": (conditions.batch, 1),
    }
    words = [f"--{k} {shlex.quote(str(v))}" for k, (v, default) in options.items() if v != default]
    return " ".join(["lutnas profile", *words])
