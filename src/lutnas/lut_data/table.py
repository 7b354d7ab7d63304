"""A table in memory. Every figure derives from its raw visits."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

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
    def drift(self) -> float:
        """The reference networks' raw times, in the second half of the run over the first."""
        ratios = []
        for key in map(str, self.networks("reference")):
            times = [median(visit.ms) for visit in self.visits if visit.model == key]
            if half := len(times) // 2:
                ratios.append(median(times[half:]) / median(times[:half]))
        return median(ratios) - 1 if ratios else 0.0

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
    on_phone = conditions.hardware.kind == "android"
    options = {
        "device": (header.name, None),
        "space": (header.space.name, "mbv3-large"),
        "resolution": (header.resolution, 224),
        "classes": (header.classes, 1000),
        "runtime": (conditions.runtime, None),
        "threads": (conditions.threads, 1),
        "accelerator": (conditions.accelerator, "cpu" if on_phone else conditions.accelerator),
        "cores": (conditions.cores, "big" if on_phone else "any"),
        "precision": (conditions.precision, "fp32"),
        "batch": (conditions.batch, 1),
    }
    words = [f"--{k} {shlex.quote(str(v))}" for k, (v, default) in options.items() if v != default]
    if conditions.runtime_version.startswith("sha256-") and conditions.accelerator == "cpu":
        # A hash stands for the user's own library, or for a runner, which is remembered.
        words += ["--runtime-lib YOUR_LIBRARY"] * (conditions.runtime in ("litert", "onnxruntime"))
    return " ".join(["lutnas profile", *words])
