"""Finding a network's blocks from its structure alone.

A *unit* ends wherever one map carries everything onward. So a layer in a plain chain is a unit, and
so is all that a shortcut spans. Units join into a block up to a linear projection.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lutnas.graph.ops import AveragePool, Binary, Conv, MaxPool, Pool
from lutnas.nas.importer.steps import Step, in_order
from lutnas.nas.importer.trace import CannotLowerError
from lutnas.runtimes.model import Parameters
from lutnas.spaces import Block
from lutnas.spaces.layers import Layer

# A unit's letter: d is depthwise, A activated, L linear, s squeeze-excite, p a pool, b branches.
_STEM = re.compile(r"[AL]p?")
_BLOCK = re.compile(r"d?A?d?s?L|[dsp]*[AL]p?|.")

Part = tuple[Block, list[Step]]


def partitioned(output: Step) -> list[Part]:
    """Return each block of the network, with its steps in the order of the block's own nodes."""
    units = _units(in_order(output))
    pools = [n for n, unit in enumerate(units) if isinstance(unit[-1].op, Pool)]
    if not pools:
        raise CannotLowerError("it does not end in a mean over all positions")
    body = units[: pools[0]]
    letters = "".join(map(_letter, body))
    stem = _STEM.match(letters)
    if not stem or stem.end() == len(letters):
        raise CannotLowerError("it does not start with one convolution, and then blocks")
    spans = [stem.span(), *(match.span() for match in _BLOCK.finditer(letters, stem.end()))]
    groups = [[step for unit in body[start:end] for step in unit] for start, end in spans]
    return [*map(_spatial_part, groups), *_ending(units[pools[0] :])]


def _units(steps: Sequence[Step]) -> list[list[Step]]:
    places = {step: place for place, step in enumerate(steps)}
    ends = []
    earliest_read = len(steps)  # by any later step
    for place in reversed(range(len(steps))):
        if earliest_read >= place:
            ends.append(place + 1)
        earliest_read = min([earliest_read, *map(places.__getitem__, steps[place].inputs)])
    return [list(steps[start:end]) for start, end in pairwise(reversed(ends))]


def _letter(unit: Sequence[Step]) -> str:
    match unit[-1].op:
        case Binary("mul"):
            return "s"
        case MaxPool() | AveragePool():
            return "p"
        case Conv() as conv if conv.depthwise:
            return "d"
        case Conv() as conv:
            return "L" if conv.activation == "none" else "A"
    return "b"


def _spatial_part(steps: list[Step]) -> Part:
    source = steps[0].inputs[0]
    numbers = {step: number for number, step in enumerate([source, *steps])}
    layers = []
    for step in steps:
        _check_pool(step)
        layers.append(Layer(step.op, tuple(numbers[each] for each in step.inputs)))
    return Block.of_layers(1, source.shape.channels, layers), steps


def _check_pool(step: Step) -> None:
    """Refuse a pool that would see the zeros with which LiteRT's files must pad its input."""
    pool = step.op
    if isinstance(pool, MaxPool | AveragePool) and pool.stride > 1 and any(pool.margins):
        follows_relu = getattr(step.inputs[0].op, "activation", "") in ("relu", "relu6")
        if not (isinstance(pool, MaxPool) and follows_relu):
            raise CannotLowerError(f"it has a padded {type(pool).__name__} with a stride")


def _ending(units: list[list[Step]]) -> list[Part]:
    """Return the mean, any dense layers, and the classifier."""
    [pool], *others = units
    steps = [step for unit in others for step in unit]
    if not all(isinstance(step.op, Conv) and step.op.groups == 1 for step in steps):
        raise CannotLowerError("it has more than dense layers after its mean over all positions")
    if not steps or getattr(steps[-1].op, "activation", "") != "none":
        steps.append(_identity(steps[-1] if steps else pool))
    width = pool.shape.channels
    parts = [(Block("pool", 1, width, width), [pool])]
    for step in steps[:-1]:
        assert isinstance(step.op, Conv)
        dense = Block("dense", 1, width, step.op.channels, activation=step.op.activation)
        parts.append((dense, [step]))
        width = step.op.channels
    return [*parts, (Block("classifier", 1, width, 1), [steps[-1]])]


def _identity(source: Step) -> Step:
    channels = source.shape.channels
    weight = np.eye(channels, dtype=np.float32)[..., None, None]
    return Step(
        Conv(channels, norm=False), [source], Parameters(weight, np.zeros(channels, np.float32))
    )
