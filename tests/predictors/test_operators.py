"""Probes, traces and the fit, with stand-in times whose rule is known."""

from functools import cache
from random import Random

import numpy as np
import pytest

from lutnas.lut_data.records import Traced
from lutnas.operators import operator
from lutnas.operators.probes import plan_probes
from lutnas.operators.sketch import Sketch
from lutnas.predictors.operators.fit import fit_costs
from lutnas.runtimes import get_runtime


def traced(runtime, sketch, is_blocked=True):
    runtime = get_runtime(runtime)
    return runtime.module("tracer").trace(*runtime.module("probe_writer").write(sketch), is_blocked)


@cache
def probes(name, precision, count):
    runtime = get_runtime(name)
    styles = runtime.module("probe_writer").STYLES[precision]
    sketches = {p: p.sketch(runtime.layout, styles) for p in plan_probes(count)}
    return [(Traced(p.key, p.role, traced(name, each)), each) for p, each in sketches.items()]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_a_trace_finds_the_weights_that_were_sketched(runtime, precision):
    """A layout in blocks pads the channels, and may make a normalisation a convolution."""
    ratios = [
        sum(op.weights for op in probe.operators) / sketch.weights
        for probe, sketch in probes(runtime, precision, 190)
        if sketch.weights
    ]
    assert np.percentile(ratios, 5) == np.median(ratios) == 1


def test_a_trace_shows_the_runtimes_fusions_and_layouts():
    def kinds(runtime, *options):
        sketch = Sketch(get_runtime(runtime).layout, "float")
        x = sketch.add(
            "Pad", sketch.input(sketch.image_shape(32, 8, 8)), shape=sketch.image_shape(32, 10, 10)
        )
        sketch.add("Relu", sketch.conv(x, 32, 3, is_padded=False))
        return [(op.kind, op.fused) for op in traced(runtime, sketch, *options)[1:]]

    assert kinds("onnxruntime", False) == [("FusedConv", "Relu")]
    assert [kind for kind, _ in kinds("onnxruntime")] == ["ReorderInput", "Conv", "ReorderOutput"]
    assert kinds("litert") == [("DELEGATE", ""), ("CONV_2D", "")]


@pytest.mark.parametrize(
    ("order", "family", "run"),
    [
        ((1, 0, 2, 3), "reshape", 1),
        ((0, 2, 3, 1), "transpose", 4),
        ((0, 2, 1, 3), "transpose of rows", 6),
        ((0, 3, 2, 1), "transpose of many axes", 4),
    ],
)
def test_a_transposition_is_known_by_what_it_really_moves(order, family, run):
    found = operator.transposition(operator.Operator("Transpose", "", 4, 0, 0), (1, 4, 5, 6), order)
    assert (found.family, found.run) == (family, run)


@pytest.mark.parametrize("quirk", [1, 2])
def test_the_fit_recovers_a_device_and_keeps_trees_only_for_what_is_not_linear(quirk):
    rng = Random(0)

    def true_ms(operators):
        factors = (
            quirk if "pointwise" in op.family and op.depth % 32 == 0 else 1 for op in operators
        )
        return sum(
            1e-3 + f * 3e-8 * op.macs + 4e-7 * op.written
            for op, f in zip(operators, factors, strict=True)
        )

    found = [probe for probe, _ in probes("litert", "fp32", 900)]
    costs = fit_costs(
        [(p, true_ms(p.operators) * rng.gauss(1, 0.02)) for p in found if p.role != "test"]
    )
    errors = [
        sum(costs.each_ms(p.operators)) / true_ms(p.operators) - 1
        for p in found
        if p.role == "test"
    ]
    assert np.abs(errors).mean() < 0.03
    assert [*costs.trees][:1] == ["float32 pointwise"] * (quirk > 1)
