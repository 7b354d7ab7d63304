"""What choices are made by: folds, teachers' features, and strangers among unlabelled images."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from pictures import write_donor_and_teacher, write_siglip

from lutnas._util.home import cache_folder
from lutnas.images.collection import Images
from lutnas.nas.frozen.folds import Folds, chosen
from lutnas.nas.frozen.strangers import find_strangers
from lutnas.nas.pretrained import transformer
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.training import threads
from lutnas.progress import ignore

CPU = torch.device("cpu")


def noise_images(labels, side=8, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (len(labels), side, side, 3), np.uint8)
    return Images.of(pixels, np.array(labels))


def test_folds_test_each_image_once_and_split_no_group():
    labelled = noise_images([0] * 30 + [1] * 30 + [2] * 3 + [3])
    labelled = replace(labelled, groups=np.r_[np.arange(60) // 5, 20:24])
    validation = noise_images([0, 1, 0, 1], seed=1)
    folds = Folds.of(labelled, validation, classes=4)
    assert sorted(folds.held.digests) == sorted([*labelled.digests, *validation.digests])
    for training, held in folds.folds:
        assert set(folds.images[training].groups).isdisjoint(folds.images[held].groups)
        assert set(folds.images[training].digests).isdisjoint(validation.digests)


def test_features_that_only_name_a_group_score_at_chance():
    groups = np.arange(240) // 4
    labelled = replace(noise_images(groups % 2), groups=groups)
    folds = Folds.of(labelled, labelled[:0], classes=2)
    features = torch.randn(60, 200, generator=torch.Generator().manual_seed(0))[folds.images.groups]
    assert folds.marks(folds.head_logits(features, 8)).mean() < 0.7
    features[:, :20] += 2 * torch.as_tensor(folds.images.labels)[:, None]
    assert folds.marks(folds.head_logits(features, 8)).mean() > 0.9


@pytest.mark.parametrize("groups", [[0, 1, 2, 3], [0] * 4 + [1] * 4])
def test_too_few_labels_or_groups_make_no_folds(groups):
    labelled = replace(noise_images(np.arange(len(groups)) % 2), groups=np.array(groups))
    assert Folds.of(labelled, labelled[:0], classes=2) is None


@pytest.mark.parametrize(("wins", "losses", "winner"), [(6, 4, "usual"), (10, 2, "other")])
def test_the_usual_choice_stays_unless_another_is_clearly_ahead(wins, losses, winner):
    other = np.array([True] * wins + [False] * losses + [True] * 80)
    usual = np.r_[~other[: wins + losses], other[wins + losses :]]
    assert chosen({"other": other, "usual": usual}, "usual") == winner


def test_strangers_are_marked_only_where_there_are_many():
    torch.manual_seed(0)
    centres = 2 * torch.randn(10, 64)

    def drawn(kinds, count):
        return centres[np.resize(kinds, count)] + torch.randn(count, 64)

    labelled, known = noise_images(np.arange(90) % 3), drawn([0, 1, 2], 90)
    friends, strangers = drawn([0, 1, 2], 100), drawn(range(3, 10), 300)
    marked = find_strangers(labelled, known, torch.cat([friends, strangers]))
    assert marked[100:].all()
    assert marked[:100].mean() < 0.1
    assert not find_strangers(labelled, known, friends).any()
    assert not find_strangers(labelled, known, friends[:0]).any()
    in_new_setting = 1.5 * drawn([0, 1, 2], 100) + 1.2 * torch.randn(64)
    assert find_strangers(labelled, known, in_new_setting).mean() < 0.5


def test_a_teacher_sees_each_image_once_whatever_set_it_comes_in(tmp_path, monkeypatch):
    monkeypatch.setenv("LUTNAS_HOME", str(tmp_path / "home"))
    source = str(write_donor_and_teacher(tmp_path) / "teacher")
    images = noise_images([0] * 9, side=32)
    first = Backbone(source, CPU).features(images[:6], ignore)

    def counted(some):
        progress = []
        return Backbone(source, CPU).features(some, progress.append), len(progress)

    backwards, computed = counted(images[::-1] + images[8:])
    assert computed == 3
    assert torch.equal(backwards[3:9].flip(0), first)
    assert torch.equal(backwards[0], backwards[9])
    for file in cache_folder("features").iterdir():
        file.write_bytes(file.read_bytes()[:50])
    assert counted(images)[1] == 9


@pytest.mark.parametrize(
    ("form", "least", "most"), [("fp32", 0, 1e-5), ("int8", 1e-5, 0.1), ("bf16", 1e-5, 0.1)]
)
def test_siglip_gives_its_pooled_output_at_its_own_resolution(
    tmp_path, monkeypatch, form, least, most
):
    model = write_siglip(tmp_path).vision_model
    monkeypatch.setattr(transformer, "_has_bfloat16", lambda device: form == "bf16")
    if form != "int8":
        monkeypatch.setattr(transformer, "_has_int8", lambda device: False)
    elif not transformer._has_int8(CPU):
        pytest.skip("this processor has no int8 engine")
    images = noise_images([0, 0], side=224)
    with torch.no_grad():
        output = model(torch.tensor(images.pixels()).permute(0, 3, 1, 2) / 127.5 - 1)
    wanted = torch.cat([output.pooler_output, output.last_hidden_state.mean(1)], 1)
    found = transformer.Transformer(str(tmp_path), CPU).features(images)
    assert least <= (found - wanted).norm() / wanted.norm() < most


def test_threads_give_way_to_busy_programs_and_come_back(monkeypatch):
    monkeypatch.setattr(threads, "_CHECK_EVERY_S", 0)
    before = torch.get_num_threads()
    fitting = threads._Threads()
    busy = [
        subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(2 * os.cpu_count())
    ]
    try:
        torch.set_num_threads(2)
        fitting.fit()
        assert torch.get_num_threads() == 1
        monkeypatch.setattr(threads, "_cores_granted", float)  # a stand-in for an idle machine
        fitting.fit()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
        for each in busy:
            each.kill()
            each.wait()
