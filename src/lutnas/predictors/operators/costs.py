"""The cost of an operator: a non-negative linear model of its work."""

from collections.abc import Sequence
from dataclasses import dataclass

from lutnas.graph.operator import CALL, Operator

Term = tuple[str, str]  # a family, and an amount's name

_MEMORY = "memory"
_CACHES = (2**15, 2**18, 2**20)
_LAST_CACHE = 2**22
_WEIGHT_CACHES = (2**19, 2**24)


@dataclass(frozen=True)
class Costs:
    """A fitted cost model.

    `rates` holds the time per unit of work, by family and amount. `guesses` holds a typical and a
    high cost per value, for operators that the model does not cover.
    """

    rates: dict[str, dict[str, float]]
    start_ms: float
    guesses: tuple[float, float]

    def covers(self, op: Operator) -> bool:
        return op.family in self.rates

    def each_ms(self, operators: Sequence[Operator]) -> list[float]:
        """Return the time of each of a model's operators, guessing for uncovered ones."""
        model_bytes = weight_bytes(operators)
        return [
            self._ms(op, model_bytes) if self.covers(op) else self.guess_ms(op) for op in operators
        ]

    def guess_ms(self, op: Operator, is_dear: bool = False) -> float:
        """Guess an uncovered operator's time from its size. `is_dear` gives a high guess."""
        usual, dear = self.guesses
        rate = dear if is_dear else usual
        return self.start_ms + rate * (max(op.read, op.written) + op.macs / 8)

    def _ms(self, op: Operator, model_bytes: int) -> float:
        amounts = work(op, model_bytes).items()
        return sum(
            self.rates.get(family, {}).get(name, 0) * amount for (family, name), amount in amounts
        )


def weight_bytes(operators: Sequence[Operator]) -> int:
    """Return the size of a model's weights, which evict each other from the cache between calls."""
    return sum(each.weights * each.item_bytes for each in operators)


def work(op: Operator, model_bytes: int) -> dict[Term, float]:
    """Return an operator's amounts of work, in a model that has `model_bytes` of weights."""
    amounts = {"start": 1.0, "written": float(op.written), "read": float(op.read)}
    if op.family == CALL:
        return {(CALL, "start"): 1, (CALL, "ends"): op.groups, (CALL, "written"): op.written}
    touched = (op.read + op.written) * op.item_bytes
    amounts |= {f"beyond {size}": touched - size for size in _CACHES if touched > size}
    if op.macs:
        amounts |= _products(op)
    else:
        runs = max(op.read, op.written) / max(op.run, 1)
        amounts |= {"runs": runs, "padded runs": runs * _up(op.run, 16)}
    terms = {(op.family, name): amount for name, amount in amounts.items()}
    # Memory is as slow for one family as for another, so these are fitted to all of them.
    terms[_MEMORY, "maps"] = max(touched - _LAST_CACHE, 0)
    if op.weights:
        once = " once" if op.rows == 1 else ""  # With one row, no work hides the wait for memory.
        for size in _WEIGHT_CACHES:
            missed = model_bytes**2 / (model_bytes**2 + size**2)
            terms[_MEMORY, f"weights{once} beyond {size}"] = op.weights * op.item_bytes * missed
    if op.fused:
        terms[f"fused {op.fused}", "written"] = op.written
    return terms


def _products(op: Operator) -> dict[str, float]:
    """Return the amounts of work of an operator that has MACs.

    Kernels work in tiles whose size we do not know, so each likely size gets an amount.
    """
    groups, rows, columns, depth, taps = op.groups, op.rows, op.columns, op.depth, op.taps
    lines = rows / max(op.width, 1)
    if columns == depth == 1:  # the tiles run across the groups
        groups, columns = 1, groups
    a_row = groups * _up(columns, 8) * depth * taps
    return {
        **{
            f"MACs by {n}": groups * rows * _up(columns, n) * depth * taps
            for n in (1, 8, 16, 32, 64)
        },
        **{f"rows by {n}": _up(rows, n) * a_row for n in (4, 5, 6, 7)},
        "depth by 8": groups * rows * _up(columns, 8) * _up(depth, 8) * taps,
        "tiles": groups * rows * _up(columns, 16),
        "taps of tiles": groups * rows * _up(columns, 16) * taps,
        "gathered": groups * rows * depth * taps,
        "rows": groups * rows,
        "groups": groups,
        "lines": lines * groups * _up(columns, 8),
        "line ends": lines * a_row,
        "edges": lines * op.edge * a_row,
        "strided": rows * a_row if op.stride > 1 else 0,
        "weights": op.weights,
    }


def _up(count: int, tile: int) -> int:
    """Round `count` up to a multiple of `tile`."""
    return -(-count // tile) * tile
