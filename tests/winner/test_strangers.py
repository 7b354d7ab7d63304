"""Calibrated probabilities, and telling images of none of the classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import COLOURS
from PIL import Image

import lutnas
from lutnas.nas import confidence
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.training.heads import Head
from lutnas.profiler.bench import Bench
from lutnas.winner.network import Network


def write_colour(folder, colour, count=12, noise=50, seed=0):
    rng = np.random.default_rng(seed)
    Path(folder).mkdir(parents=True)
    for number in range(count):
        pixels = rng.normal(colour, noise, (20, 24, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(f"{folder}/{number}.png")
    return folder


@pytest.fixture
def search(trained):
    def run(out="best", **options):
        options = {"macs": "1G", "score": "macs"} | options
        return lutnas.search(supernet=trained[0].run, out=out, **options)

    return run


@pytest.mark.parametrize(
    "options",
    [
        {"runtime": "onnxruntime"},
        {"runtime": "litert", "precision": "int8"},
        {"runtime": "onnxruntime", "precision": "int8", "integer_io": True},
    ],
)
def test_the_file_tells_blank_frames_from_its_classes(search, photos, options):
    search()
    assert lutnas.convert("best", out="app", **options).tells_strangers
    blanks = [write_colour(f"blank{level}", level, 1, noise=0) for level in (0, 128, 255)]
    assert [each.is_known for each in lutnas.classify("app", blanks)] == [False] * 3
    assert all(each.is_known for each in lutnas.classify("app", photos / "test"))
    between = np.mean([COLOURS["blue"], COLOURS["red one"]], axis=0)
    assert not any(each.is_known for each in lutnas.classify("app", write_colour("mixed", between)))


def test_classify_and_evaluate_say_so(search, photos, cli):
    search()
    write_colour("black", 0, noise=3)
    assert "none of these" in cli("classify", "best", "black/0.png").out
    assert cli("classify", "best", "black/0.png", "--csv", "-").out.strip().endswith(",False")
    line = ["evaluate", "best", "--data", photos / "test", "--strangers", "black"]
    [row] = cli(*line, "--json").json
    assert (row["known"], row["strangers"], row["strangers_rejected"]) == (100, 12, 100)
    assert "of 12 strangers as unknown" in cli(*line).out


def test_examples_teach_it_strangers_that_are_near_a_class(search, photos):
    near = 0.94 * np.array(COLOURS["blue"]) + 0.06 * np.array(COLOURS["red one"])
    write_colour("examples", near, seed=11)
    write_colour("others", near, seed=12)
    search("untaught")
    search("taught", strangers="examples")
    [before], [after] = (
        lutnas.evaluate(each, photos / "test", strangers="others")
        for each in ("untaught", "taught")
    )
    assert before.strangers_rejected + 20 < after.strangers_rejected
    assert after.known > 90
    with pytest.raises(lutnas.InputError, match="was shown every image"):
        lutnas.evaluate("taught", photos / "test", strangers="examples")
    lutnas.convert("taught", out="int8", runtime="litert", precision="int8")
    with pytest.raises(lutnas.InputError, match="was shown every image"):
        lutnas.evaluate("int8", photos / "test", strangers="examples")


def test_the_budgets_count_its_layers(search):
    most = search()
    bare = Network.read(Path("best")).model.graph
    assert most.macs > bare.macs
    assert search(macs=most.macs - 1).macs < most.macs
    assert search(params=most.params - 1).params < most.params


def test_the_device_times_its_layers(search, monkeypatch):
    loaded = []
    load = Bench.load
    monkeypatch.setattr(Bench, "load", lambda self, s: loaded.append(s) or load(self, s))
    result = search(device="cpu", latency="1s", macs=None)
    assert result.macs in {each.source.macs for each in loaded if each.key == result.arch}


def test_its_file_is_still_a_donor(search):
    result = search(device="cpu", latency="1s", macs=None)
    assert (
        read_donor("best/model.onnx").folded.graph.macs
        == Network.read(Path("best")).model.graph.macs
        < result.macs
    )


def test_a_winner_that_cannot_tell_says_nothing(search, trained, photos, cli):
    search()
    fields = json.loads(Path("best/result.json").read_text())
    del fields["tells_strangers"]  # as in earlier releases
    Path("best/result.json").write_text(json.dumps(fields))
    assert lutnas.classify("best", photos / "test/blue/0.png")[0].is_known is None
    for model, words in [("best", "Search again"), (trained[0].run, "Only a winner")]:
        ran = cli("evaluate", model, "--data", photos / "test", "--strangers", photos / "rest")
        assert (ran.status, words in ran.err) == (2, True)
    assert "Give a run" in cli("search", "--macs", "1G", "--strangers", photos / "rest").err


def test_test_images_that_look_like_strangers_are_remarked_on(search, photos):
    assert not [note for note in search(data=photos / "test").notes if "as known" in note]
    write_colour("dark/blue", 5, count=20, noise=3)
    assert [note for note in search(data="dark").notes if note.startswith("Only 0% of the test")]


def test_evaluate_leaves_out_a_new_class_but_not_a_misspelt_one(search, photos, cli):
    search()
    shutil.copytree(photos / "test", "grown")
    write_colour("grown/black", 0, noise=3)
    ran = cli("evaluate", "best", "--data", "grown", "--json")
    assert (ran.json[0]["images"], "'black'" in ran.err) == (30, True)
    Path("grown/blue").rename("grown/Blue")
    assert cli("evaluate", "best", "--data", "grown").status == 2


def test_an_overconfident_classifier_is_cooled_and_keeps_its_guesses():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(2000, 4, generator=generator)
    labels = torch.multinomial((2 * features).softmax(1), 1, generator=generator)[:, 0]
    hot = Head(6 * torch.eye(4), torch.ones(4))
    logits = confidence.calibrated(hot, features, labels)(features)
    assert torch.equal(logits.argmax(1), features.argmax(1))
    assert torch.allclose(logits.softmax(1), (2 * features).softmax(1), atol=0.05)
    assert logits.mean(1).abs().max() < 1e-5


@pytest.mark.parametrize("held", [5, 30, 200])
def test_about_95_percent_of_new_images_are_known_however_few_are_held_out(held):
    generator = torch.Generator().manual_seed(0)
    centres = torch.rand(4, 32, generator=generator)

    def images(count):
        noise = 0.25 * torch.randn(count, 32, generator=generator)
        return centres[torch.arange(count) % 4] + noise

    kept = []
    for _ in range(12):
        strangers = torch.rand(60, 32, generator=generator) - 0.5
        units, total = confidence.familiarity(images(60), images(held), held, [strangers], 64)
        kept.append(float((total(units(images(500)).relu()) > 0).float().mean()))
    assert 0.94 < np.mean(kept) < 0.995
