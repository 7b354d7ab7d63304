"""Measuring a model as it will run, for real, and the gates for a user's CI."""

import re
from pathlib import Path
from time import monotonic

import pytest
from standins import TINY, TINY_ARCH, scale_times

import lutnas

MEASURE = ("measure", "--device", "cpu")


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert", "torch"])
def test_the_costs_of_starting_grow_with_the_weights(runtime):
    small, large = (
        lutnas.measure("cpu", TINY_ARCH, space=TINY, runtime=runtime, classes=classes)[0]
        for classes in (10, 100_000)
    )
    weights_mb = large.file_mb - small.file_mb
    assert weights_mb > 10
    assert 0.7 * weights_mb < large.peak_memory_mb - small.peak_memory_mb < 6 * weights_mb
    assert min(small.load_ms, small.first_call_ms) > 0


def test_fps_paces_the_calls():
    began = monotonic()
    [found] = lutnas.measure("cpu", TINY_ARCH, space=TINY, fps=20, duration=2, statistic="p99")
    assert monotonic() - began > 1.9
    assert 1 <= found.calls <= 14  # a quarter of 40
    assert found.p50_ms <= found.p90_ms <= found.p99_ms == found.held_ms
    assert 0 == found.timeline[0].at_s < 1.5 < found.timeline[-1].at_s


def test_a_gate_says_what_was_missed_and_by_how_much(cli):
    lutnas.search(macs="1G", space=TINY, resolution=48, out=".")
    size = Path("model.onnx").stat().st_size
    met = cli(*MEASURE, "model.onnx", "--latency", "9s", "--memory", 9, "GB", "--size", f"{size}B")
    assert met.status == 0
    assert re.findall(r"[\d.]+ ms(.*)", met.out) == ["  fits  model.onnx"]
    ran = cli(*MEASURE, "model.onnx", "--latency", "9s", "--size", f"{size / 2}B", "--json")
    assert ran.status == 3
    assert "model.onnx: Its size is" in ran.err
    assert "(100.0%) over the budget" in ran.out
    ran = cli(*MEASURE, "model.onnx", "--latency", "1us", "--memory", "1kB")
    assert ran.status == 3
    assert all(f"Its {what} is" in ran.err for what in ("latency", "memory"))


def test_only_a_strict_validation_fails_on_a_stale_table(cli, profiled):
    scale_times(profiled, 10)
    words = ("validate", "--device", "cpu", "--networks", 2)
    assert cli(*words).status == 0
    ran = cli(*words, "--strict")
    assert ran.status == 3
    assert "lutnas: Predictions are off by" in ran.err
