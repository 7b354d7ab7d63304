"""What each operator costs: a non-negative linear model of its work, and trees on what is left."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lutnas.operators.operator import Operator
from lutnas.predictors.operators.work import traits, weight_bytes, work

# For each node: its two children or -1, the trait that it tests, and its threshold or value.
Tree = list[tuple[int, int, int, float]]


@dataclass(frozen=True)
class Costs:
    """`rates` are by family and amount. `guesses` are the usual and a dear cost of one value."""

    rates: dict[str, dict[str, float]]
    trees: dict[str, list[Tree]]
    start_ms: float
    guesses: tuple[float, float]

    def covers(self, op: Operator) -> bool:
        return op.family in self.rates

    def each_ms(self, operators: Sequence[Operator]) -> list[float]:
        model_bytes = weight_bytes(operators)
        return [
            self._ms(op, model_bytes) if self.covers(op) else self.guess_ms(op) for op in operators
        ]

    def guess_ms(self, op: Operator, is_dear: bool = False) -> float:
        return self.start_ms + self.guesses[is_dear] * (max(op.read, op.written) + op.macs / 8)

    def _ms(self, op: Operator, model_bytes: int) -> float:
        amounts = work(op, model_bytes).items()
        ms = sum(
            self.rates.get(family, {}).get(name, 0) * amount for (family, name), amount in amounts
        )
        own = traits(op)
        return ms * math.exp(sum(_leaf(tree, own) for tree in self.trees.get(op.family, ())))


def _leaf(tree: Tree, own: Sequence[float]) -> float:
    left, right, trait, value = tree[0]
    while left >= 0:
        left, right, trait, value = tree[left if own[trait] < value else right]
    return value
