"""The importer: lower a model, find its blocks, and check its outputs against the original's."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from lutnas.graph import Shape
from lutnas.graph.ops import Binary
from lutnas.nas.importer.lowering import lowered
from lutnas.nas.importer.partition import Part, partitioned
from lutnas.nas.importer.steps import Step, fused, in_order
from lutnas.nas.importer.trace import CannotLowerError, traced
from lutnas.runtimes.description import Feed
from lutnas.runtimes.model import Array, Model, Parameters, noise
from lutnas.runtimes.pytorch.module import evaluate
from lutnas.spaces.blocks import lower
from lutnas.spaces.donors import MOST_BLOCKS, Donor

_TOLERANCE = 2e-3  # of the largest logit


class Imported(NamedTuple):
    """`model` gives the original's logits, once its input is scaled by `gain` and `shift`."""

    donor: Donor
    model: Model
    gain: Array
    shift: Array


def imported(path: Path, feed: Feed, name: str) -> Imported:
    """Return the model as a donor of this name, or raise CannotLowerError.

    `feed` is its input: square images, with the channels first or last.
    """
    side = feed.shape[2]
    images = noise(feed.shape, "import").astype(feed.dtype)
    trace = traced(onnx.load(path, format="protobuf"), feed.name, images)
    output = fused(lowered(trace, Shape.image(3, side, side)))
    is_raised = _adds_one_number(output)
    if is_raised:  # by a winner's familiarity, which a donor has no use for
        output = max(output.inputs, key=lambda each: each.shape.elements)
    gain, shift = _take_normalisation(output)
    parts = partitioned(output)
    if len(parts) > MOST_BLOCKS:
        raise CannotLowerError(f"it has {len(parts)} blocks, and {MOST_BLOCKS} is the limit")
    donor = Donor(name, tuple(block for block, _ in parts))
    model = _model(donor, parts, side)

    first = images[:1] if feed.shape[1] == 3 else images[:1].transpose(0, 3, 1, 2)
    scaled = first * gain[:, None, None] + shift[:, None, None]
    found = evaluate(model, scaled.astype(np.float32)).ravel()
    wanted = trace.values[trace.output][0].ravel()
    if is_raised:
        wanted = wanted + (found.mean() - wanted.mean())
    allowed = _TOLERANCE * np.abs(wanted).max()
    if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=0, atol=allowed):
        raise CannotLowerError("our copy of it gives other outputs")
    return Imported(donor, model, gain, shift)


def _adds_one_number(step: Step) -> bool:
    return step.op == Binary("add") and any(each.shape.elements == 1 for each in step.inputs)


def _take_normalisation(output: Step) -> tuple[Array, Array]:
    """Remove a scaling of the image that the model begins with, and return its gain and shift."""
    steps = in_order(output)
    first = steps[1]
    if not (first.is_scaling and first.parameters):
        return np.ones(3, np.float32), np.zeros(3, np.float32)
    for step in steps:
        step.inputs = [steps[0] if each is first else each for each in step.inputs]
    return first.parameters.weight.ravel(), first.parameters.bias


def _model(donor: Donor, parts: list[Part], side: int) -> Model:
    steps = [step for _, own in parts for step in own]
    graph = lower(donor.placed(side, classes=steps[-1].shape.channels))
    weights = {}
    for node, step in zip(graph.nodes, steps, strict=True):
        if step.parameters:
            weight, bias = step.parameters
            weights[node.name] = Parameters(weight.reshape(node.weight_shape), bias)
    return Model(graph, weights)
