"""What a table is made of: one header, then records in the order that they happened."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, asdict, dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from lutnas._util.shell import command
from lutnas.backends import backend_of
from lutnas.conditions import Conditions, defaults_on
from lutnas.graph.operator import Operator
from lutnas.graph.probes import Role as ProbeRole
from lutnas.spaces import Space
from lutnas.spaces.donors import DonorSpace

CSV_VERSION = 1  # of the exported rows
CUTOUT_ROLE = "cutout"  # in those rows
DEFAULT_SPACE = "donors"  # its networks have pretrained weights
DEFAULT_RESOLUTION = 224
DEFAULT_CLASSES = 1000

_SHORTEST_MS = 1e-7
_LONGEST_MS = 1e8

Role = Literal["reference", "calibration", "test", "quick"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Header(ABC):
    """A table's first line: its name, the conditions of its timings, and what it times."""

    FORMAT: ClassVar[str]
    FOLDER: ClassVar[str]  # for new tables, inside the store

    name: str
    conditions: Conditions
    _: KW_ONLY
    created: str
    imported: bool = False

    @property
    @abstractmethod
    def identity(self) -> tuple[object, ...]:
        """What tells this table from the others. Stored files are named after its hash."""

    @property
    @abstractmethod
    def contents(self) -> str:
        """What the table times, in words."""

    @property
    @abstractmethod
    def _content_options(self) -> dict[str, object]:
        """The options of `profile` that ask for these contents, where no default does."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def profile_command(self, quick: bool = False, force: bool = False) -> str:
        """Return the command that makes or completes this table."""
        conditions = self.conditions
        options = {"device": self.name, **self._content_options}
        backend = backend_of(conditions)
        defaults = defaults_on(conditions.hardware)
        if backend:
            defaults["precision"] = backend.precisions[0]
        options |= _without(defaults, conditions.settings)
        # A hash stands for the user's own library, or for a runner, which is remembered.
        if conditions.runtime_version.startswith("sha256-") and backend and not backend.runner:
            options["runtime_lib"] = "YOUR_LIBRARY"
        flags = {"operators": isinstance(self, OperatorHeader), "quick": quick, "force": force}
        words = [f"--{flag}" for flag, is_set in flags.items() if is_set]
        return " ".join([command("profile", options), *words])

    def __str__(self) -> str:
        return f"{self.name}: {self.contents}, {self.conditions}"


@dataclass(frozen=True)
class BlockHeader(Header):
    """The header of a table of one space's blocks, which predicts that space's networks."""

    FORMAT = "lutnas-table"
    FOLDER = ""

    space: Space
    resolution: int
    classes: int

    @property
    def identity(self) -> tuple[object, ...]:
        return self.name, self.conditions, self.space, self.resolution, self.imported

    @property
    def contents(self) -> str:
        if isinstance(self.space, DonorSpace):  # one table serves all of its resolutions
            return self.space.name
        return f"{self.space.name} at {self.resolution} px"

    @property
    def _content_options(self) -> dict[str, object]:
        defaults = {
            "space": DEFAULT_SPACE,
            "resolution": self.space.table_resolution(DEFAULT_RESOLUTION),
            "classes": DEFAULT_CLASSES,
        }
        own = {"space": self.space.name, "resolution": self.resolution, "classes": self.classes}
        return _without(defaults, own)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"space": self.space.to_dict()}


@dataclass(frozen=True)
class OperatorHeader(Header):
    """The header of a table of operators, which predicts anyone's model file."""

    FORMAT = "lutnas-operators"
    FOLDER = "operators"  # in which older releases never look

    @property
    def identity(self) -> tuple[object, ...]:
        return self.name, self.conditions, self.imported

    @property
    def contents(self) -> str:
        return "operators"

    @property
    def _content_options(self) -> dict[str, object]:
        return {}

    @property
    def is_blocked(self) -> bool:
        """Whether ONNX Runtime keeps channels in blocks on this hardware."""
        return self.conditions.hardware.is_x86


def _without(defaults: dict[str, object], options: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in options.items() if value != defaults[key]}


@dataclass(frozen=True)
class Network:
    """A whole network that the profile times, and its role."""

    arch: str
    role: Role


@dataclass(frozen=True)
class ProbeCount:
    """How many probes a table of operators must have tried to be complete."""

    probes: int


@dataclass(frozen=True)
class Traced:
    """The operators that the runtime runs for a probe."""

    model: str
    role: ProbeRole
    operators: list[Operator]

    def __post_init__(self) -> None:
        if not self.operators or not all(each.is_sound for each in self.operators):
            raise ValueError("`operators` must be listed, with counts from 0 to a trillion")


@dataclass(frozen=True)
class Cutout:
    """An operator that was cut from a user's model and timed alone, at the table's pace."""

    model: str  # a hash of what another operator must match
    operator: Operator
    ms: float

    def __post_init__(self) -> None:
        if not (self.operator.is_sound and 0 < self.ms < _LONGEST_MS):
            raise ValueError("a cutout needs counts from 0 to a trillion, and a time above zero")


@dataclass(frozen=True)
class Sitting:
    """The start of a stretch of visits to models that were loaded together."""

    sitting: int
    started: str
    backend: str
    system: str = ""
    lutnas: str = ""  # the release that wrote the models


@dataclass(frozen=True)
class Visit:
    """Back-to-back warm calls of one model, `at` seconds into a sitting.

    In every record, `model` is an architecture, or the key of a block or a probe.
    """

    model: str
    sitting: int
    at: float
    ms: list[float]
    core: int | None = None  # only our agent tells it

    def __post_init__(self) -> None:
        if not self.ms or not all(_SHORTEST_MS < call < _LONGEST_MS for call in self.ms):
            raise ValueError("a visit's `ms` must be times from a nanosecond to a day")
        if not abs(self.at) < 1e9:
            raise ValueError("a visit's `at` must be a number of seconds")


@dataclass(frozen=True)
class Reading:
    """A phone's heat and charge before the visits from `at` on."""

    sitting: int
    at: float
    thermal_status: int | None = None
    hottest_c: float | None = None
    battery_c: float | None = None
    battery_percent: int | None = None


@dataclass(frozen=True)
class Done:
    """Marks a model that needs no more visits."""

    model: str


@dataclass(frozen=True)
class Failure:
    model: str
    error: str


@dataclass(frozen=True)
class Sample:
    """The blocks to measure so that the table may estimate the others."""

    blocks: list[str]


@dataclass(frozen=True)
class Prior:
    """Another device's block costs, copied in so that the table predicts the same anywhere."""

    source: str
    costs_ms: dict[str, float]


@dataclass(frozen=True)
class Given:
    """An imported latency of a block, a network or a probe."""

    model: str
    ms: float
    estimated: bool | None = None

    def __post_init__(self) -> None:
        if not 0 < self.ms < math.inf:
            raise ValueError("a latency must be above zero")


@dataclass(frozen=True)
class Interval:
    """The 90% interval that imported blocks were exported with."""

    half_width: float
    doubt_ms: float
    fastest_pace: float = 1.0
    slowest_pace: float = 1.0


PlanRecord = Network | Sample | Prior | ProbeCount  # written before anything is timed
Record = (
    PlanRecord | Traced | Cutout | Sitting | Visit | Reading | Done | Failure | Given | Interval
)
