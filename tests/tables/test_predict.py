import csv
import io
from random import Random

import numpy as np
import pytest
from standins import LARGE_ARCH, TINY, block_ms, network_ms, rewrite, start, write_table

import lutnas
from lutnas.lut_data.table import BlockTable
from lutnas.predictors.accuracy import spearman
from lutnas.predictors.table import TablePredictor
from lutnas.profiler.networks import plan_networks
from lutnas.spaces import Architecture, Block, load_space

PREDICT = ("predict", "--device", "standin", "--json")


def fresh(count=100):
    rng = Random(7)
    return [Architecture.sample(load_space("mbv3-large"), 224, rng) for _ in range(count)]


def test_calibration_finds_the_true_latency_and_the_interval_holds_it(store):
    write_table(store, noise=0.02)
    archs = fresh()
    truth = np.array([network_ms(arch) for arch in archs])
    results = lutnas.predict("standin", map(str, archs))
    assert np.mean(np.abs([r.latency_ms for r in results] / truth - 1)) < 0.01
    assert all(r.low_ms < ms < r.high_ms for r, ms in zip(results, truth, strict=True))
    assert all(r.high_ms < 1.06 * r.latency_ms for r in results)


def test_the_interval_widens_where_the_device_is_not_additive(store):
    write_table(store, whole=lambda arch: network_ms(arch) * Random(str(arch)).uniform(0.8, 1.2))
    [result] = lutnas.predict("standin", LARGE_ARCH)
    assert result.high_ms > 1.12 * result.latency_ms


def test_the_held_out_error_owes_nothing_to_the_test_networks(store):
    tested = {n.arch for n in plan_networks(load_space("mbv3-large"), 224) if n.role == "test"}
    path = write_table(store, whole=lambda a: network_ms(a) * (2 if str(a) in tested else 1))
    predictor, [arch] = TablePredictor(BlockTable.read(path), hold_out=True), fresh(1)
    assert predictor.latency_ms(arch) == pytest.approx(network_ms(arch), rel=0.02)


@pytest.mark.parametrize("power", [2, -1])
def test_costs_stay_believable_however_odd_the_networks(store, power):
    """With -1, networks with larger kernels are faster, though no block alone is."""
    write_table(store, whole=lambda arch: network_ms(arch) * (network_ms(arch) / 5) ** (power - 1))
    rows = lutnas.export("standin")
    shares = np.array([row["latency_ms"] / row["raw_ms"] for row in rows])
    assert shares.min() > 0.05 * np.median(shares)
    by_key = {row["block"]: row for row in rows}
    pairs = [
        (r, by_key[r["block"].replace("-k3-", "-k7-")]) for r in rows if r["mid_channels"] > 16
    ]
    assert sum(small is not large for small, large in pairs) > 50
    assert all(large["latency_ms"] >= 0.99 * small["latency_ms"] for small, large in pairs)


def test_a_costs_uncertainty_covers_its_error(store):
    write_table(store, noise=0.05)
    rows = lutnas.export("standin")
    errors = np.array([r["latency_ms"] - block_ms(Block.from_key(r["block"])) for r in rows])
    deviations = np.array([row["uncertainty_ms"] for row in rows])
    assert np.mean(np.abs(errors) < 2 * deviations) > 0.85
    assert 0.3 < np.median(np.abs(errors) / deviations) / 0.67 < 1.5


def test_breakdown_and_exported_rows_add_up_to_the_prediction(cli, store):
    write_table(store)
    [result] = cli(*PREDICT, LARGE_ARCH, "--breakdown").json
    assert sum(b["latency_ms"] for b in result["blocks"]) == pytest.approx(result["latency_ms"])
    rows = list(csv.DictReader(io.StringIO(cli("export", "--device", "standin").out)))
    assert list(rows[0])[:6] == ["device", "runtime", "block", "latency_ms", "raw_ms", "source"]
    costs = {row["block"]: float(row["latency_ms"]) for row in rows}
    assert len(costs) == len(rows) == 187
    assert sum(costs[b["block"]] for b in result["blocks"]) == pytest.approx(result["latency_ms"])


def test_another_class_count_is_estimated_and_marked(cli, store):
    write_table(store)
    [usual] = cli(*PREDICT, LARGE_ARCH).json
    [wide] = cli(*PREDICT, LARGE_ARCH, "--classes", 20_000, "--breakdown").json
    assert (usual["estimated"], wide["estimated"]) == (False, True)
    assert wide["blocks"][-1]["source"] == "estimated"
    assert wide["high_ms"] / wide["latency_ms"] > usual["high_ms"] / usual["latency_ms"]
    arch = Architecture.parse(LARGE_ARCH, load_space("mbv3-large"))
    assert wide["low_ms"] < network_ms(arch, 20_000) < wide["high_ms"]


def test_an_unusual_spelling_gives_the_same_latency(store):
    write_table(store)
    odd = " " + LARGE_ARCH.replace("w1", "w1.0").replace("k7e6", "k7e6.0")
    usual, other = lutnas.predict("standin", [LARGE_ARCH, odd])
    assert other.latency_ms == pytest.approx(usual.latency_ms)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(cli, store, tmp_path, encoding):
    write_table(store)
    first, second = map(str, fresh(2))
    path = tmp_path / "archs.csv"
    path.write_bytes(f'Arch\r\n"{first}",\r\n\r\n# why\r\n {second}  # b'.encode(encoding))
    assert cli(*PREDICT, "--archs", path).json == cli(*PREDICT, first, second).json


def test_a_bad_line_is_named(cli, store, tmp_path):
    write_table(store)
    (tmp_path / "a.txt").write_text(f"{LARGE_ARCH}\n\n{LARGE_ARCH}-k3e3-k3e3-k3e3\n")
    ran = cli(*PREDICT, "--archs", "a.txt")
    assert ran.status == 2
    assert "a.txt, line 3" in ran.err
    assert "depth of stage 5 is 5" in ran.err


def test_a_missing_block_gives_the_command_that_measures_it(cli, store):
    path = write_table(store, space=TINY, resolution=48)
    rewrite(path, lambda line: not line.get("model", "").startswith("pool"))
    ran = cli("export", "--device", "standin")
    assert ran.status == 2
    assert "lacks 1 of its" in ran.err
    assert "lutnas profile --device standin --space tiny --resolution 48" in ran.err


@pytest.mark.parametrize("words", [["--help"], ["predict", "--device", "standin", LARGE_ARCH]])
def test_nothing_heavy_is_imported(store, monkeypatch, words):
    write_table(store)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = start(*words)
    imported = {line.split("|")[-1].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0
    assert "lutnas.cli" in imported
    assert not imported & {"torch", "scipy", "onnx", "onnxruntime"}


def test_spearman_agrees_with_scipy():
    from scipy.stats import spearmanr

    first, second = np.random.default_rng(0).integers(0, 6, (2, 40)).astype(float)
    assert spearman(first, second) == pytest.approx(spearmanr(first, second).statistic)
    assert spearman(first, np.ones(40)) is None
