"""Which donors a run trains, and at which resolutions."""

from collections.abc import Callable, Sequence

from msgspec import Struct, field

from lutnas.nas.pretrained.stock import STOCK, credits, pays_from
from lutnas.spaces import Architecture
from lutnas.spaces.donors import DonorSpace

Fits = Callable[[Architecture], bool]  # whether a network meets a budget

MOST_ENLARGED = 2  # a donor sees more in a small image that is enlarged
FEATURE_TARGETS = 64
LEAST_CROP = 0.75  # of the side
LEAST_GENTLE_CROP = 0.95  # where the edges tell the classes
BETAS = (0.8, 0.95)  # Adam's, whose memory must be short in a run of a few hundred steps
_USUAL = (128, 224)  # the resolutions of the user's own donor, in a run with no budgets
_CLOSE_CALL = 1.15  # within this of where a donor begins to pay, the smaller one is trained too
_BELOW = 0.85  # train down to this share of the resolution, in case the device gets slower
_ABOVE = 1.15  # train up to this multiple of the resolution, where a gentle rewrite fits
_BEYOND = 1.34  # a donor also serves resolutions this far outside its trained range
_EARLY_STRIDE = 8
_LAYER_DECAY = 0.2  # of the learning rate, from the classifier to the stem


class Student(Struct, frozen=True):
    """A donor that is trained, from its `lowest` resolution to its `highest`."""

    donor: str
    source: str
    lowest: int
    highest: int
    rate_factor: float = 1.0  # on the run's learning rate
    origin: str | None = None  # the pretrained network behind a `source` that is an earlier run

    @property
    def pretrained(self) -> str:
        return self.origin or self.source

    def resolutions(self, space: DonorSpace) -> list[int]:
        return [each for each in space.resolutions if self.lowest <= each <= self.highest]


class DonorPlan(Struct, frozen=True):
    """What a run from donors trains.

    `image_side` is that of the decoded images, from which every view is cut. With `is_frozen`,
    batch norm keeps the donors' statistics. `feature_targets` is how many of
    the teacher's features the students learn to predict.
    """

    students: list[Student] = field(name="pupils")
    image_side: int
    is_frozen: bool
    feature_targets: int = field(name="hints")
    least_crop: float = LEAST_CROP

    def trained_space(self, space: DonorSpace) -> DonorSpace:
        """Return the part of the space that has weights."""
        highest = _BEYOND * max(each.highest for each in self.students)
        return space.only([each.donor for each in self.students], highest)

    def has_trained(self, donor: str, resolution: int) -> bool:
        student = self.student(donor)
        return student.lowest <= resolution <= student.highest

    def serves(self, donor: str, resolution: int) -> bool:
        """Return whether to score a donor at this resolution. The smallest takes all low ones."""
        student = self.student(donor)
        lowest = 0 if student is self.students[0] else student.lowest / _BEYOND
        return lowest <= resolution <= _BEYOND * student.highest

    def rate_factors(self, space: DonorSpace) -> dict[str, float]:
        """Return learning-rate factors by the start of a weight's name. Others are not trained."""
        factors: dict[str, float] = {}
        for student in self.students:
            rates = layer_rates(space.chain(student.donor, student.lowest).whole)
            factors |= {start: student.rate_factor * rate for start, rate in rates.items()}
        return factors

    def credits(self, donor: str, teacher: str | None) -> dict[str, str]:
        return credits(self.student(donor).pretrained, teacher)

    def student(self, donor: str) -> Student:
        return next(each for each in self.students if each.donor == donor)


def layer_rates(arch: Architecture) -> dict[str, float]:
    """Return a factor on the learning rate for each block that is trained, by its weights' prefix.

    A few thousand images would spoil the early layers, whose large maps also cost the most.
    """
    placed = arch.blocks(1)
    return {
        f"{position}.": _LAYER_DECAY ** (depth / len(placed))
        for depth, (position, block) in enumerate(reversed(placed.items()))
        if block.size * _EARLY_STRIDE < arch.resolution or block.size == 1
    }


def students_for(
    space: DonorSpace, sources: dict[str, str], budgets: Sequence[Fits], highest: int
) -> list[Student]:
    """Return the donors to train, each over the resolutions that the budgets allow it.

    That range runs from where it fits whole to where it fits in its plainest form.
    """
    wanted: dict[str, list[float]] = {donor: [] for donor in sources}
    for fits in budgets:
        for donor, resolution in _best_for(fits, space, list(sources)).items():
            plain = [r for r in space.resolutions if fits(space.chain(donor, r).plain)]
            wanted[donor] += [resolution, max([resolution, *(r / _ABOVE for r in plain)])]
    if not budgets:
        wanted = {donor: [*STOCK[donor].usual] for donor in sources if donor in STOCK}
    if not any(wanted.values()):
        wanted = {donor: [*_USUAL] for donor in sources}

    students = []
    for donor, sides in wanted.items():
        if sides:
            lowest = space.closest_to(_BELOW * min(*sides, highest))
            top = space.closest_to(min(_ABOVE * max(sides), highest))
            students.append(Student(donor, sources[donor], lowest, top))
    return students


def _best_for(fits: Fits, space: DonorSpace, donors: list[str]) -> dict[str, int]:
    """Return the largest donor that fits whole where it pays, with its highest such resolution.

    After a close call, the next smaller donor is returned too.
    """
    best = {}
    for donor in reversed(donors):
        fitting = [r for r in space.resolutions if fits(space.chain(donor, r).whole)]
        if donor == donors[0]:
            best[donor] = max(fitting, default=space.resolutions[0])
            break
        if fitting and max(fitting) >= pays_from(donor):
            best[donor] = max(fitting)
            if best[donor] >= _CLOSE_CALL * pays_from(donor):
                break
    return best
