"""What is made to be passed on names no place on this computer."""

import io
import sys
from pathlib import Path
from zipfile import ZipFile, is_zipfile

import pytest
from standins import FEW, TINY, TINY_ARCH, rewrite, write_table

import lutnas
from lutnas.report.page import without_places
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Model
from lutnas.spaces import Architecture, load_space


@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_report_its_plots_and_the_exports_hold_no_path(tmp_path, monkeypatch, is_absolute):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    home = tmp_path / "alice" if is_absolute else Path("../alice")
    store = home / "tables"
    write_table(store, space=FEW, resolution=16)
    (store / "junk.jsonl").write_text("junk")
    lutnas.search("standin", "1s", space=FEW, score="macs", out=home / "best", store=store)
    [record] = store.glob("searches/*")
    note = "Unverified: /home/alice/venv/bin/python is not one, nor ssh://alice@shed."
    rewrite(record, lambda line: line["searches"][0]["notes"].append(note))

    report = lutnas.write_report(store=store, plots="plots", format="svg")
    files = [report.path, *report.plots]
    for rows in ("blocks", "networks", "samples", "candidates"):
        files.append(Path(f"{rows}.csv"))
        lutnas.export(rows=rows, csv=files[-1], store=store)
    for file in files:
        text = f"{file.name} {file.read_text('utf-8')}"
        assert "alice" not in text
        assert str(tmp_path) not in text
    page = report.path.read_text("utf-8")
    assert all(words in page for words in ("Search: best", "junk.jsonl is", "python is not one"))


@pytest.mark.parametrize(
    ("note", "shown"),
    [
        ("Cannot read /home/alice/x/run.json: gone.", "Cannot read run.json: gone."),
        (r"Cannot read C:\Users\alice\run.json.", "Cannot read run.json."),
        ("No file '../../alice/a.so'", "No file 'a.so'"),
        ("Cannot read /home/Al Ice/run/run.json.", "Cannot read run.json."),
        ("ssh://alice@shed is away", "ssh://shed is away"),
        ("donors/r96/tiny takes 3 ms / call", "donors/r96/tiny takes 3 ms / call"),
    ],
)
def test_a_note_keeps_only_the_last_name_of_a_path(monkeypatch, note, shown):
    monkeypatch.setenv("HOME", "/home/Al Ice")
    assert without_places(note, Path("lut_data")) == shown


def test_a_boards_login_is_not_in_the_winners_default_folder(cli, store):
    write_table(store, "alice@shed", FEW, 16)
    ran = cli("search", "--device", "alice@shed", "--latency", "1s", "--space", FEW)
    assert ran.status == 0, ran.err
    assert [folder.name for folder in Path("best").iterdir()] == ["shed-1s"]


@pytest.mark.parametrize("runtime", ["torch", "pytorch-mobile", "executorch"])
def test_a_model_file_holds_no_path_of_the_environment(runtime):
    graph = Architecture.parse(TINY_ARCH, load_space(TINY)).graph(3)
    content = get_runtime(runtime).write(Model.untrained(graph, "fp32", 1))
    if is_zipfile(io.BytesIO(content)):
        with ZipFile(io.BytesIO(content)) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
    for place in (sys.prefix, "site-packages", str(Path(lutnas.__file__).parent)):
        assert place.encode() not in content
