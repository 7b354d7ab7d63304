"""What a model file declares, read without running it: its inputs, and those that steer it.

An input steers a model if its values decide what work the model does. Each format's reader records
what every tensor is computed from. Following that back from the conditions and the sizes then leads
to those inputs. A tensor's shape is followed apart from its values, since a branch on a shape alone
is the same for made-up values as for real ones.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from lutnas.errors import InputError

MOST_OPERATORS = 100_000
MOST_ELEMENTS = 2**29  # in one tensor: 2 GB of float32
DTYPES = (
    *("float32", "float16", "float64", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
Tensors = Sequence[Hashable]
_Part = tuple[Literal["values", "shape"], Hashable]


class Declared(NamedTuple):
    """An input as the file declares it.

    An open dimension is its name, or "". `shape` is None if the file records none.
    """

    name: str
    shape: tuple[int | str, ...] | None
    dtype: str

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, side in enumerate(self.shape or ()) if isinstance(side, str)]

    def __str__(self) -> str:
        sides = "x".join(str(side or "?") for side in self.shape or ())
        return f"{self.name!r} ({sides})" if sides else repr(self.name)


class Feed(NamedTuple):
    """An input as it is timed."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    is_chosen: bool = False  # the file left its shape open
    values: bytes | None = None  # where the user gave them
    is_guessed: bool = False  # neither the file nor the user gave its size

    @classmethod
    def of(cls, name: str, values: NDArray[Any]) -> "Feed":
        return cls(name, values.shape, values.dtype.name, values=values.tobytes())

    def filled(self) -> "Feed":
        """Return the feed with the kind of values that it is timed on, if it has none."""
        if self.values is not None or not self.dtype.startswith("float"):
            return self
        return Feed.of(self.name, np.random.default_rng(0).random(self.shape).astype(self.dtype))

    def array(self) -> NDArray[Any]:
        """Return its values, or zeros where none were given."""
        if self.values is None:
            return np.zeros(self.shape, self.dtype)
        return np.frombuffer(self.values, self.dtype).reshape(self.shape)


class Piece(NamedTuple):
    """One operator as a model of its own, with the values that it is fed in the whole model."""

    content: bytes
    feeds: tuple[Feed, ...]


class Steering(NamedTuple):
    """The names of the inputs whose values choose a branch or a loop's turns, or set a size."""

    branches: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Description:
    inputs: list[Declared]
    precision: str
    weight_files: tuple[Path, ...] = ()
    steering: Steering = field(default_factory=Steering)
    signature: str | None = None  # of a LiteRT file


@dataclass(frozen=True)
class Notes:
    """What a classifier's metadata tells. `mean` and `std` are for RGB from 0 to 1."""

    labels: list[str] | None = None
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None

    @classmethod
    def checked(cls, fields: Mapping[str, Any]) -> "Notes":
        """Return the notes, or raise ValueError if a field has another type."""
        return msgspec.convert(fields, cls)


def check_size(what: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise InputError(
            f"{what} would be {'x'.join(map(str, shape))}, and a tensor may have "
            f"{MOST_ELEMENTS:,} values. Use a smaller input, or a smaller model."
        )


def check_count(operators: int) -> None:
    if operators > MOST_OPERATORS:
        raise InputError(
            f"it has over {MOST_OPERATORS:,} operators, which is the limit. Time a part of it."
        )


class Dependencies:
    """A model's flow of data. Any hashable key may stand for a tensor."""

    def __init__(self) -> None:
        self._sources: dict[_Part, list[_Part]] = defaultdict(list)
        self._conditions: list[_Part] = []
        self._sizes: list[_Part] = []

    def computes(self, outputs: Tensors, inputs: Tensors, sized_by: Tensors = ()) -> None:
        """Record an operator. The values of `sized_by` decide how large its outputs are."""
        sizes: list[_Part] = [("values", each) for each in sized_by]
        self._sizes += sizes
        for output in outputs:
            self._sources["values", output] += [("values", each) for each in inputs]
            self._sources["values", output].append(("shape", output))
            self._sources["shape", output] += [("shape", each) for each in inputs]
            self._sources["shape", output] += sizes

    def measures(self, outputs: Tensors, inputs: Tensors) -> None:
        """Record an operator that reads only the shapes of its inputs."""
        for output in outputs:
            self._sources["values", output] += [("shape", each) for each in inputs]

    def passes(self, targets: Tensors, sources: Tensors) -> None:
        """Record tensors that are handed, in order, into a subgraph or out of one."""
        for target, source in zip(targets, sources, strict=False):
            self.computes([target], [source])

    def loops(self, conditions: Tensors, first: Tensors, later: Tensors, *carried: Tensors) -> None:
        """Record a loop. Each of `carried` takes the `first` values, and then the `later` ones."""
        self.branches_on(conditions)
        for targets in carried:
            self.passes(targets, first)
            self.passes(targets, later)

    def branches_on(self, conditions: Tensors) -> None:
        self._conditions += [("values", each) for each in conditions]

    def steering(self, inputs: Mapping[Hashable, str]) -> Steering:
        """Return the inputs that steer the model. `inputs` maps each input tensor to its name."""
        return Steering(self._reached(self._conditions, inputs), self._reached(self._sizes, inputs))

    def _reached(self, ends: Iterable[_Part], inputs: Mapping[Hashable, str]) -> tuple[str, ...]:
        """Return the names of the inputs whose values `ends` depend on."""
        seen: set[_Part] = set()
        waiting = list(ends)
        while waiting:
            part = waiting.pop()
            if part not in seen:
                seen.add(part)
                waiting += self._sources[part]
        return tuple(name for tensor, name in inputs.items() if ("values", tensor) in seen)
