"""A fleet on photos, from a tiny random donor and teacher."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from pictures import COLOURS, write_classes, write_donor_and_teacher
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from standins import CONDITIONS, lone_block_ms, network_ms, write_table

import lutnas
from lutnas.nas.ccdnas import photo_matching
from lutnas.nas.ccdnas.photo_site import PhotoSite
from lutnas.nas.ccdnas.photo_start import START_FILE, Start
from lutnas.nas.ccdnas.sites import TUNING_FILE
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.training import heads, loop
from lutnas.nas.training.processes import ProcessGroup
from lutnas.pipeline.fleets import teacher_choice, winners
from lutnas.pipeline.fleets.fleet_file import read_fleet
from lutnas.pipeline.train import donors
from lutnas.pipeline.train.donors import DonorRequest
from lutnas.pipeline.train.request import Request
from lutnas.progress import ignore

FLEET = """init = '{given}/tiny.onnx'
teacher = '{given}/teacher'
steps = 12
finetune_steps = 40
batch = 8
sync_every = 5
"""
SITE = """
[[sites]]
name = "{name}"
device = "{device}"
latency = {ms}
data = '{given}/{name}'
test = '{given}/{name}-test'
"""


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """The first two sites share one class, and the third brings a new one."""
    folder = write_donor_and_teacher(tmp_path_factory.mktemp("given"))
    for seed, (name, without) in enumerate([("a", "red one"), ("b", "blue"), ("late", "blue")]):
        for each, suffix in [(6, ""), (10, "-test")]:
            own = write_classes(folder / f"{name}{suffix}", each, seed + 9 * each, side=96)
            shutil.rmtree(own / without)
            if name == "late":
                (own / "red one").rename(own / "crimson")
    write_classes(folder / "rest", 8, 7, side=96)
    return folder


@pytest.fixture(autouse=True)
def brief_matcher(monkeypatch):
    monkeypatch.setattr(photo_matching, "STEPS", 200)


@pytest.fixture
def fleet(given, store):
    """With the text of a site that may join."""
    request = {"space": "donors", "init": str(given / "tiny.onnx"), "teacher": "none"}
    space = DonorRequest.of(Request(request), 96, ignore).space
    options = {"space": space, "resolution": space.resolutions[-1], "classes": 3}
    write_table(store, "fast", **options)
    slow = {"lone": lambda b: 4 * lone_block_ms(b), "whole": lambda a: 4 * network_ms(a, 3)}
    write_table(store, "slow", conditions=replace(CONDITIONS, runtime="litert"), **options, **slow)
    tight = 1.06 * 2 * sum(network_ms(space.chain("tiny", side).whole, 3) for side in (64, 80))
    sites = [("a", "fast", 1000), ("b", "slow", tight), ("late", "slow", tight)]
    a, b, late = (SITE.format(name=n, device=d, ms=ms, given=given) for n, d, ms in sites)
    Path("fleet.toml").write_text(f"{FLEET.format(given=given)}{a}unlabelled = '{given}/rest'\n{b}")
    return Path("fleet.toml"), late


@pytest.mark.parametrize("teacher", [True, False])
def test_each_site_gets_a_trained_donor_within_its_budget(cli, fleet, given, teacher):
    file, _ = fleet
    file.write_text(
        file.read_text().replace(f"{given}/teacher", f"{given}/teacher" if teacher else "none")
    )
    a, b = cli("customize", file, "--out", "fleet", "--json").json
    assert a["classes"] == b["classes"] == sorted(COLOURS)
    assert min(a["accuracy"], b["accuracy"]) >= 80  # chance is 50
    assert (b["model"], b["input"]["resolution"] <= 96) == ("model.tflite", True)
    assert b["devices"][0]["high_ms"] <= b["devices"][0]["budget_ms"]
    first, second = (load_file(f"fleet/{name}/search-12.safetensors") for name in "ab")
    assert all(first[key].equal(second[key]) for key in first if key.startswith("weights/"))
    assert lutnas.classify("fleet/a", given / "b-test/red one")[0].label != "red one"
    assert ("`teacher`" in Path("fleet/a/README.md").read_text()) == teacher
    assert not any(given.name.encode() in each.read_bytes() for each in Path("fleet/a").iterdir())
    assert not list(Path("fleet").glob(f"*/{TUNING_FILE}"))


def test_a_budget_under_every_whole_donor_gets_a_rewritten_one(fleet):
    file, _ = fleet
    [space] = {each.space for each in lutnas.list_devices().tables if each.name == "slow"}
    [whole] = lutnas.predict("slow", f"{space}/r64/tiny")
    budget = f"latency = {0.9 * whole.latency_ms}"
    file.write_text(re.sub(r"latency = \d+\.\d+", budget, file.read_text()))
    _, b = lutnas.customize(file, out="fleet")
    [device] = b.devices
    assert 0.7 * device.budget_ms < device.high_ms <= device.budget_ms
    assert b.accuracy >= 80


@pytest.mark.parametrize("is_blind", [False, True])
def test_a_teacher_that_tells_no_class_is_dropped(fleet, given, monkeypatch, is_blind):
    file, _ = fleet
    text = file.read_text().replace(f"teacher = '{given}/teacher'", "")
    file.write_text(text.replace("finetune_steps = 40", "finetune_steps = 1"))
    monkeypatch.setattr(donors, "TEACHER", str(given / "teacher"))
    monkeypatch.setattr(teacher_choice, "_can_have_large", lambda *_: False)
    if is_blind:
        monkeypatch.setattr(Backbone, "features", lambda _, images, say: torch.rand(len(images), 8))
    lutnas.customize(file, out="fleet")
    assert (Start.read(Path("fleet/a"))[0].teacher is None) == is_blind


@pytest.mark.parametrize(
    ("key", "has_begun", "space"),
    [
        ("", False, "donors"),
        ("supernet = 'mixed'", False, "fbnetv2-cifar"),
        ("", True, "fbnetv2-cifar"),
    ],
)
def test_a_plain_file_starts_from_donors_unless_it_is_of_a_chain(key, has_begun, space):
    Path("fleet.toml").write_text(f"{key}\n[[sites]]\ndevice = 'a'\nlatency = 1\ndata = 'photos'")
    Path("out/a").mkdir(parents=True)
    if has_begun:
        Path("out/a/search-50.safetensors").touch()
    assert read_fleet(Path("fleet.toml"), Path("out"), "sampled").space.name == space


def test_a_start_with_no_matcher_of_rewrites_resumes_and_is_joined(fleet):
    """Release 0.1 stored a matcher of whole donors, under another name."""
    file, late = fleet
    lutnas.customize(file, out="fleet")
    for path in Path("fleet").glob(f"*/{START_FILE}"):
        with safe_open(path, "pt") as stored:
            metadata = stored.metadata()
        renamed = {name.replace(" of rewrites", ""): t for name, t in load_file(path).items()}
        save_file({name: each.clone() for name, each in renamed.items()}, path, metadata)
    assert Start.read(Path("fleet/a"))[0].matcher is None
    assert all(each.accuracy >= 80 for each in lutnas.customize(file, out="fleet"))
    file.write_text(file.read_text() + late)
    [joined] = lutnas.customize(file, out="new", join="fleet")
    assert joined.devices[0].high_ms <= joined.devices[0].budget_ms


def test_no_site_is_tested_on_what_another_trains_on(fleet, given):
    file, _ = fleet
    file.write_text(file.read_text().replace("finetune_steps = 40", "finetune_steps = 1"))
    test = shutil.copytree(given / "b-test", "test")
    shutil.copy(given / "a/grün/0.png", "test/grün/from-a.png")
    file.write_text(file.read_text().replace(f"{given}/b-test", test))
    assert lutnas.customize(file, out="fleet")[1].accuracy_images == 20
    assert lutnas.evaluate("fleet/b", "test")[0].images == 20
    file.write_text(file.read_text().replace("test = 'test'", f"test = '{given}/a'"))
    with pytest.raises(lutnas.InputError, match="Other sites train on all its test images"):
        lutnas.customize(file, out="other")


@pytest.mark.parametrize("unlabelled", [0, 24])
def test_the_threshold_comes_from_neither_test_nor_training_images(fleet, monkeypatch, unlabelled):
    file, _ = fleet
    write_classes(Path("rest"), unlabelled, seed=3, side=96)
    text = file.read_text().replace("finetune_steps = 40", "finetune_steps = 1")
    line = "unlabelled = 'rest'" if unlabelled else ""
    file.write_text(re.sub("unlabelled = .*", line, text))
    exported, with_confidence = winners._exported, winners.with_confidence
    choices, held = [], []

    def recording_export(choice, *others):
        choices.append(choice)
        return exported(choice, *others)

    def recording_confidence(network, training, images, *others):
        held.append(set(images.digests))
        return with_confidence(network, training, images, *others)

    monkeypatch.setattr(winners, "_exported", recording_export)
    monkeypatch.setattr(winners, "with_confidence", recording_confidence)
    result, _ = lutnas.customize(file, out="fleet")
    photos = choices[0].site.own
    assert result.tells_strangers
    assert held[0].isdisjoint([*choices[0].own.test.digests, *photos.images.digests])
    assert (len(held[0]), photos.labelled) == ((12, 12) if unlabelled else (2, 10))


def test_a_finished_fleet_keeps_its_image_size_when_the_default_changes(fleet, monkeypatch):
    file, _ = fleet
    file.write_text(file.read_text().replace("finetune_steps = 40", "finetune_steps = 1"))
    before = lutnas.customize(file, out="fleet")
    monkeypatch.setattr("lutnas.pipeline.fleets.on_photos.typical_side", lambda catalogue: 80)
    assert lutnas.customize(file, out="fleet")[0].arch == before[0].arch


def test_a_finished_fleet_does_not_read_its_donor_again(fleet, given):
    file, _ = fleet
    shutil.copy(given / "tiny.onnx", "tiny.onnx")
    text = file.read_text().replace(f"{given}/tiny.onnx", "tiny.onnx")
    file.write_text(text.replace("finetune_steps = 40", "finetune_steps = 1"))
    before = lutnas.customize(file, out="fleet")
    Path("tiny.onnx").write_bytes(b"no longer a model")
    assert lutnas.customize(file, out="fleet")[0].arch == before[0].arch


def test_a_run_that_is_interrupted_at_any_stage_ends_as_one_that_is_not(fleet, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_STEPS", 4)
    fleet[0].write_text(fleet[0].read_text().replace("finetune_steps = 40", "finetune_steps = 8"))
    lutnas.customize(fleet[0], out="whole")
    loss, calls, said = PhotoSite.loss, [], []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) in (2, 14, 40):
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(PhotoSite, "loss", interrupted)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            lutnas.customize(
                fleet[0], out="parts", on_progress=lambda each: said.append(each.message)
            )
    lutnas.customize(fleet[0], out="parts", on_progress=lambda each: said.append(each.message))
    assert {"Going on from step 4 of 12.", "Going on from step 8 of fine-tuning a."} <= set(said)
    for name in "ab":
        torch.testing.assert_close(
            *(load_file(f"{out}/{name}/weights.safetensors") for out in ("whole", "parts"))
        )


def test_a_later_site_needs_one_sites_folder_and_nobodys_images(cli, fleet, given, monkeypatch):
    file, late = fleet
    assert "holds no fleet on photos" in cli("customize", file, "--out", "new", "--join", ".").err
    lutnas.customize(file, out="fleet")
    assert "Add the new one" in cli("customize", file, "--out", "new", "--join", "fleet").err
    Path("more.toml").write_text(file.read_text() + late)
    assert "with --join fleet" in cli("customize", "more.toml", "--out", "fleet").err
    Path("more.toml").write_text("seed = 7\n" + file.read_text() + late)
    assert "fleet's `seed`" in cli("customize", "more.toml", "--out", "new", "--join", "fleet").err
    shutil.rmtree("fleet/a")
    file.write_text(
        file.read_text().replace(f"{given}/a", "gone").replace(f"{given}/b", "gone") + late
    )
    monkeypatch.setattr(PhotoSite, "search_losses", None)
    [found] = cli("customize", file, "--out", "new", "--join", "fleet/b", "--json").json
    assert found["classes"] == sorted([*COLOURS, "crimson"])
    assert found["accuracy"] >= 90
    assert found["devices"][0]["high_ms"] <= found["devices"][0]["budget_ms"]
    assert json.loads(Path("new/late/result.json").read_text()) == found


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("steps = 12", "space = 'fbnetv2'", "takes no `init`"),
        ("steps = 12", "supernet = 'mixed'", "has no `supernet`"),
        ("tiny.onnx", "gone.safetensors", "There is no file"),
        ("/rest'", "/gone'", "Site 1 (a): Cannot read"),
        ("latency = 1000", "latency = 0.000001", "Site 1 (a): No network meets"),
    ],
)
def test_a_bad_fleet_is_refused_before_any_training(cli, fleet, old, new, words):
    fleet[0].write_text(fleet[0].read_text().replace(old, new, 1))
    ran = cli("customize", fleet[0], "--out", "fleet")
    assert (ran.status, words in ran.err, Path("fleet").exists()) == (2, True, False), ran.err


def test_a_head_fitted_across_sites_is_the_one_of_their_pooled_examples():
    torch.manual_seed(0)
    features, alone = torch.randn(40, 6) + 3, ProcessGroup(0, 1, torch.device("cpu"))
    targets = torch.cat([(features[:, :3] * 3).softmax(1), features[:, 3:5] - 3], 1)
    blank = heads.Head(torch.zeros(5, 6), torch.zeros(5))
    pooled, apart = (
        heads.refitted(
            blank,
            [heads.Examples(features[p], targets[p], torch.zeros(3)) for p in parts],
            0.1,
            alone,
        )
        for parts in ([slice(40)], [slice(9), slice(9, 40)])
    )
    torch.testing.assert_close(apart(features), pooled(features), atol=0.02, rtol=0)
    assert (apart(features)[:, :3].argmax(1) == targets[:, :3].argmax(1)).float().mean() > 0.9
    assert torch.corrcoef(torch.stack([apart(features)[:, 3], targets[:, 3]]))[0, 1] > 0.95


def test_a_new_class_is_learnt_against_old_ones_that_are_sure_of_every_image():
    torch.manual_seed(0)
    labels, alone = torch.arange(40) % 2, ProcessGroup(0, 1, torch.device("cpu"))
    features = torch.randn(40, 8) + 4 * labels[:, None]
    sure = heads.Head(torch.full((1, 8), 0.01), torch.tensor([30.0]))
    examples = heads.Examples(features, torch.eye(2)[labels], torch.zeros(2))
    head = heads.refitted(sure.with_classes(["old"], ["new", "old"]), [examples], 20, alone)
    assert head(features).argmax(1).equal(labels)
