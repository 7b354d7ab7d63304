"""Tables of operators, really timed, and the model files that they predict."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from graphs import conv_onnx, conv_tflite, write_onnx
from onnx import TensorProto, helper
from onnxruntime.quantization import quantize_dynamic
from standins import rewrite
from steered import gated_onnx, looping_tflite, signed_tflite

import lutnas
from lutnas import InputError
from lutnas.graph.operator import Operator
from lutnas.lut_data.records import Cutout
from lutnas.lut_data.table import OperatorTable
from lutnas.profiler import fill

PROBES = 240


@pytest.fixture(scope="module", autouse=True)
def fewest_visits():
    efforts = {kind: replace(each, late_s=0) for kind, each in fill.OPERATOR_EFFORT.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fill, "OPERATOR_EFFORT", efforts)
        yield


@pytest.fixture(scope="module")
def made(fewest_visits, tmp_path_factory):
    options = {"operators": True, "blocks": PROBES, "store": tmp_path_factory.mktemp("operators")}
    return [lutnas.profile("cpu", runtime=each, **options) for each in ("onnxruntime", "litert")]


@pytest.fixture
def tables(made, store):
    return sorted(shutil.copytree(made[0].path.parent, store / "operators").iterdir(), reverse=True)


def test_files_of_both_runtimes_are_predicted_with_no_device(cli, made, tables, monkeypatch):
    assert all(each.blocks_measured == PROBES and each.networks and each.mape for each in made)
    monkeypatch.setattr("lutnas.profiler.local.LocalEngine.start", None)
    conv_onnx("a.onnx", [1, 3, "h", "w"], then=["Relu"])
    conv_tflite("b.tflite", [1, -1, -1, 3], with_argmax=True)
    words = ("predict", "--device", "cpu", "a.onnx", "b.tflite", "--breakdown", "--json")
    for small, large in zip(*(cli(*words, "--resolution", n).json for n in (32, 128)), strict=True):
        assert large["macs"] == 16 * small["macs"] == 128 * 128 * 32 * 27
        assert 0 < large["low_ms"] < large["latency_ms"] < large["high_ms"]
        assert large["latency_ms"] > 2 * small["latency_ms"]
        assert sum(e["latency_ms"] for e in large["operators"]) == pytest.approx(
            large["latency_ms"]
        )
    assert [e["kind"] for e in large["kinds"] if e["delegated"] is False] == ["ARG_MAX"]


def sources(prediction):
    return {each.kind: each.source for each in prediction.operators}


def ms_of(prediction, kind):
    return sum(each.latency_ms for each in prediction.operators if each.kind == kind)


def test_an_operator_that_the_table_lacks_is_timed_once_and_kept(tables, monkeypatch):
    before = tables[0].read_bytes()
    [found] = lutnas.predict(
        "cpu", conv_onnx("a.onnx", [1, 3, 64, 64], then=["Atan"]), breakdown=True
    )
    assert (found.uncovered, found.estimated, sources(found)["Atan"]) == ([], False, "measured")
    assert sources(found)["Conv"] == "predicted"
    assert tables[0].read_bytes().startswith(before)
    [cutout] = OperatorTable.read(tables[0]).all(Cutout)
    assert (cutout.operator.name, cutout.operator.written) == ("", 64 * 64 * 32)

    # Another model shares it, with no timing and no new fit, even from an exported copy.
    other = conv_onnx("b.onnx", [1, 3, 64, 64], then=["Relu", "Atan", "Atan"])
    monkeypatch.setattr("lutnas.profiler.local.LocalEngine.start", None)
    with monkeypatch.context() as patch:
        patch.setattr("lutnas.predictors.operators.predictor.fitted", None)
        assert ms_of(lutnas.predict("cpu", other, breakdown=True)[0], "Atan") == 2 * cutout.ms
        lutnas.export("cpu", csv="own.csv", rows="operators", runtime="onnxruntime")
    lutnas.import_table("own.csv", "copy")
    [copied] = lutnas.predict("copy", other, breakdown=True)
    assert ms_of(copied, "Atan") == pytest.approx(2 * cutout.ms, rel=1e-3)


def test_with_the_device_away_it_is_scaled_from_this_computer(cli, tables, store):
    rows = lutnas.dataframe("cpu", rows="operators", runtime="onnxruntime")
    rows.assign(probe_ms=100 * rows.probe_ms, hardware="another").to_csv("slow.csv", index=False)
    [imported] = lutnas.import_table("slow.csv", "slow")
    model = conv_onnx("a.onnx", [1, 3, 64, 64], then=["Atan"])
    away, here = lutnas.predict(["slow", "cpu"], model, breakdown=True)
    assert (away.uncovered, away.estimated, sources(away)["Atan"]) == ([], True, "scaled")
    assert 10 < ms_of(away, "Atan") / ms_of(here, "Atan") < 1000
    assert away.high_ms / away.latency_ms > here.high_ms / here.latency_ms
    assert not OperatorTable.read(imported.path).all(Cutout)


def test_a_window_that_no_probe_had_is_timed(tables):
    for width, source in ((3, "predicted"), (400, "measured")):
        weights = {"w": np.ones((8, 8, 3, width), np.float32)}
        node = helper.make_node("Conv", ["x", "w"], ["y"])
        model = write_onnx("a.onnx", [node], {"x": [1, 8, 8, 410]}, weights)
        assert sources(lutnas.predict("cpu", model, breakdown=True)[0])["Conv"] == source


def test_a_recurrent_layer_is_timed_for_its_own_file_only(tables):
    for name, weight in (("a.onnx", 1), ("b.onnx", 2)):
        weights = dict.fromkeys("wr", np.full((1, 8, 2), weight, np.float32))
        node = helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=2)
        [found] = lutnas.predict("cpu", write_onnx(name, [node], {"x": [9, 1, 2]}, weights))
        assert found.high_ms > found.latency_ms
    assert len(OperatorTable.read(tables[0]).all(Cutout)) == 2


def test_an_operator_that_cannot_be_cut_out_is_named_as_a_guess(cli, tables):
    nodes = [
        helper.make_node("Atan", ["x"], ["angles"]),
        helper.make_node("SplitToSequence", ["angles"], ["parts"]),
        helper.make_node("ConcatFromSequence", ["parts"], ["y"], axis=1),
    ]
    model = write_onnx("a.onnx", nodes, {"x": [9, 200]})
    [found] = lutnas.predict("cpu", model, breakdown=True)
    assert ("ConcatFromSequence" in found.uncovered, sources(found)["Atan"]) == (True, "measured")
    assert "ConcatFromSequence only guessed" in cli("predict", "--device", "cpu", model).out


def test_the_signature_and_the_values_choose_what_is_predicted(tables):
    signed_tflite("a.tflite", {"embed": 4, "serving_default": 8})
    for given, name in ((None, "serving_default"), ("embed", "embed")):
        [found] = lutnas.predict("cpu", "a.tflite", breakdown=True, signature=given)
        assert (found.signature, found.operators[-1].name) == (name, f"{name}_best")
    for rate, kind in ((16000, "Sin"), (8000, "Cos")):
        [found] = lutnas.predict("cpu", gated_onnx("a.onnx"), breakdown=True, input={"rate": rate})
        assert found.operators[-1].kind == kind


def test_a_litert_loop_gets_a_lower_bound_unless_its_turns_are_given(tables):
    [found] = lutnas.predict("cpu", looping_tflite("a.tflite"))
    assert (found.uncovered, found.high_ms) == (["WHILE"], None)
    few, many = (
        lutnas.predict("cpu", "a.tflite", input={"turns": n}, breakdown=True)[0]
        for n in (2, 20_000)
    )
    assert (many.uncovered, sources(many)["WHILE"]) == ([], "measured")
    assert many.latency_ms > 10 * few.latency_ms


def test_an_endless_loop_is_given_up(tables, monkeypatch):
    monkeypatch.setenv("LUTNAS_TIMEOUT", "2")
    value = helper.make_tensor_value_info
    ends = [value("go", TensorProto.BOOL, []), value("a", TensorProto.FLOAT, [1])]
    nodes = [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Neg", ["a"], ["b"])]
    results = [value("on", TensorProto.BOOL, []), value("b", TensorProto.FLOAT, [1])]
    body = helper.make_graph(nodes, "body", [value("n", TensorProto.INT64, []), *ends], results)
    write_onnx(
        "a.onnx",
        [helper.make_node("Loop", ["", "yes", "x"], ["y"], body=body)],
        {"x": [1]},
        {"yes": True},
    )
    with pytest.raises(InputError, match="did not finish one call in 2 s"):
        lutnas.predict("cpu", "a.onnx")


def test_the_advice_for_a_missing_table_makes_it(cli, tables):
    quantize_dynamic(conv_onnx("a.onnx", [1, 3, 32, 32]), "int8.onnx")
    ran = cli("predict", "--device", "cpu", "int8.onnx")
    assert ran.status == 2
    assert cli(*ran.err.partition("run: lutnas ")[2].split(), "--blocks", 100).status == 0
    assert cli("predict", "--device", "cpu", "int8.onnx", "--json").json[0]["precision"] == "int8"


def test_an_interrupted_table_predicts_nothing_and_resumes(tables):
    lines = tables[0].read_text().splitlines(keepends=True)
    done = [line for line in lines if '"type":"done"' in line]
    finished = max(map(lines.index, done))  # a busy machine adds retakes after that
    last = max(n for n, line in enumerate(lines[:finished]) if '"type":"sitting"' in line)
    tables[0].write_text("".join(lines[: last + 9])[:-5])
    with pytest.raises(InputError, match=r"unfinished. Run: lutnas profile .* --operators"):
        lutnas.predict("cpu", conv_onnx("a.onnx", [1, 3, 8, 8]))
    again = lutnas.profile("cpu", operators=True, blocks=PROBES)
    assert 0 < again.blocks_measured < again.blocks_reused
    assert len(OperatorTable.read(tables[0]).timed) == PROBES


def test_an_export_imports_as_a_table_that_predicts_the_same(cli, tables):
    assert (
        "operators to all.csv" in cli("export", "--device", "cpu", "--all", "--csv", "all.csv").out
    )
    for kind in ("operators", "blocks"):
        frame = lutnas.dataframe("cpu", rows=kind, all_tables=True)
        assert list(frame.probe) == list(pandas.read_csv("all.csv").probe)
    rows = pandas.read_csv("all.csv").assign(probe_ms=lambda rows: 3 * rows.probe_ms)
    rows.to_csv("slower.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    assert len(lutnas.import_table("slower.csv", "slower")) == 2
    with pytest.raises(InputError, match="--force"):
        lutnas.import_table("all.csv", "slower")
    for option, value in {"space": "mbv3-small", "resolution": 64, "classes": 3}.items():
        with pytest.raises(InputError, match=f"Leave out --{option}"):
            lutnas.import_table("all.csv", "copy", **{option: value})
    model = conv_onnx("a.onnx", [1, 3, 64, 64])
    ours, theirs = lutnas.predict(["cpu", "slower"], model)
    assert (theirs.device, theirs.imported) == ("slower", True)
    assert theirs.latency_ms == pytest.approx(3 * ours.latency_ms, rel=0.02)
    assert "(1.00x)" in cli("predict", "--device", "cpu", "--device", "slower", model).out


def test_a_measured_model_corrects_the_predictions(tables, store):
    like, other = (conv_onnx(f"{side}.onnx", [1, 3, side, side]) for side in (64, 72))
    before = lutnas.predict("cpu", [like, other])
    lutnas.measure("cpu", like)
    [path] = store.glob("models/*.json")
    for factor in (1.5, 0.7):
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"latency_ms": factor * before[0].latency_ms})
        )
        [after] = lutnas.predict("cpu", other)
        assert after.calibrated_on == 1
        assert 0.5 < np.log(after.latency_ms / before[1].latency_ms) / np.log(factor) < 1
    path.write_text("{")
    assert lutnas.predict("cpu", other)[0].latency_ms == before[1].latency_ms


def test_a_measured_model_with_a_cut_out_operator_corrects_nothing(tables, store):
    plain = conv_onnx("plain.onnx", [1, 3, 64, 64])
    lutnas.measure("cpu", plain)
    assert lutnas.predict("cpu", plain)[0].calibrated_on == 1
    [path] = store.glob("models/*.json")
    stored = json.loads(path.read_text())
    for operator in stored["operators"]:
        operator[Operator._fields.index("taps")] = 13 * 13  # a kernel that no probe has
    path.write_text(json.dumps(stored))
    assert lutnas.predict("cpu", plain)[0].calibrated_on == 0


def test_they_are_listed_renamed_reported_and_guarded_like_any_table(cli, tables):
    renamed = cli("tables", "rename", "cpu", "desk", "--runtime", "litert", "--json").json
    own = {each["name"]: each for each in renamed if each["space"] == "operators"}
    assert (own["desk"]["runtime"], own["cpu"]["kind"]) == ("litert", "measured")
    again = lutnas.profile("desk", operators=True, blocks=PROBES)
    assert (again.blocks_reused, again.fastest_arch, own["desk"]["resolution"]) == (
        PROBES,
        None,
        None,
    )
    lutnas.write_report("desk")
    assert "desk litert fp32 operators" in Path("report.html").read_text()
    assert "would be lost" in cli("export", "--csv", tables[0]).err
    assert cli("tables", "remove", "desk").status == 0
    tables[0].write_text(tables[0].read_text().replace('"role":"test"', '"role":3', 1))
    ran = cli("predict", "--device", "cpu", conv_onnx("a.onnx", [1, 3, 8, 8]))
    assert (ran.status, "is damaged at line" in ran.err, "role" in ran.err) == (2, True, True)


def test_the_obvious_one_is_chosen_as_for_blocks_and_may_be_given_by_path(cli, tables, tmp_path):
    newer = Path(shutil.copy(tables[0], tables[0].with_stem("newer")))

    def with_two_threads(line):
        if "format" in line:
            line["conditions"]["threads"] = 2
            line["created"] = "2999-01-01"

    rewrite(newer, with_two_threads)
    rewrite(newer, lambda line: line.get("type") != "done")
    ran = cli("predict", "--device", "cpu", conv_onnx("a.onnx", [1, 3, 8, 8]), "--json")
    assert "1 thread" in ran.json[0]["conditions"]  # the whole table, though it is older
    assert "Of 2 tables that fit" in ran.err
    moved = tables[0].rename(tmp_path / "elsewhere.jsonl")
    result = lutnas.profile(moved, operators=True, blocks=PROBES)
    assert (result.path, result.blocks_measured) == (moved, 0)


@pytest.mark.parametrize(
    "options",
    [{"runtime": "torch"}, {"resolution": 32}, {"batch": 2}, {"blocks": 50}, {"agent": "own"}],
)
def test_what_no_table_of_operators_can_be_is_refused(options, store):
    with pytest.raises(InputError):
        lutnas.profile("cpu", operators=True, **options)
    assert not store.exists()
