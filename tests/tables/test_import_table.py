import csv
from pathlib import Path
from random import Random

import numpy as np
import pytest
import yaml
from standins import LARGE_ARCH, TINY, TINY_ARCH, block_ms, network_ms, write_table

import lutnas
from lutnas.lut_data.table import BlockTable
from lutnas.spaces import Architecture, load_space

OFA = load_space("ofa-mbv3")
OFA_ARCH = "ofa-mbv3/r224/w1.2/k3e3-k3e3/k5e4-k3e3/k3e3-k3e3/k3e3-k7e6/k3e3-k3e3"
ARCHS = [str(Architecture.sample(load_space("mbv3-small"), 64, Random(n))) for n in range(6)]
TIMES = ["1.5", "2.25", "1234.5", "3", "0.125", "4.375"]


def given(store):
    [path] = store.glob("*.jsonl")
    return [line for line in path.read_text().splitlines() if '"given"' in line]


def sheet(times=TIMES, row="{},{}", header="arch,latency_ms"):
    return "\n".join([header, *map(row.format, ARCHS, times), ""])


def with_commas(times=TIMES):
    return [time.replace(".", ",") for time in times]


@pytest.mark.parametrize("classes", [None, 7])
def test_export_then_import_predicts_the_same(store, classes):
    write_table(store, "=odd name", noise=0.03)
    lutnas.export("=odd name", csv="table.csv", classes=classes)
    [result] = lutnas.import_table("table.csv", "copy")
    [before] = lutnas.predict("=odd name", LARGE_ARCH, classes=classes)
    [after] = lutnas.predict("copy", LARGE_ARCH, breakdown=True)
    for field in ("latency_ms", "low_ms", "high_ms", "estimated"):
        assert getattr(after, field) == pytest.approx(getattr(before, field), rel=1e-12)
    assert (result.calibrated, after.imported, after.blocks[0].source) == (True, True, "imported")


def test_an_imported_copy_of_this_hardware_is_verified_and_yields_to_a_measured_table(profiled):
    lutnas.export("cpu", csv="cpu.csv")
    lutnas.import_table("cpu.csv", "cpu")
    assert not lutnas.predict("cpu", TINY_ARCH)[0].imported
    profiled.unlink()
    assert lutnas.predict("cpu", TINY_ARCH)[0].imported
    assert lutnas.search("cpu", "1s", space=TINY).devices[0].verified
    assert lutnas.validate("cpu", networks=3).macs_baseline_mape is None


def test_once_for_alls_yaml_has_its_names_and_comes_back_as_a_plain_sum(cli, store):
    write_table(store, space="ofa-mbv3")
    assert cli("export", "--device", "standin", "--yaml", "224.yaml").status == 0
    table = yaml.safe_load(Path("224.yaml").read_text())
    assert len(table) == 96
    assert table.keys() > {
        "Conv-input:224x224x3-output:112x112x24",
        "expanded_conv-input:14x14x96-output:14x14x136-expand:384-kernel:5-stride:1-idskip:0-se:1-hs:1",
        "Conv_1-input:7x7x192-output:7x7x1152",
        "AvgPool2D-input:7x7x1152-output:1x1x1152",
        "Conv_2-input:1x1x1152-output:1x1x1536",
        "Logits-input:1x1x1536-output:1000",
    }
    assert "uncalibrated" in cli("import", "224.yaml", "--device", "note10").out
    [ours], [theirs] = (lutnas.predict(name, OFA_ARCH) for name in ("standin", "note10"))
    assert (theirs.latency_ms, theirs.low_ms) == (pytest.approx(ours.latency_ms), None)

    found = cli("search", "--device", "note10", "--latency", "6ms", "--json").json
    assert 5.4 < found["devices"][0]["predicted_ms"] <= 6
    assert (found["model"], found["devices"][0]["measured_ms"]) == ("model.onnx", None)
    assert "uncalibrated" in " ".join(found["notes"])
    assert "was imported" in cli("validate", "--device", "note10").err


@pytest.mark.parametrize(("old", "new"), [("\n  ", "\n\t"), (": ", ":\xa0")])
def test_yaml_as_editors_leave_it_gives_the_same_table(store, old, new):
    write_table(store, space=TINY)
    lutnas.export("standin", yaml="plain.yaml")
    Path("edited.yaml").write_text(Path("plain.yaml").read_text().replace(old, new), "utf-8")
    plain, edited = (lutnas.import_table(f"{name}.yaml", name)[0] for name in ("plain", "edited"))
    assert (edited.blocks, edited.slowest_ms) == (plain.blocks, plain.slowest_ms)


def test_a_folder_of_yaml_files_is_stored_whole_or_not_at_all(cli, store, tmp_path):
    for resolution in (160, 224):
        write_table(tmp_path / "theirs", space="ofa-mbv3", resolution=resolution)
        lutnas.export(
            "standin", store="theirs", resolution=resolution, yaml=f"ofa/{resolution}.yaml"
        )
    Path("ofa/999.yml").write_text(Path("ofa/224.yaml").read_text().replace("mean: ", "mean: -", 1))
    ran = cli("import", "ofa", "--device", "phone")
    assert (ran.status, "999.yml, row 3" in ran.err, store.exists()) == (2, True, False)
    Path("ofa/999.yml").unlink()
    stored = cli("import", "ofa", "--device", "phone", "--runtime", "tflite", "--json").json
    assert [each["resolutions"] for each in stored] == [[160], [224]]
    assert lutnas.search("phone", "1s", resolution=160, out="best").model == "model.tflite"


def test_rows_that_a_file_lacks_are_estimated_and_marked(store):
    blocks = OFA.blocks(224, 1000)
    lost = Architecture.parse(OFA_ARCH, OFA).blocks(1000)["stage4.1"]
    rows = [f"{block.key},{block_ms(block) + 1e-4}" for block in blocks if block != lost]
    Path("few.csv").write_text("\n".join(["block,latency_ms", *rows]))
    lutnas.import_table("few.csv", "few")
    with_it, without = lutnas.predict("few", [OFA_ARCH, OFA_ARCH.replace("k7e6", "k3e3")])
    assert (with_it.estimated, without.estimated) == (True, False)
    assert with_it.latency_ms == pytest.approx(
        network_ms(Architecture.parse(OFA_ARCH, OFA)), rel=0.01
    )

    Path("few.csv").write_text(
        "\n".join(["block,latency_ms", *(r for r in rows if "pool" not in r)])
    )
    with pytest.raises(lutnas.InputError, match="no pool block"):
        lutnas.import_table("few.csv", "fewer")


@pytest.mark.parametrize(("rows", "tolerance"), [(20, 0.05), (1500, 0.015)])
def test_whole_networks_at_mixed_resolutions_are_enough_to_predict_and_search(rows, tolerance):
    rng = Random(0)
    archs = [Architecture.sample(OFA, rng.choice([128, 176, 224]), rng) for _ in range(rows + 60)]
    with Path("timed.csv").open("w") as file:
        timed = [(arch, network_ms(arch) * rng.gauss(1, 0.02)) for arch in archs[:rows]]
        csv.writer(file).writerows([("arch", "latency_ms"), *timed])
    [result] = lutnas.import_table("timed.csv", "phone")
    assert (result.networks, result.resolutions) == (rows, [128, 176, 224])
    truth = np.array([network_ms(arch) for arch in archs[rows:]])
    predicted = lutnas.predict("phone", map(str, archs[rows:]))
    assert np.mean(np.abs([each.latency_ms for each in predicted] / truth - 1)) < tolerance
    assert (
        np.mean([p.low_ms < ms < p.high_ms for p, ms in zip(predicted, truth, strict=True)]) > 0.85
    )
    winner = lutnas.search("phone", 6, resolution=160, score="macs")
    assert 4.5 < network_ms(Architecture.parse(winner.arch, OFA)) < 6


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (sheet(with_commas(), "{};{}", "Arch;Latency (ms)"), "cp1252"),
        (
            "sep=;\n"
            + sheet(
                [t.replace("1234", "1.234") for t in with_commas()], "{};{}", "arch;latency_ms"
            ),
            "utf-8",
        ),
        (sheet([t.replace("1234", "1,234") for t in TIMES], '{},"{}"'), "utf-8-sig"),
        (sheet(with_commas(), '"{}","{}"'), "utf-8"),
        (sheet(row="{1} ms\tnée\t{0}", header="LATENCY_MS\tnote\tArchitecture"), "utf-16"),
        ("Téléphone, mai\n,\n" + sheet(row="\n,,\n {} , {} ,").replace("\n", "\r\n"), "latin-1"),
    ],
)
def test_a_sheet_as_people_save_it_gives_the_same_table(store, text, encoding):
    Path("saved.csv").write_bytes(text.encode(encoding))
    lutnas.import_table("saved.csv", "phone")
    [path] = store.glob("*.jsonl")
    read = [(each.model, each.ms) for each in BlockTable.read(path).given]
    assert read == list(zip(ARCHS, map(float, TIMES), strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (sheet([*TIMES[:3], bad, *TIMES[4:]]), "row 5: latency_ms is")
            for bad in ["0", "-2", "nan", "inf", "", "fast", "1_0", "1e999", "2 s"]
        ),
        (sheet(with_commas()), "row 2 has more cells"),
        (sheet(["1,500"] * 6, "{}\t{}", "arch\tlatency_ms"), "row 2: latency_ms is '1,500', and"),
        (sheet([*TIMES[:5], '"4,375"']), "row 7: latency_ms is '4,375', and"),
        (sheet().replace("k3", "k9", 1), r"row 2: In mbv3-small"),
        (sheet(header="arch,latency_us"), "no header with the columns"),
        (sheet(header="arch,latency_ms,Latency ms"), "two columns called latency_ms"),
        (sheet(TIMES[:3]), "times 3 networks"),
        (sheet(["1", "#N/A", *TIMES[2:]], "{1},{0}", "latency_ms,arch"), "row 3: latency_ms is"),
        (sheet(["12 5", *TIMES[1:]]), "row 2: latency_ms is"),
        (sheet(with_commas(), header="arch,latency_ms,note"), "row 2 may hold a decimal comma"),
        (
            sheet(["987", "1.234"] * 3, "{};{}", "arch;latency_ms"),
            "row 3: latency_ms is '1.234', and",
        ),
        (
            sheet(row="{},{},a", header="arch,latency_ms,device") + f"{ARCHS[0]},9,b",
            "several devices",
        ),
        ("arch,latency_ms\n", "no rows"),
        ("block,latency_ms\nconv-big,1\n", "row 2: 'conv-big' is not a block"),
    ],
)
def test_a_doubtful_file_names_its_row_and_changes_nothing(cli, store, text, message):
    Path("good.csv").write_text(sheet())
    lutnas.import_table("good.csv", "phone")
    before = {path: path.read_bytes() for path in store.iterdir()}
    Path("bad.csv").write_text(text)
    ran = cli("import", "bad.csv", "--device", "phone", "--force")
    assert (ran.status, message in ran.err) == (2, True), ran.err
    assert {path: path.read_bytes() for path in store.iterdir()} == before


def test_other_figures_replace_an_import_only_with_force(store):
    Path("first.csv").write_text(sheet())
    Path("second.csv").write_text(sheet(TIMES[::-1]))
    for _ in range(2):
        lutnas.import_table("first.csv", "phone")
    before = given(store)
    with pytest.raises(lutnas.InputError, match="--force"):
        lutnas.import_table("second.csv", "phone")
    assert given(store) == before
    lutnas.import_table("second.csv", "phone", force=True)
    assert given(store) != before
    Path("wider.csv").write_text(sheet().replace("r64", "r96", 1))
    lutnas.import_table("wider.csv", "phone", force=True)
    assert "r96" in given(store)[0]


def test_options_may_not_contradict_the_file(store):
    write_table(store, space=TINY)
    lutnas.export("standin", csv="table.csv")
    with pytest.raises(lutnas.InputError, match="row 2: precision is fp32"):
        lutnas.import_table("table.csv", "copy", precision="int8")


def test_a_space_of_the_users_own_is_given_with_its_file(tmp_path):
    write_table(tmp_path / "theirs", space=TINY, resolution=48)
    lutnas.export("standin", store="theirs", csv="tiny.csv")
    with pytest.raises(lutnas.InputError, match="Unknown space 'tiny'"):
        lutnas.import_table("tiny.csv", "copy")
    lutnas.import_table("tiny.csv", "copy", space=TINY)
    assert lutnas.predict("copy", TINY_ARCH)[0].latency_ms > 0
