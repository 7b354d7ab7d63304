import io
import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from random import Random

import pandas as pd
import pytest
from standins import CONDITIONS, DATA, FEW, TINY, network_ms, rewrite, start, write_table

import lutnas
from lutnas._util.csv_rows import to_csv
from lutnas.lut_data import journal
from lutnas.lut_data.records import Reading
from lutnas.lut_data.table import BlockTable
from lutnas.spaces import Architecture, load_space
from lutnas.tables.export import KINDS

FORMATS = (Path(__file__).parents[2] / "docs/formats.md").read_text("utf-8")


@pytest.fixture
def two(store):
    """Two stand-in devices, and one search for both."""
    paths = [write_table(store, name, TINY, 128) for name in ("a", "b, the other")]
    return paths, lutnas.search(["a", "b, the other"], [2, 3], out="both")


@pytest.mark.parametrize("rows", KINDS)
def test_pandas_reads_each_export_as_the_dataframe_for_one_device_or_all(cli, two, rows):
    every = pd.read_csv(io.StringIO(cli("export", rows).out))
    assert list(every.device.unique()) == ["a", "b, the other"]
    assert cli("export", rows, "--device", "a", "--csv", "a.csv").status == 0
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), every[every.device == "a"])
    frame = lutnas.dataframe(rows=rows).astype({"runtime_version": float})
    pd.testing.assert_frame_equal(frame, every)
    assert [column for column in every if f"`{column}`" not in FORMATS] == []


def test_the_networks_give_the_profiles_own_errors(first_profile, profiled):
    networks, result = lutnas.dataframe("cpu", rows="networks"), first_profile[0]
    test = networks.dropna(subset="held_out_ms")
    assert (set(test.role), len(test), len(networks)) == ({"test"}, 20, 55)
    for column, error in [
        ("held_out_ms", result.mape),
        ("macs_line_ms", result.macs_baseline_mape),
    ]:
        assert 100 * (test[column] / test.measured_ms - 1).abs().mean() == pytest.approx(error)
    predictions = lutnas.predict("cpu", networks.arch)
    assert list(networks.predicted_ms) == pytest.approx([p.latency_ms for p in predictions])


def test_exported_networks_can_be_imported(profiled):
    rows = lutnas.export("cpu", rows="networks", csv="networks.csv")
    lutnas.import_table("networks.csv", "copy")
    copied = lutnas.dataframe("copy", rows="networks")
    assert list(copied.measured_ms) == [row["measured_ms"] for row in rows]
    assert list(copied.params) == [row["params"] for row in rows]


def test_the_samples_are_every_timed_call_with_the_reading_before_it(profiled):
    visits = BlockTable.read(profiled).visits
    journal.append(profiled, [Reading(0, moment := visits[200].at, hottest_c=41.5)])
    samples = lutnas.dataframe("cpu", rows="samples")
    assert list(samples.latency_ms) == [ms for visit in visits for ms in visit.ms]
    assert not samples.duplicated(["visit", "call"]).any()
    assert list(samples.hottest_c.notna()) == list(
        (samples.at_s >= moment) & (samples.sitting == 0)
    )


def test_the_candidates_hold_the_winner_as_it_was_measured(profiled, first_profile):
    result = lutnas.search(
        "cpu", 3 * first_profile[0].slowest_ms, space=TINY, macs="3M", out="best"
    )
    candidates = lutnas.dataframe("cpu", rows="candidates")
    [winner] = candidates[candidates.is_winner].itertuples()
    assert (winner.arch, winner.score, winner.search) == (result.arch, result.score, "best")
    assert winner.measured_ms == result.devices[0].measured_ms


def test_a_search_replaces_the_one_in_its_folder_and_one_with_no_folder_leaves_nothing(two):
    lutnas.search("a", 1.5, out="both")
    lutnas.search("a", 2.5, out="other")
    lutnas.search("a", 4)
    winners = lutnas.dataframe(rows="candidates").query("is_winner")
    assert sorted(zip(winners.search, winners.budget_ms, strict=True)) == [
        ("both", 1.5),
        ("other", 2.5),
    ]


def test_a_search_belongs_to_its_own_table_alone(cli, two):
    lutnas.export("a", csv="a.csv")
    lutnas.import_table("a.csv", "a")
    assert list(lutnas.dataframe(rows="candidates").query("is_winner").device) == [
        "a",
        "b, the other",
    ]
    two[0][0].unlink()
    assert "the search both on a, whose table is not" in cli("export", "candidates").err
    lutnas.search(macs="200M", space="mbv3-large", out="both")
    assert lutnas.export(rows="candidates") == []


def test_a_resolution_finds_the_table_that_a_search_was_estimated_from(store):
    write_table(store, space=TINY, resolution=128)
    assert lutnas.search("standin", 3, resolution=96, out="best").input.resolution == 96
    assert set(lutnas.dataframe(rows="candidates", resolution=96).resolution) == {96}


def test_a_store_that_takes_no_record_still_gives_the_model(cli, store):
    write_table(store, space=TINY, resolution=128)
    (store / "searches").write_text("in the way")
    ran = cli("search", "--device", "standin", "--latency", 3, "--out", "best")
    assert (ran.status, "The report will not show this search" in ran.err) == (0, True)
    assert Path("best/model.onnx").exists()


def test_a_device_with_several_tables_needs_all(cli, store):
    for runtime in ("onnxruntime", "litert"):
        write_table(store, space=TINY, conditions=replace(CONDITIONS, runtime=runtime))
    assert {row["runtime"] for row in lutnas.export("standin")} == {"onnxruntime"}
    rows = cli("export", "--device", "standin", "--all", "--json").json
    assert {row["runtime"] for row in rows} == {"onnxruntime", "litert"}
    assert {row["runtime"] for row in lutnas.export(runtime="litert")} == {"litert"}


def test_among_all_an_unfinished_table_is_left_out_by_name_but_keeps_its_samples(cli, two):
    rewrite(two[0][0], lambda line: line.get("type") != "done")
    ran = cli("export", "--json")
    assert {row["device"] for row in ran.json} == {"b, the other"}
    assert "Left out: The table a lacks" in ran.err
    assert cli("export", "--device", "a").status == 2
    assert len(lutnas.export("a", rows="samples")) > 1000


def test_an_import_has_its_networks_and_a_header_for_its_samples(cli, store):
    space = load_space("mbv3-small")
    archs = [Architecture.sample(space, (160, 224)[n % 2], Random(n)) for n in range(12)]
    Path("timed.csv").write_text(to_csv([{"arch": a, "latency_ms": network_ms(a)} for a in archs]))
    [imported] = lutnas.import_table("timed.csv", "far")
    networks = lutnas.dataframe("far", rows="networks")
    assert list(networks.resolution) == [arch.resolution for arch in archs]
    error = 100 * (networks.held_out_ms / networks.measured_ms - 1).abs().mean()
    assert error == pytest.approx(imported.mape)
    ran = cli("export", "samples", "--device", "far")
    assert list(pd.read_csv(io.StringIO(ran.out))) == KINDS["samples"].columns
    assert "There are no samples" in ran.err


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", " =1", "\uff1d1", "\t=1", "a\r=1"])
def test_no_cell_is_a_formula(name):
    [cell] = pd.read_csv(io.StringIO(to_csv([{"name": name}]), newline="")).name
    assert re.match("'|a\n", cell)


@pytest.mark.parametrize("rows", KINDS)
def test_a_users_names_stay_text_in_every_export(cli, store, rows):
    write_table(store, "=cmd()", TINY, 128)
    lutnas.search("=cmd()", 3, out="@here")
    assert not re.search(r"(^|,)\"?[=@]", cli("export", rows).out, re.MULTILINE)
    assert set(lutnas.dataframe(rows=rows).device) == {"=cmd()"}


def test_redirected_csv_is_utf_8_under_a_windows_code_page(store):
    write_table(store, "手机", FEW, 16)
    process = start("export", env=os.environ | {"PYTHONIOENCODING": "cp1252"}, text=False)
    assert set(pd.read_csv(io.BytesIO(process.communicate()[0])).device) == {"手机"}


def test_the_documented_dataframe_example_runs(profiled, first_profile, capsys):
    page = (Path(__file__).parents[2] / "docs/devices.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {"lutnas": lutnas})
    error = float(re.search(r"cpu +(\S+)", capsys.readouterr().out)[1])
    assert 100 * error == pytest.approx(first_profile[0].mape, abs=0.001)


def test_a_search_of_format_1_opens_whole_and_a_newer_one_is_refused_by_name(cli, store):
    (store / "searches").mkdir(parents=True)
    shutil.copy(DATA / "format-1.jsonl", store)
    path = Path(shutil.copy(DATA / "search-format-1.json", store / "searches"))
    [search] = (fields := json.loads(path.read_text()))["searches"]
    rows = lutnas.export(rows="candidates")
    for row, stored in zip(rows, [search["winner"], *search["others"]], strict=True):
        assert stored.items() <= row.items()
    path.write_text(json.dumps(fields | {"version": 2}))
    assert f"{path.name} has search format 2" in cli("export", "candidates").err
