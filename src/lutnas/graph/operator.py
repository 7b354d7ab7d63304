"""An operator as a runtime runs it, reduced to the numbers that its time depends on."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]

CALL = "call"  # The family for a call's own overhead, apart from its operators.
CUSTOM = "custom"  # In the family of an operator that its runtime does not define.
BUILT_IN = "built-in"  # Begins the family of an operator that LiteRT does not delegate.
_BOOKKEEPING = 16  # An output of at most this many integers is a shape or a list of indices.


class Operator(NamedTuple):
    """The sizes of one operator, counted in values.

    `kind` is the runtime's name for it. Operators that share a kernel share a `family`. A
    convolution or a matrix product is `groups` products of `rows` by `columns` sums, each of
    `depth` times `taps` terms. Add new fields last, because stored tables hold these tuples.
    """

    kind: str
    family: str
    item_bytes: int
    read: int
    written: int
    run: int = 1  # how many values it takes in a row
    weights: int = 0
    groups: int = 1
    rows: int = 0
    columns: int = 0
    depth: int = 0
    taps: int = 1
    stride: int = 1
    width: int = 1  # of the output
    edge: int = 0  # how many of a row's outputs reach into the padding
    fused: str = ""  # an activation
    name: str = ""

    @property
    def is_built_in(self) -> bool:
        """Whether LiteRT runs it with a kernel of its own, since the delegate does not take it."""
        return self.family.startswith(BUILT_IN)

    @property
    def multiplies(self) -> bool:
        """Whether it is a convolution or a matrix product, whose MACs a model is known by."""
        return bool(self.weights) or "product" in self.family

    @property
    def macs(self) -> int:
        return self.groups * self.rows * self.columns * self.depth * self.taps

    @property
    def is_sound(self) -> bool:
        return all(0 <= value < 2**40 for value in self if isinstance(value, int))

    @property
    def unnamed(self) -> "Operator":
        """A copy that equals every operator of the same kind and sizes."""
        return self._replace(name="")

    def of(self, *words: str) -> "Operator":
        """Return a copy with these words before its family's name. Empty words are skipped."""
        return self._replace(family=" ".join(filter(None, [*words, self.family])))


class Layer(NamedTuple):
    """An operator in a model, with the shape of its first output."""

    operator: Operator
    shape: Shape = ()


class Window(NamedTuple):
    kernel: Shape
    stride: int = 1
    dilation: int = 1


def plain(kind: str, dtype: str, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> Operator:
    """Return an operator with no family, which the other functions here then give it.

    Without a family, only its kind is known.
    """
    item_bytes = np.dtype(dtype).itemsize if dtype in np.sctypeDict else 4
    read = sum(map(prod, inputs))
    written = sum(map(prod, outputs))
    run = max([1, *outputs[0][-1:]]) if outputs else 1
    return Operator(kind, "", item_bytes, read, written, run)


def is_bookkeeping(dtype: str, outputs: Sequence[Shape]) -> bool:
    """Return whether the outputs are only a few integers, such as a shape or indices."""
    return dtype in ("int32", "int64", "bool") and sum(map(prod, outputs)) <= _BOOKKEEPING


def call(inputs: Sequence[Shape], outputs: Sequence[Shape]) -> Operator:
    """Return the operator that stands for the overhead of calling a model."""
    ends = len(inputs) + len(outputs)
    return plain("call", "float32", inputs, outputs)._replace(family=CALL, groups=ends, run=1)


def convolution(
    base: Operator, source: Shape, result: Shape, window: Window, groups: int = 1
) -> Operator:
    """Describe a convolution. The shapes are channels first."""
    depth = source[1] // groups
    columns = result[1] // groups
    taps = prod(window.kernel)
    if len(window.kernel) > 2:
        family = "3D convolution"
    elif groups > 1 and depth == columns == 1:
        family = f"depthwise, {'small' if taps <= 9 else 'medium' if taps <= 25 else 'large'}"
    elif groups > 1:
        family = "grouped convolution"
    elif taps == window.stride == 1:
        family = "pointwise"
    else:
        family = "first convolution" if depth < 8 else "convolution"
    return _windowed(base, source, result, window)._replace(
        family=family, groups=groups, columns=columns, depth=depth, weights=result[1] * depth * taps
    )


def deconvolution(
    base: Operator, source: Shape, result: Shape, window: Window, groups: int = 1
) -> Operator:
    return convolution(base, source, result, window, groups)._replace(
        family="deconvolution" if groups == 1 else "grouped deconvolution",
        rows=prod(source) // source[1],
    )


def pooling(base: Operator, family: str, source: Shape, result: Shape, window: Window) -> Operator:
    return _windowed(base, source, result, window)._replace(
        family=family, groups=result[1], columns=1, depth=1
    )


def product(base: Operator, result: Shape, depth: int, has_weights: bool) -> Operator:
    """Describe a linear layer, or a product of two computed matrices."""
    columns = result[-1] if result else 1
    groups = 1 if has_weights else prod(result[:-2])
    rows = prod(result) // max(groups * columns, 1)
    if has_weights:
        family = "linear" if rows > 1 else "linear, one row"
        weights = depth * columns
    else:
        family = "matrix product"
        weights = 0
    return base._replace(
        family=family, groups=groups, rows=rows, columns=columns, depth=depth, weights=weights
    )


def binary(base: Operator, family: str, inputs: Sequence[Shape], result: Shape) -> Operator:
    """Describe an elementwise operator with two inputs.

    Its run spans the last axes, as far as the smaller input is broadcast over all or over none of
    them.
    """
    smaller = min(inputs, key=prod)
    if prod(smaller) in (1, prod(result)):
        if prod(smaller) < prod(result):
            family += ", by a scalar"
        return base._replace(family=family, run=max(prod(result), 1))
    padded = (1,) * (len(result) - len(smaller)) + smaller
    axes = [(own == side, side) for own, side in zip(padded, result, strict=True) if side > 1][::-1]
    count = next((n for n, (is_own, _) in enumerate(axes) if is_own != axes[0][0]), len(axes))
    return base._replace(family=f"{family}, broadcast", run=prod(side for _, side in axes[:count]))


def movement(base: Operator, family: str, source: Shape, result: Shape) -> Operator:
    """Describe a copy, such as a slice or a concatenation.

    Its run is as many values in a row as the source and the result share.
    """
    run = 1
    for first, second in zip(source[::-1], result[::-1], strict=False):
        run *= max(min(first, second), 1)
        if first != second:
            break
    return base._replace(family=family, run=run, read=min(base.read, base.written))


def transposition(base: Operator, source: Shape, order: Sequence[int]) -> Operator:
    """Describe a transpose. Axes that stay together move as one, and axes of size 1 are ignored."""
    kept = [axis for axis in order if source[axis] > 1]
    blocks: list[list[int]] = []
    for place in map(sorted(kept).index, kept):
        if blocks and blocks[-1][-1] == place - 1:
            blocks[-1].append(place)
        else:
            blocks.append([place])
    if len(blocks) < 2:
        return base._replace(family="reshape")
    run = prod(source[sorted(kept)[place]] for place in blocks[-1])
    if blocks[-1][-1] == len(kept) - 1:
        return base._replace(family="transpose of rows", run=run)
    moved = len(blocks) - 1 if blocks[0][0] == 0 else len(blocks)
    is_matrix = moved == 2
    return base._replace(family="transpose" if is_matrix else "transpose of many axes", run=run)


def reduction(base: Operator, family: str, source: Shape, result: Shape) -> Operator:
    """Describe a reduction, either of rows (the last axes) or of columns."""
    before, after = ([side for side in shape if side > 1] for shape in (source, result))
    if before[: len(after)] == after:
        return base._replace(
            family=f"{family} of rows", run=max(prod(source) // max(prod(result), 1), 1)
        )
    return base._replace(family=f"{family} of columns", run=before[-1] if before else 1)


def _windowed(base: Operator, source: Shape, result: Shape, window: Window) -> Operator:
    reach = (window.kernel[-1] - 1) * window.dilation + 1
    inside = max((source[-1] - reach) // window.stride + 1, 0)
    return base._replace(
        rows=prod(result) // result[1],
        taps=prod(window.kernel),
        stride=window.stride,
        width=result[-1],
        edge=max(result[-1] - inside, 0),
    )
