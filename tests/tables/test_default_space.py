"""With no --space, a table is of donors, and it serves searches and runs alike."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from simulated import SimulatedDevice
from standins import FEW, write_table

import lutnas
from lutnas.budgets.budgets import Budgets
from lutnas.budgets.target import Target
from lutnas.lut_data.table import BlockTable
from lutnas.predictors.blocks import worth_measuring
from lutnas.progress import ignore
from lutnas.spaces import Domain, load_space
from lutnas.tables import build
from lutnas.tables.attach import select
from lutnas.tables.ensure import predictor_or_profile

DONORS = load_space("donors")


@pytest.fixture(scope="module", autouse=True)
def simulated_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "MOST_BLOCKS", 60)
        SimulatedDevice(DONORS).attach(patch)
        yield


@pytest.fixture(scope="module")
def default_profile(simulated_cpu, tmp_path_factory):
    return lutnas.profile("cpu", store=tmp_path_factory.mktemp("tables"))


@pytest.fixture
def table(default_profile, store):
    store.mkdir()
    return Path(shutil.copy(default_profile.path, store))


@pytest.fixture
def conditions(default_profile):
    return BlockTable.read(default_profile.path).header.conditions


def table_of_search(device, **options):
    return predictor_or_profile(select(device, options), ignore).table


def test_a_plain_profile_is_of_donors(default_profile):
    header = BlockTable.read(default_profile.path).header
    assert (header.space, header.classes) == (DONORS, 1000)
    assert header.profile_command() == "lutnas profile --device cpu --runtime onnxruntime"
    assert "--space mbv3-large" in replace(header, space=load_space("mbv3-large")).profile_command()


@pytest.mark.parametrize("space", [DONORS, DONORS.only_at(160)], ids=["searched", "fixed"])
def test_it_serves_a_run_after_timing_only_the_classifiers(table, store, space):
    before = BlockTable.read(table).done
    query = select("cpu", {}).within(Domain(space, space.resolutions[-1], 5))
    target = Target.prepare(query, Budgets.given(1000), True, ignore)
    assert list(store.glob("*.jsonl")) == [table]
    new = BlockTable.read(table).done - before
    assert new >= {"classifier-r1-i1024-o5", "classifier-r1-i1280-o5"}
    assert all(key.startswith("classifier") for key in new)
    assert query.domain_of(target.predictor).space == space


def test_a_search_takes_donors_over_a_newer_table(table, store, conditions):
    table.write_text(table.read_text().replace('"created":"20', '"created":"19', 1))
    write_table(store, "cpu", FEW, 16, conditions)
    assert table_of_search("cpu").header.space == DONORS
    assert table_of_search("cpu", space=FEW).header.space.name == "few"
    assert table_of_search("cpu", resolution=16).header.space.name == "few"


def test_a_search_profiles_donors_as_the_devices_other_table_was(store, conditions):
    write_table(store, "cpu", "mbv3-large", 32, replace(conditions, threads=2))
    assert lutnas.pareto("cpu")[0].arch.startswith("mbv3-large/")
    assert lutnas.export("cpu")[0]["space"] == "mbv3-large"
    header = table_of_search("cpu").header
    assert (header.space, header.conditions.threads) == (DONORS, 2)


def test_a_search_keeps_to_the_space_that_was_chosen_for_the_profile(store, conditions):
    path = write_table(store, "cpu", FEW, 16, conditions)
    assert table_of_search("cpu").path.name == path.name


def test_another_space_is_taken_where_the_device_is_away_or_the_table_is_named(store, conditions):
    write_table(store, "cpu", "mbv3-large", 32)
    write_table(store, "mine", "mbv3-large", 32, conditions)
    assert table_of_search("cpu").header.space.name == "mbv3-large"
    assert table_of_search("mine").header.space.name == "mbv3-large"
    assert table_of_search("epyc-zen4", runtime="torch").header.space.name == "mbv3-large"


def test_a_resolution_narrows_every_command(table, cli):
    def at_96(archs):
        archs = list(archs)
        return archs and all("/r96/" in arch for arch in archs)

    result = lutnas.profile("cpu", resolution=96)
    assert result.blocks_measured == 0
    assert at_96([result.fastest_arch, result.slowest_arch])
    assert at_96(row["arch"] for row in lutnas.export(rows="networks", resolution=96))
    samples = lutnas.export(rows="samples", resolution=96)
    assert at_96(row["model"] for row in samples if row["model_kind"] == "network")
    blocks = {row["block"] for row in lutnas.export(resolution=96)}
    assert blocks == {block.key for block in DONORS.only_at(96).blocks(96, 1000)}
    assert lutnas.device_features("cpu", resolution=96)[0].block.startswith("conv-r96-")
    assert cli("report", "--arch", "donors/r96/mobilenetv3_small").status == 0
    assert "donors at 96 px, 1000 classes" in Path("report.html").read_text("utf-8")


def test_validate_times_only_the_resolution_given(table, monkeypatch):
    loaded, load = [], SimulatedDevice.load

    def remembering(self, model, file):
        loaded.append(file.content.decode())
        return load(self, model, file)

    monkeypatch.setattr(SimulatedDevice, "load", remembering)
    lutnas.validate("cpu", networks=6, resolution=96)
    assert {key.split("/")[1] for key in loaded if key.startswith("donors/")} == {"r96"}


@pytest.mark.parametrize("space", [None, "donors"])
def test_a_resolution_that_donors_lack_is_refused_before_any_work(store, space):
    with pytest.raises(lutnas.InputError, match="donors has no networks at 32 px"):
        lutnas.profile("cpu", space=space, resolution=32)
    assert not store.exists()


def test_its_exported_blocks_import_again(table):
    lutnas.export("cpu", csv="cpu.csv")
    lutnas.import_table("cpu.csv", "copy")
    ours, copied = lutnas.predict(["cpu", "copy"], "donors/r128/mobilenetv3_large")
    assert copied.latency_ms == pytest.approx(ours.latency_ms, rel=1e-3)
    lutnas.export("cpu", csv="part.csv", resolution=96)
    with pytest.raises(lutnas.InputError, match="with no --resolution"):
        lutnas.import_table("part.csv", "part")


def test_a_few_blocks_of_donors_are_not_all_pools():
    kinds = [block.kind for block in worth_measuring(DONORS.blocks(288, 1000), 16)]
    assert len(kinds) == 16
    assert kinds.count("mbconv") >= 6
