"""The changes to a model that would save the most time."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lutnas.graph.labels import LAYOUT_CHANGE, label_of
from lutnas.graph.operator import CALL, Operator
from lutnas.predictors.operators.costs import Costs

# For each operator that a change touches: its place, and what it becomes, or None if it goes.
Edits = Iterator[tuple[int, Operator | None]]

_SHOWN = 3
_LEAST_SHARE = 0.02
_SMALLER_SIDE = 0.8
_MACS_A_VALUE = 12  # to weigh work by, with no table
_DEAR_ACTIVATIONS = ("hard-swish", "SiLU", "PReLU", "GELU", "elu", "mish")
_POOLS = ("global pool", "AveragePool", "sum of")
_MOST_GATE_STEPS = 12  # from a squeeze-excite's pooling to its multiplication


class Saving(NamedTuple):
    change: str
    ms: float


def best_savings(
    operators: Sequence[Operator], each_ms: Sequence[float], costs: Costs | None
) -> list[Saving]:
    """Return the few changes that save most, each alone. With no table, time follows work."""
    savings = []
    for change, edits_of in _CHANGES.items():
        edits = dict(edits_of(operators))
        saved_ms = sum(
            each_ms[place] * (1 - _remainder(operators[place], new, costs))
            for place, new in edits.items()
        )
        if saved_ms > _LEAST_SHARE * sum(each_ms):
            kinds = dict.fromkeys(label_of(operators[place]) for place in _dearest(edits, each_ms))
            savings.append(Saving(change.format(kinds=", ".join(list(kinds)[:3])), saved_ms))
    return sorted(savings, key=lambda each: -each.ms)[:_SHOWN]


def _dearest(places: dict[int, Operator | None], each_ms: Sequence[float]) -> list[int]:
    return sorted(places, key=lambda place: -each_ms[place])


def _remainder(old: Operator, new: Operator | None, costs: Costs | None) -> float:
    """Return the share of an operator's time that is left after a change."""
    if new is None:
        return 0
    if costs and costs.covers(old) and costs.covers(new):
        [before], [after] = costs.each_ms([old]), costs.each_ms([new])
    else:
        before, after = (op.macs + _MACS_A_VALUE * (op.read + op.written) for op in (old, new))
    return min(after / before, 1) if before else 1


def _off_the_delegate(operators: Sequence[Operator]) -> Edits:
    for place, op in enumerate(operators):
        if op.is_built_in:
            yield place, None


def _plain_activations(operators: Sequence[Operator]) -> Edits:
    """A ReLU is fused into the layer before it, and so costs next to nothing."""
    for place, op in enumerate(operators):
        if label_of(op) in _DEAR_ACTIVATIONS:
            yield place, None
        elif place and _is_silu(operators[place - 1], op):
            yield from [(place - 1, None), (place, None)]
        elif op.fused == "HardSwish":
            yield place, op._replace(fused="Relu")


def _is_silu(first: Operator, second: Operator) -> bool:
    """Return whether these are a sigmoid and its product with a map of its own size."""
    is_pair = (label_of(first), label_of(second)) == ("sigmoid", "multiply")
    return is_pair and first.written == second.written


def _no_squeeze_excite(operators: Sequence[Operator]) -> Edits:
    """Find each pooling that leads, through layers on one pixel, to a broadcast multiplication."""
    for start, op in enumerate(operators):
        if not (any(word in op.family for word in _POOLS) and op.written < op.read):
            continue
        following = operators[start + 1 : start + _MOST_GATE_STEPS]
        for end, later in enumerate(following, start + 1):
            if later.weights and later.width > 1:
                break
            if label_of(later) == "multiply" and later.written >= op.read // 2:
                if any(each.weights for each in operators[start:end]):
                    yield from ((place, None) for place in range(start, end + 1))
                break


def _small_windows(operators: Sequence[Operator]) -> Edits:
    for place, op in enumerate(operators):
        if "depthwise" in op.family and op.taps > 9:
            family = f"{op.family.rpartition(', ')[0]}, small"
            yield place, op._replace(family=family, taps=9, weights=op.weights * 9 // op.taps)


def _separable(operators: Sequence[Operator]) -> Edits:
    """The depthwise half is priced as one more tap of the pointwise one."""
    for place, op in enumerate(operators):
        if op.family.endswith(" convolution") and op.groups == 1 and op.depth >= 32 and op.taps > 2:
            yield place, op._replace(taps=2, weights=op.weights * 2 // op.taps)


def _no_layout_changes(operators: Sequence[Operator]) -> Edits:
    for place, op in enumerate(operators):
        if label_of(op) == LAYOUT_CHANGE:
            yield place, None


def _smaller_input(operators: Sequence[Operator]) -> Edits:
    first = next((op for op in operators if op.weights), None)
    if not (first and first.taps > 1 and first.rows > first.width > 1):
        return  # it takes no image
    area = _SMALLER_SIDE**2
    for place, op in enumerate(operators):
        if op.family != CALL and op.rows != 1:
            sizes = {name: round(area * getattr(op, name)) for name in ("read", "written", "rows")}
            yield place, op._replace(width=max(round(_SMALLER_SIDE * op.width), 1), **sizes)


_CHANGES: dict[str, Callable[[Sequence[Operator]], Edits]] = {
    "Replace or remove what runs off the delegate ({kinds})": _off_the_delegate,
    "Use ReLU in place of dearer activations": _plain_activations,
    "Drop squeeze-excite": _no_squeeze_excite,
    "Use 3x3 in place of {kinds}": _small_windows,
    "Split each full convolution into a depthwise and a pointwise one": _separable,
    "Avoid changes of layout: use multiples of 16 channels, and few reshapes": _no_layout_changes,
    "Shrink the input's sides by a fifth": _smaller_input,
}
