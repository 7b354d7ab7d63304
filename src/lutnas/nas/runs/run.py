"""A run's folder, and the frozen description in its run.json. Reading that needs no torch."""

import csv
import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec

from lutnas._util.files import read_text, write_whole
from lutnas._util.format_version import check_version, undamaged
from lutnas.errors import InputError
from lutnas.images.catalogue import FULL_WHITE, Fit, Reading
from lutnas.images.collection import Images
from lutnas.images.split import Data
from lutnas.nas.pretrained.stock import credits
from lutnas.nas.runs.donor_plan import DonorPlan
from lutnas.nas.training.settings import Settings
from lutnas.results import Attempt
from lutnas.spaces import Architecture, Domain, Space
from lutnas.spaces.definition import read_record
from lutnas.spaces.donors import DonorSpace

FORMAT = "lutnas-run"
VERSION = 3
DESCRIPTION = "run.json"
METRICS_VERSION = 1
FROM_RUN = "the run "
CALIBRATION_IMAGES = 2000
HELD_OUT = 256  # the most images that a run from donors holds out, to judge subnets by
TARGET_REPEATS = 4  # a teacher costs more for an image than a student, so its targets are reused
_MOST_CACHED_BYTES = 100 * 2**20  # of each kind of image, where they are not compressed
_MOST_CACHED_PHOTOS = 4000
_CURVES = [
    "step",
    "seconds",
    "loss",
    "mask_rate_percent",
    "smallest_accuracy_percent",
    "largest_accuracy_percent",
]


@dataclass(frozen=True)
class _Stored:
    space: Space
    resolution: int
    classes: list[str]
    recipe: str
    settings: Settings
    data_fingerprint: str
    request: dict[str, Any]
    family: list[str]
    started_from: str | None
    plan: DonorPlan | None = None
    white_level: Literal[1, 255, 4095, 65535] | None = None
    fit: Fit = "crop"
    tried: list[Attempt] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Run(ABC):
    """A training job, with everything decided. It resumes as it is, whatever the defaults become.

    `family` lists the only subnets that are trained, and is empty when all are.
    """

    folder: Path
    domain: Domain
    classes: list[str]
    recipe: str
    settings: Settings
    data_fingerprint: str
    request: dict[str, Any]  # the options that were given
    started_from: str | None
    family: list[Architecture] = field(default_factory=list)
    white_level: int | None = None  # of images of over 8 bits
    fit: Fit = "crop"
    tried: list[Attempt] = field(default_factory=list)  # to choose the recipe
    reasons: list[str] = field(default_factory=list)

    calibration_images: ClassVar[int]  # that measure a subnet's batch-norm statistics

    @property
    @abstractmethod
    def trained_domain(self) -> Domain:
        """The part of the domain that has weights."""

    @property
    @abstractmethod
    def image_side(self) -> int:
        """The side of the decoded images."""

    @property
    @abstractmethod
    def most_cached(self) -> int:
        """How many of its training images the folder may keep."""

    @abstractmethod
    def credits(self, arch: Architecture) -> dict[str, str]:
        """Return the names of the pretrained networks behind a subnet, by role."""

    @abstractmethod
    def _landmarks(self) -> list[Architecture]: ...

    @property
    def landmarks(self) -> dict[str, Architecture]:
        return dict(zip(("smallest", "medium", "largest"), self._landmarks(), strict=True))

    def subnet(self, text: str) -> Architecture:
        """Return the subnet called smallest, medium or largest, or the one that is spelled out."""
        return self.landmarks.get(text) or Architecture.parse(text, self.trained_domain.space)

    @property
    def method(self) -> str:
        """The name of how it trains: its recipe's, or that of one of MatchNAS's baselines."""
        return self.settings.method if self.recipe == "matchnas" else self.recipe

    @property
    def imitates(self) -> bool:
        """Whether its teacher is the model of `--from`, whose classes and answers it keeps."""
        return "original" in self.request

    @property
    def reading(self) -> Reading:
        """The settings that read other images in the same way as the training images."""
        layout = self.request.get("layout")
        column = self.request.get("label_column")
        return Reading(layout, column, self.white_level or FULL_WHITE, self.fit)

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def samples(self) -> Path:
        return self.folder / "images.safetensors"

    @property
    def seen(self) -> Path:
        return self.folder / "seen.safetensors"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.csv"

    @property
    def skipped(self) -> Path:
        return self.folder / "skipped.csv"

    @property
    def digest(self) -> str:
        """The hash of run.json, which is the same for runs with the same description."""
        return hashlib.sha256((self.folder / DESCRIPTION).read_bytes()).hexdigest()

    def read_metrics(self) -> dict[str, list[float | None]]:
        """Return the numbers in metrics.csv, by column."""
        if not self.metrics.exists():
            raise InputError(f"{self.folder} has no curves yet. Let `lutnas train` go on.")
        lines = read_text(self.metrics).splitlines()
        with undamaged(self.metrics, "Restore it from a copy."):
            rows = list(csv.DictReader(lines))
            if not rows:
                raise ValueError("no rows")
            check_version(
                self.metrics, "metrics format", int(rows[0]["format_version"]), METRICS_VERSION
            )
            return {c: [float(row[c]) if row[c] else None for row in rows] for c in _CURVES}

    def write(self) -> None:
        text = json.dumps(self._fields(), indent=1)
        write_whole({self.folder / DESCRIPTION: f"{text}\n".encode()})

    def _fields(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "space": self.domain.space.to_dict(),
            "resolution": self.domain.resolution,
            "classes": self.classes,
            "recipe": self.recipe,
            "settings": asdict(self.settings),
            "data_fingerprint": self.data_fingerprint,
            "request": self.request,
            "family": list(map(str, self.family)),
            "started_from": self.started_from,
            "plan": None,
            "white_level": self.white_level,
            "fit": self.fit,
            "tried": list(map(asdict, self.tried)),
            "reasons": self.reasons,
        }

    @staticmethod
    def read(folder: Path) -> "Run":
        path = folder / DESCRIPTION
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. Give the --out folder of `lutnas train`."
            ) from None
        with undamaged(path, "Restore it from a copy."):
            fields = json.loads(data)
            if fields["format"] != FORMAT:
                raise ValueError("not a run")
            check_version(path, f"format {FORMAT}", fields["version"], VERSION)
            if fields["version"] < 3:
                is_taught = fields.get("plan") and fields["settings"]["teacher"]
                fields["recipe"] = "distil" if is_taught else "matchnas"
            stored = read_record(_Stored, fields)
            common: dict[str, Any] = {
                "folder": folder,
                "domain": Domain(stored.space, stored.resolution, len(stored.classes)),
                "classes": stored.classes,
                "recipe": stored.recipe,
                "settings": stored.settings,
                "data_fingerprint": stored.data_fingerprint,
                "request": stored.request,
                "started_from": stored.started_from,
                "family": [Architecture.parse(text, stored.space) for text in stored.family],
                "white_level": stored.white_level,
                "fit": stored.fit,
                "tried": stored.tried,
                "reasons": stored.reasons,
            }
        return DonorRun(**common, plan=stored.plan) if stored.plan else SupernetRun(**common)


@dataclass(frozen=True, kw_only=True)
class SupernetRun(Run):
    """A run that trains a supernet of our own, at one resolution."""

    calibration_images = CALIBRATION_IMAGES

    @property
    def trained_domain(self) -> Domain:
        return self.domain

    @property
    def image_side(self) -> int:
        return self.domain.resolution

    @property
    def most_cached(self) -> int:
        return min(CALIBRATION_IMAGES, self.most_uncompressed)

    @property
    def most_uncompressed(self) -> int:
        return _MOST_CACHED_BYTES // (3 * self.image_side**2)

    @property
    def is_continued(self) -> bool:
        """Whether it began from an earlier run, whose subnets depend on the channels' order."""
        return (self.started_from or "").startswith(FROM_RUN)

    def credits(self, arch: Architecture) -> dict[str, str]:
        return credits(self.started_from, self.settings.teacher)

    def subnet(self, text: str) -> Architecture:
        arch = super().subnet(text)
        if arch.resolution != self.image_side:
            raise InputError(f"{text} is not at the run's resolution. Write r{self.image_side}.")
        return arch

    def _landmarks(self) -> list[Architecture]:
        """Return the paper's three subnets, or three of a narrowed family."""
        if self.family:
            family = sorted(self.family, key=lambda arch: arch.macs(self.domain.classes))
            return [family[0], family[len(family) // 2], family[-1]]
        space = self.domain.space
        smallest = Architecture.smallest(space, self.image_side)
        largest = Architecture.largest(space, self.image_side)
        return [smallest, space.medium(self.image_side), largest]


@dataclass(frozen=True, kw_only=True)
class DonorRun(Run):
    """A run that trains pretrained donors, each over a range of resolutions."""

    plan: DonorPlan

    calibration_images = 320

    @property
    def space(self) -> DonorSpace:
        assert isinstance(self.domain.space, DonorSpace)
        return self.domain.space

    @property
    def trained_domain(self) -> Domain:
        return replace(self.domain, space=self.plan.trained_space(self.space))

    @property
    def image_side(self) -> int:
        return self.plan.image_side

    @property
    def most_cached(self) -> int:
        return min(_MOST_CACHED_PHOTOS, most_taught(self.settings))

    def credits(self, arch: Architecture) -> dict[str, str]:
        return self.plan.credits(arch.donor, self.settings.teacher)

    def _landmarks(self) -> list[Architecture]:
        first, last = self.plan.students[0], self.plan.students[-1]
        resolutions = last.resolutions(self.space)
        middle = resolutions[(len(resolutions) - 1) // 2]
        ends = [(first.donor, first.lowest), (last.donor, middle), (last.donor, last.highest)]
        return [self.space.chain(*each).whole for each in ends]

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {"plan": msgspec.to_builtins(self.plan)}


def held_out_of(data: Data) -> Images:
    """Return the unlabelled images that no step trains on."""
    others = data.unlabelled
    return others[: min(HELD_OUT, len(others) // 6)]


def most_taught(settings: Settings) -> int:
    """Return how many images a teacher may label for donors, so that each is shown a few times."""
    shown = settings.total_steps * settings.batch * (1 + settings.mu)
    return max(shown // TARGET_REPEATS, 4 * HELD_OUT)


def earlier_run(init: str) -> Run | None:
    """Return the run in the folder that `init` names, or None if it names no run."""
    return Run.read(Path(init)) if Path(init, DESCRIPTION).is_file() else None
