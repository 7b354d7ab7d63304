"""Probes, traces and the fit, with stand-in times whose rule is known."""

from functools import cache
from random import Random
from zlib import crc32

import numpy as np
import pytest
from graphs import write_onnx
from onnx import helper

from lutnas.graph import operator, ops
from lutnas.graph.probe_builder import ProbeBuilder
from lutnas.graph.probe_tails import TAILS
from lutnas.graph.probes import count_weights, plan_probes
from lutnas.lut_data.records import Traced
from lutnas.predictors.operators.costs import work
from lutnas.predictors.operators.fit import fit_costs
from lutnas.runtimes import get_runtime
from lutnas.runtimes.description import Feed
from lutnas.runtimes.model import Style
from lutnas.runtimes.tracing import write_uncalibrated


def traced(runtime, written, is_blocked=True):
    return [each.operator for each in runtime.module("tracer").trace(*written, is_blocked)]


@cache
def probes(name, precision, count):
    runtime = get_runtime(name)
    styles = runtime.module("writer").PROBE_STYLES[precision]
    found = []
    for probe in plan_probes(count):
        graph, style = probe.draw(runtime.layout, styles)
        operators = traced(runtime, write_uncalibrated(graph, style, runtime))
        found.append((Traced(probe.key, probe.role, operators), graph))
    return found


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_a_trace_finds_the_weights_that_were_drawn(runtime, precision):
    """A layout in blocks pads the channels, and may make a normalisation a convolution."""
    ratios = [
        sum(op.weights for op in probe.operators) / count_weights(graph)
        for probe, graph in probes(runtime, precision, 190)
        if count_weights(graph)
    ]
    assert np.percentile(ratios, 5) == np.median(ratios) == 1


@pytest.mark.parametrize(
    ("layout", "are_tails", "checksum"),
    [
        ("NCHW", False, 3983723099),
        ("NHWC", False, 3286910017),
        ("NCHW", True, 3582179491),
        ("NHWC", True, 1784758558),
    ],
)
def test_keys_draw_the_graphs_that_stored_tables_timed(layout, are_tails, checksum):
    own = [probe for probe in plan_probes(444) if (probe.recipe in TAILS) == are_tails]
    graphs = [probe.draw(layout, {(Style(),): 1})[0] for probe in own]
    sizes = [(graph.input.dims, graph.macs, len(graph.nodes)) for graph in graphs]
    assert crc32(repr(sizes).encode()) == checksum


def test_probes_reach_the_broadcasts_that_xnnpack_declines():
    families = {op.family for probe, _ in probes("litert", "int8", 190) for op in probe.operators}
    assert {"built-in int8 arithmetic, broadcast", "int8 arithmetic, broadcast"} <= families


def test_a_trace_shows_the_runtimes_fusions_and_layouts():
    def kinds(name, *options):
        runtime = get_runtime(name)
        graph = ProbeBuilder(layout=runtime.layout)
        x = graph.input(graph.image_shape(32, 8, 8))
        x = graph.apply(ops.Pad(graph.image_shape(32, 10, 10)), x)
        graph.activate(graph.conv(x, 32, 3, is_padded=False), "relu")
        written = write_uncalibrated(graph.build(), Style(), runtime)
        return [(op.kind, op.fused) for op in traced(runtime, written, *options)[1:]]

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


@pytest.mark.parametrize(
    ("shape", "operand", "run"),
    [((1, 64, 1, 1), (1,), 1), ((1, 64, 1, 1), (), 1), ((1, 4, 4, 4), (1,), 64)],
)
def test_onnx_runtime_broadcasts_value_by_value_over_a_last_axis_of_one(shape, operand, run):
    node = helper.make_node("Add", ["x", "term"], ["y"])
    model = write_onnx("a.onnx", [node], {"x": list(shape)}, {"term": np.ones(operand, np.float32)})
    _, add = traced(get_runtime("onnxruntime"), (model, [Feed("x", shape)]))
    assert add.run == run


def test_work_that_no_probe_does_has_no_price():
    """The solver's rounding errors, over an amount of zero, would be seconds."""
    found = [probe for probe, _ in probes("litert", "fp32", 900)]
    for start in range(0, 400, 40):
        some = found[start : start + 100]
        costs = fit_costs([(p, 1e-3 + 3e-8 * sum(op.macs for op in p.operators)) for p in some])
        works = [work(op, model_bytes=10**6) for p in some for op in p.operators]
        done = {term for each in works for term, amount in each.items() if amount}
        assert {(family, name) for family, own in costs.rates.items() for name in own} <= done


def test_the_fit_recovers_a_device():
    rng = Random(0)

    def true_ms(operators):
        return sum(1e-3 + 3e-8 * op.macs + 4e-7 * op.written for op in operators)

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
