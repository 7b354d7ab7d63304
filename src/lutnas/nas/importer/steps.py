"""A network as a list of our operations with their weights, and the fusions that tidy it."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lutnas.graph import Shape
from lutnas.graph.ops import Binary, Conv, Input, Op, Pool, Unary
from lutnas.runtimes.model import Parameters


@dataclass(eq=False)
class Step:
    """An operation, and the steps that it reads."""

    op: Op
    inputs: list["Step"]
    parameters: Parameters | None = None

    def __post_init__(self) -> None:
        self.shape: Shape = self.op.shape(*(each.shape for each in self.inputs))
        self.depth: int = 1 + max((each.depth for each in self.inputs), default=0)
        reads_pooled = bool(self.inputs) and all(each.is_pooled for each in self.inputs)
        self.is_pooled: bool = isinstance(self.op, Pool) or reads_pooled

    @property
    def is_scaling(self) -> bool:
        """Whether it only scales and shifts each channel."""
        return self.op == _scaling_op(self.inputs[0]) if self.inputs else False


def scaling(source: Step, gain: ArrayLike, shift: ArrayLike) -> Step:
    """Return a step that scales and shifts each channel, as a 1 x 1 depthwise convolution."""
    channels = source.shape.channels
    weight, bias = (np.resize(np.asarray(each, np.float32), channels) for each in (gain, shift))
    return Step(_scaling_op(source), [source], Parameters(weight.reshape(-1, 1, 1, 1), bias))


def _scaling_op(source: Step) -> Conv:
    channels = source.shape.channels
    return Conv(channels, groups=channels, norm=not source.is_pooled)


def in_order(output: Step) -> list[Step]:
    """Return the steps that lead to `output`, each after its inputs, the first input's first."""
    done: dict[Step, None] = {}
    waiting = [output]
    while waiting:
        lacking = [each for each in waiting[-1].inputs if each not in done]
        if lacking:
            waiting.append(lacking[0])
        else:
            done[waiting.pop()] = None
    return list(done)


def fused(output: Step) -> Step:
    """Return the network with each batch norm and activation inside the layer before it."""
    steps = in_order(output)
    readers = Counter(source for step in steps for source in step.inputs)
    new: dict[Step, Step] = {}
    for step in steps:
        inputs = [new[each] for each in step.inputs]
        is_sole_reader = len(inputs) == 1 and readers[step.inputs[0]] == 1
        merged = _merged(inputs[0], step) if is_sole_reader else None
        if merged:
            new[step] = merged
        elif isinstance(step.op, Unary):
            new[step] = _merged(scaling(inputs[0], 1, 0), step) or step
        elif isinstance(step.op, Input):
            new[step] = step
        else:
            new[step] = Step(step.op, _main_path_first(step.op, inputs), step.parameters)
    return new[output]


def _merged(first: Step, second: Step) -> Step | None:
    """Return one step that does the work of both, if there is one."""
    match first.op, second.op:
        case Conv(activation="none") as conv, Unary(function):
            return Step(replace(conv, activation=function), first.inputs, first.parameters)  # type: ignore[arg-type]
        case Binary("add", "none"), Unary("relu"):
            return Step(Binary("add", "relu"), first.inputs)
        case Conv(activation="none"), _ if second.is_scaling:
            assert first.parameters
            assert second.parameters
            weight, bias = first.parameters
            gain, shift = second.parameters
            return Step(
                first.op, first.inputs, Parameters(weight * gain, bias * gain.ravel() + shift)
            )
    return None


def _main_path_first(op: Op, inputs: list[Step]) -> list[Step]:
    """Put a map before its gate, and a branch before its shortcut, as our own blocks do."""
    if not isinstance(op, Binary):
        return inputs
    return sorted(inputs, key=lambda each: (each.is_pooled, -each.depth))
