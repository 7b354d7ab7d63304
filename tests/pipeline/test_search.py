import csv
import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from standins import CONDITIONS, TINY, network_ms, scale_times, write_table

import lutnas
from lutnas._util.units import milliseconds
from lutnas.budgets.budgets import Budgets
from lutnas.lut_data.table import BlockTable
from lutnas.pipeline.search.request import Goal, Method, SearchRequest
from lutnas.pipeline.search.stage import run_search
from lutnas.progress import ignore
from lutnas.spaces import Architecture, load_space
from lutnas.tables.attach import select


@pytest.fixture
def away(store):
    """A stand-in table whose networks take about 0.3 to 6 ms."""
    return write_table(store, space=TINY, resolution=128)


@pytest.mark.parametrize("text", [20, "20", "20ms", "0.02s", "20 ms", " 20MS ", "20000us", "2e1"])
def test_spellings_of_a_budget(text):
    assert milliseconds(text) == 20


@pytest.mark.parametrize("text", ["", "fast", "0", "-3", "nan", "inf", "1e999", "20 min", "2,5"])
def test_what_is_no_budget(text):
    with pytest.raises(lutnas.InputError, match="such as 20, 20ms"):
        milliseconds(text)


def test_a_real_search_ships_a_measured_model(cli, profiled, first_profile, tmp_path):
    budget = 5 * first_profile[0].slowest_ms
    result = cli(
        "search", "--device", "cpu", "--latency", budget, "ms", "--out", "w", "--json"
    ).json
    assert result == json.loads((tmp_path / "w/result.json").read_text())
    [device] = result["devices"]
    assert 0 < device["measured_ms"] <= device["budget_ms"] == budget
    assert 0 < device["held_ms"] == device["p50_ms"] <= device["p90_ms"] <= device["p99_ms"]
    assert min(device["load_ms"], device["first_call_ms"], device["peak_memory_mb"]) > 0
    assert device["file_mb"] == (tmp_path / "w" / result["model"]).stat().st_size / 1e6
    assert "untrained" in result["notes"][-1]
    assert {key: value for key, value in result["input"].items() if value} == {
        "resolution": 48,
        "layout": "NCHW",
        "dtype": "float32",
        "shape": [1, 3, 48, 48],
    }

    path = tmp_path / "w" / result["model"]
    onnx.checker.check_model(path, full_check=True)
    assert (onnx.load(path).ir_version, onnx.load(path).opset_import[0].version) == (8, 17)
    [logits] = onnxruntime.InferenceSession(path).run(None, {"input": np.ones((1, 3, 48, 48), "f")})
    assert logits.shape == (1, 10)
    assert np.isfinite(logits).all()


def test_with_no_table_the_device_is_profiled_first(cli):
    ran = cli("search", "--device", "cpu", "--latency", "1s", "--space", TINY, "--resolution", 16)
    assert ran.status == 0
    assert "profiled first" in ran.err
    assert "best/cpu-1s/model.onnx" in ran.out
    assert sum(not table.bundled for table in lutnas.list_devices().tables) == 1


def test_a_missing_classifier_is_measured_on_demand(profiled):
    before = {row["kind"]: row["source"] for row in lutnas.export("cpu", classes=37)}
    assert lutnas.search("cpu", "1s", classes=37).class_count == 37
    after = {row["kind"]: row["source"] for row in lutnas.export("cpu", classes=37)}
    assert (before["classifier"], after["classifier"]) == ("estimated", "measured")


@pytest.mark.parametrize("strategy", ["exact", "random"])
def test_other_hardware_is_unverified_and_held_to_the_upper_end(store, strategy):
    write_table(store, "cpu", TINY, 128)
    result = lutnas.search("cpu", "3ms", strategy=strategy)
    [device] = result.devices
    assert (device.measured_ms, device.p50_ms, device.p90_ms) == (None, None, None)
    assert device.predicted_ms < device.high_ms <= 3
    assert "Unverified" in result.notes[0]


def test_another_runtime_version_is_unverified(store, first_profile):
    conditions = BlockTable.read(first_profile[0].path).header.conditions
    write_table(store, "cpu", TINY, 128, replace(conditions, runtime_version="0.1"))
    assert "onnxruntime 0.1 is not installed" in lutnas.search("cpu", 3).notes[0]


def test_exact_beats_the_papers_search(store):
    write_table(store, space="mbv3-small", resolution=32)
    exact, random = (lutnas.search("standin", 0.9, strategy=s) for s in ("exact", "random"))
    assert exact.score > random.score


def test_an_impossible_budget_gives_the_fastest_time(cli, away):
    fastest = network_ms(Architecture.smallest(load_space(TINY), 128))
    ran = cli("search", "--device", "standin", "--latency", "0.01ms")
    assert ran.status == 2
    assert float(ran.err.split("fastest takes ")[1].split()[0]) == pytest.approx(fastest, rel=0.02)


def test_budgets_on_size_need_no_device():
    options = {"space": TINY, "resolution": 48, "classes": 10}
    free = lutnas.search(macs="1G", **options)
    assert free.devices == []
    assert lutnas.search(macs=free.macs - 1, **options).macs < free.macs
    assert lutnas.search(params="20k", **options).params <= 20_000 < free.params
    with pytest.raises(lutnas.InputError, match="the smallest has"):
        lutnas.search(params=100, **options)


def test_one_network_meets_every_budget(away, store, tmp_path):
    slow = write_table(store, "slow", TINY, 128, replace(CONDITIONS, batch=2))
    scale_times(slow, 2)
    result = lutnas.search(["standin", "slow"], [3, 3], out="w")
    assert result.score < lutnas.search("standin", 3).score
    assert all(device.high_ms <= 3 for device in result.devices)
    assert [device.input.shape[0] for device in result.devices] == [1, 2]
    assert len({(tmp_path / "w" / device.model).read_bytes() for device in result.devices}) == 2


def test_the_stage_takes_other_budgets_for_each_device(away, store):
    write_table(store, "small", TINY, 128, replace(CONDITIONS, batch=2))
    free = lutnas.search("standin", 3, score="macs", out="free")
    most_mb = 0.8 * free.file_mb
    goals = (
        Goal(select("standin", {}), Budgets(latency_ms=3)),
        Goal(select("small", {}), Budgets(size_mb=most_mb, macs=0.9 * free.macs)),
    )
    request = SearchRequest(goals=goals, out=Path("w"), method=Method(score="macs"))
    result = run_search(request, ignore)
    assert [device.budget_ms for device in result.devices] == [3, None]
    assert result.devices[0].high_ms <= 3
    assert result.devices[1].file_mb <= most_mb
    assert result.macs <= 0.9 * free.macs


def test_filling_a_budget_of_macs_with_macs_ends(monkeypatch):
    monkeypatch.setattr("lutnas.nas.search.solver._MOST_SECONDS", 0.5)
    result = lutnas.search(macs="20M", space="mbv3-large", resolution=32, score="macs")
    assert 19.5e6 < result.macs <= 20e6


def test_pareto_front(cli, away, tmp_path):
    ran = cli("search", "--device", "standin", "--pareto", "-")
    rows = list(csv.DictReader(ran.out.splitlines()))
    points = [(float(row["latency_ms"]), float(row["score"])) for row in rows]
    assert len(points) > 10
    assert all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(points))
    best = cli(
        "search",
        "--device",
        "standin",
        "--latency",
        99,
        "--pareto",
        "w/pareto.csv",
        "--out",
        "w",
        "--json",
    )
    assert best.json["score"] == pytest.approx(points[-1][1], abs=1)
    assert (tmp_path / "w/pareto.csv").read_text() == ran.out
