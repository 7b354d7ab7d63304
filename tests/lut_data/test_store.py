import shutil
from dataclasses import replace
from importlib.metadata import version

import pytest
from standins import CONDITIONS, DATA, LARGE_ARCH, TINY, TINY_ARCH, rewrite, write_table

import lutnas
from lutnas.conditions import Hardware
from lutnas.lut_data import journal
from lutnas.lut_data.records import Done
from lutnas.lut_data.table import BlockTable


def test_a_table_of_format_1_opens_whole():
    path = DATA / "format-1.jsonl"
    table = BlockTable.read(path)
    assert len(table.records) == len(path.read_text().splitlines()) - 1
    [prediction] = lutnas.predict(path, str(table.networks("test")[0]))
    assert prediction.latency_ms == pytest.approx(table.summary[prediction.arch], rel=0.1)


@pytest.mark.parametrize(("cut", "lost"), [(1, 0), (2, 1), (15, 1)])
def test_an_unfinished_last_line_is_dropped_and_appending_goes_on(store, cut, lost):
    path = write_table(store, space=TINY)
    records = journal.read_records(path)
    path.write_bytes(path.read_bytes()[:-cut])
    kept = records[: len(records) - lost]
    assert journal.read_records(path) == kept
    journal.append(path, [Done("next")])
    assert journal.read_records(path) == [*kept, Done("next")]


@pytest.mark.parametrize(
    "line",
    ["{oops", "[]", '{"type":"visit"}', '{"type":"visit","model":"a","sitting":0,"at":0,"ms":[0]}'],
)
def test_damage_before_the_end_is_refused_by_line(cli, store, line):
    path = write_table(store)
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:99], line, *lines[99:], ""]))
    ran = cli("predict", "--device", "standin", LARGE_ARCH)
    assert ran.status == 2
    assert f"{path.name} is damaged at line 100" in ran.err


def test_a_newer_format_is_refused_by_name(cli, store):
    path = write_table(store, space=TINY)
    rewrite(path, lambda line: line.update(version=99) if "format" in line else None)
    ran = cli("export", "--device", "standin")
    assert ran.status == 2
    assert f"{path.name} has table format 99" in ran.err
    assert "Upgrade lutnas" in cli("devices").out


def test_a_copied_file_is_a_shared_table_and_carries_its_space(cli, tmp_path, monkeypatch):
    path = write_table(tmp_path / "theirs", space=TINY, resolution=48)
    (tmp_path / "mine").mkdir()
    shutil.copy(path, tmp_path / "mine" / "any name.jsonl")
    monkeypatch.setenv("LUTNAS_DATA", str(tmp_path / "mine"))
    assert cli("predict", "--device", "standin", TINY_ARCH, "--json").json[0]["latency_ms"] > 0
    assert cli("export", "--device", "standin", "--space", "tiny").status == 0


def test_options_and_architectures_choose_among_tables(cli, store):
    write_table(store, space=TINY, resolution=48)
    write_table(store, space=TINY, resolution=64)
    write_table(store, space=TINY, resolution=64, conditions=replace(CONDITIONS, threads=2))

    def export(*options):
        return cli("export", "--device", "standin", "--json", *options)

    assert export().status == 2
    assert export().err.count("standin: tiny at") == 3
    assert export("--resolution", 64).err.count("standin: tiny at") == 2
    assert export("--threads", 2).json[0]["resolution"] == 64
    assert cli("predict", "--device", "standin", TINY_ARCH).status == 0

    other = export("--threads", 4)
    assert other.status == 2
    assert "other conditions" in other.err
    assert "lutnas profile --device standin --threads 4" in other.err


def test_the_installed_version_is_preferred(store):
    installed = version("onnxruntime")
    write_table(store, space=TINY)
    write_table(store, space=TINY, conditions=replace(CONDITIONS, runtime_version=installed))
    assert lutnas.export("standin")[0]["runtime_version"] == installed
    assert lutnas.export("standin", runtime_version="1.0")[0]["runtime_version"] == "1.0"


def test_this_hardware_is_preferred_to_a_colleagues(profiled, store):
    mine = BlockTable.read(profiled).header.conditions
    theirs = replace(mine, hardware=CONDITIONS.hardware)
    path = write_table(store, "cpu", TINY, 48, theirs)
    assert lutnas.export("cpu")[0]["hardware"] == str(mine.hardware)
    assert lutnas.export(path)[0]["hardware"] == str(theirs.hardware)


def test_a_phones_table_answers_to_its_model(store):
    phone = replace(CONDITIONS, hardware=Hardware("android", "stand-in", ""), accelerator="gpu")
    path = write_table(store, "s23", TINY, 48, phone)
    assert lutnas.export("SM-S911B") == lutnas.export("s23")
    assert not lutnas.search("SM-S911B", "1s").devices[0].verified
    assert "--accelerator gpu --cores any" in journal.read_header(path).profile_command()


def test_what_a_later_release_adds_is_passed_over(store):
    path = write_table(store, space=TINY)
    before = lutnas.export("standin")
    rewrite(path, lambda line: line.update(novelty=1))
    path.write_text(path.read_text() + '{"type":"novelty"}\n')
    assert lutnas.export("standin") == before


def test_a_name_stays_text(cli, store):
    name = "=cmd|' /C calc'!A0/../../x"
    path = write_table(store, name, TINY)
    assert path.parent == store
    assert cli("export", "--device", name).out.splitlines()[1].startswith(f"'{name},")
