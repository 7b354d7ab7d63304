"""Breakdowns of a network whose blocks are known, from the real runtimes' profilers."""

from collections import Counter
from pathlib import Path

import pytest

import lutnas
from lutnas.graph import ops
from lutnas.graph.operator import Operator
from lutnas.graph.probe_builder import ProbeBuilder
from lutnas.predictors.operators.costs import Costs
from lutnas.predictors.operators.savings import best_savings
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Style
from lutnas.runtimes.tracing import write_uncalibrated

RUNTIMES = ["onnxruntime", "litert"]


def written(name, has_squeeze_excite=True):
    runtime = get_runtime(name)
    graph = ProbeBuilder(layout=runtime.layout)
    x = graph.conv(graph.input(graph.image_shape(3, 64, 64)), 32, 3, 2)
    x = graph.activate(graph.conv(x, 64), "silu" if name == "onnxruntime" else "hswish")
    x = graph.depthwise(x, 5, 2)
    if has_squeeze_excite:
        squeezed = graph.activate(graph.conv(graph.global_pool(x), 16), "relu")
        x = graph.apply(ops.Binary("mul"), x, graph.activate(graph.conv(squeezed, 64), "sigmoid"))
    graph.conv(graph.global_pool(graph.conv(x, 32)), 16)
    content, feeds = write_uncalibrated(graph.build(), Style(), runtime)
    path = Path(f"model{runtime.suffix}")
    path.write_bytes(content)
    return path, [each.operator for each in runtime.module("tracer").trace(content, feeds, True)]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_operators_have_their_authors_names_their_shapes_and_their_stages(cli, runtime):
    path, _ = written(runtime)
    [found] = lutnas.measure("cpu", path, breakdown=True)
    labels = Counter(each.label for each in found.operators)
    assert (labels["convolution 3x3"], labels["pointwise convolution"]) == (1, 5)
    [depthwise] = [each for each in found.operators if each.label == "depthwise 5x5"]
    assert (sorted(depthwise.shape), depthwise.stage) == ([1, 16, 16, 64], "16x16")
    assert list(dict.fromkeys(each.stage for each in found.operators)) == ["32x32", "16x16"]
    assert found.changes
    assert all(0 < each.share < 100 for each in found.changes)
    out = cli("measure", "--device", "cpu", path, "--breakdown").out
    assert all(text in out for text in ("maps of 32x32", "What would save most", "depthwise 5x5"))


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    ("dear", "change", "least", "most"),
    [
        ("arithmetic, broadcast", "Drop squeeze-excite", 1000, 1010),
        ("depthwise", "Use 3x3 in place of depthwise 5x5", 100, 640),
        (("QuickGelu", "HARD_SWISH"), "Use ReLU in place of", 1000, 1000),
    ],
)
def test_the_advice_follows_where_the_time_goes(runtime, dear, change, least, most):
    _, operators = written(runtime)
    words = dear if isinstance(dear, tuple) else [dear]
    each_ms = [1000 if any(word in op.family for word in words) else 1 for op in operators]
    [saving] = [each for each in best_savings(operators, each_ms, None) if change in each.change]
    assert least <= saving.ms <= most


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_last_pooling_is_no_squeeze_excite(runtime):
    _, operators = written(runtime, has_squeeze_excite=False)
    each_ms = [1000 if op.written < 100 else 0 for op in operators]
    assert not any("squeeze" in each.change for each in best_savings(operators, each_ms, None))


def test_silu_is_found_where_it_is_two_operators():
    pair = [Operator(kind, kind, 4, 900, 900) for kind in ("LOGISTIC", "MUL")]
    assert best_savings(pair, [1, 2], None) == [("Use ReLU in place of dearer activations", 3)]


def test_a_table_prices_a_change_by_the_devices_own_kernels():
    large = Operator("Conv", "depthwise, medium", 4, 900, 900, 1, 25, 1, 900, 1, 1, 25)
    for small_ms, is_advised in ((1, True), (4, False)):
        rates = {"depthwise, medium": {"start": 4}, "depthwise, small": {"start": small_ms}}
        savings = dict(best_savings([large], [4], Costs(rates, 0, (0, 0))))
        assert savings.get("Use 3x3 in place of depthwise 5x5") == (3 if is_advised else None)
