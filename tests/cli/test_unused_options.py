"""An option of a command on tables takes effect, or is refused by its name."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from standins import FEW, write_table

import lutnas
from lutnas.lut_data.table import BlockTable
from lutnas.profiler import checkup

TOOLS = ["--runner x", "--runtime-lib x", "--agent x"]
NETWORKS = ["--space mbv3-small", "--resolution 16", "--classes 3"]
OF_A_WINNER = [
    *["--data x", "--score macs", "--strategy random", "--margin 5", "--statistic p90"],
    *["--fps 30", "--duration 1s", "--seed 1", "--no-verify", "--no-finetune", "--out x"],
]
UNUSED = {
    "predict --device standin few/r16/w1/k3e2": TOOLS,
    "export": TOOLS,
    "export networks": ["--classes 3"],
    "export samples": ["--classes 3"],
    "export operators": NETWORKS,
    "export --features --device standin": [*TOOLS, "--classes 3"],
    "report": [*TOOLS, "--format svg", "--format png"],
    "import blocks.csv --device copy": [*TOOLS, "--classes 3", "--resolution 32"],
    "tables": [*TOOLS, "--classes 3"],
    "tables remove standin": [*TOOLS, "--classes 3"],
    "doctor": [*NETWORKS, "--supernet x"],
    "profile --device cpu": ["--runtime-lib x", "--agent x"],
    "search --device standin --pareto front.csv": OF_A_WINNER,
}


@pytest.mark.parametrize(
    ("line", "option"), [(line, option) for line in UNUSED for option in UNUSED[line]]
)
def test_an_option_with_no_effect_is_refused(cli, store, line, option):
    write_table(store, space=FEW, resolution=16)
    lutnas.export(csv="blocks.csv")
    before = sorted(Path().rglob("*"))
    ran = cli(*shlex.split(f"{line} {option}"))
    assert ran.status == 2
    assert option.split()[0] in ran.err
    assert "leave" in ran.err.lower()
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("call", [lutnas.validate, lutnas.pareto])
@pytest.mark.parametrize("tool", ["runtime_lib", "agent"])
def test_this_computer_takes_no_devices_library(profiled, call, tool):
    with pytest.raises(lutnas.InputError, match="installed here"):
        call("cpu", **{tool: "x"})


def test_a_default_from_the_environment_is_no_option(profiled, monkeypatch):
    monkeypatch.setenv("LUTNAS_RUNTIME_LIB", "x")
    assert lutnas.export("cpu")
    assert lutnas.profile("cpu", space="tiny", resolution=48).blocks_measured == 0


def test_timings_of_another_resolution_or_class_count_are_not_exported(store):
    write_table(store, space=FEW, resolution=16)
    lutnas.search("standin", "1s", space=FEW, score="macs", out="best")
    for rows in ("networks", "samples", "candidates"):
        assert lutnas.export("standin", rows=rows, resolution=16)
        assert lutnas.export("standin", rows=rows, resolution=24) == []
    assert lutnas.export(rows="candidates", classes=1000)
    assert lutnas.export(rows="candidates", classes=3) == []


def test_csv_goes_to_standard_output_beside_a_yaml_file(cli, store):
    write_table(store, space=FEW, resolution=16)
    assert cli("export", "--csv", "-", "--yaml", "a.yaml").out.startswith("device,runtime,block")
    assert Path("a.yaml").exists()


def test_a_tables_path_never_becomes_a_name(profiled):
    with pytest.raises(lutnas.InputError, match="--name"):
        lutnas.profile(profiled, space=FEW, resolution=16)


def test_doctor_checks_a_named_table_under_its_own_conditions(profiled, store, monkeypatch):
    monkeypatch.setattr(checkup, "SECONDS", 0.05)
    conditions = replace(BlockTable.read(profiled).header.conditions, runtime="litert")
    write_table(store, "lite", FEW, 16, conditions)
    [worker] = (each for each in lutnas.doctor("lite") if each.check == "worker")
    assert worker.detail.startswith("runs litert")
