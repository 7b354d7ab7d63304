"""A model of the user's own: built from, tested, and classified with."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import (
    COLOURS,
    as_onnx,
    conv,
    write_classes,
    write_donor_and_teacher,
    write_stock_space,
)
from PIL import Image
from torch import nn

import lutnas
from lutnas import InputError
from lutnas.images.views import MEAN, STD, normalised
from lutnas.nas.pretrained import stock
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.runs.run import Run
from lutnas.pipeline.build import stage
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import ONE_MEAN, ONE_STD, Card, Model, renormalised

NAMES = ["red one", "unseen", "blue", "grün"]  # in no sorted order, and one has no photos
COLOUR_OF = COLOURS | {"unseen": (220, 220, 30)}


def trained_net(activation=nn.ReLU, mean=MEAN, std=STD, names=NAMES):
    """A small network that tells the colours, at 48 px."""
    torch.manual_seed(0)
    layers = [conv(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU()]
    for inputs, outputs in [(8, 16), (16, 16), (16, 24)]:
        layers += [conv(inputs, outputs, 3, 2), nn.BatchNorm2d(outputs), activation()]
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, len(names)))
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    colours = torch.tensor([COLOUR_OF[name] for name in names]).view(-1, 3, 1, 1) / 255
    labels = torch.arange(16) % len(names)
    for _ in range(60):
        pixels = (colours[labels] + 0.15 * torch.randn(16, 3, 48, 48)).clamp(0, 1)
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(normalised(pixels, mean, std)), labels).backward()
        optimiser.step()
    return net.eval()


def write(net, path, **notes):
    return as_onnx(net, path, shape=(1, 3, 48, 48), **notes)


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = write_donor_and_teacher(tmp_path_factory.mktemp("given"))
    for seed, (name, each) in enumerate({"labelled": 10, "rest": 20, "test": 10}.items()):
        write_classes(folder / name, each, seed, side=72)
    (folder / "flat").mkdir()
    for number, file in enumerate((folder / "rest").glob("*/*")):
        (folder / "flat" / f"{number}.png").write_bytes(file.read_bytes())
    write(trained_net(), folder / "mine.onnx", labels=NAMES)
    write_stock_space(folder)
    return folder


@pytest.fixture(autouse=True)
def tiny_stock(given, monkeypatch):
    small = stock.STOCK["mobilenetv3_small"]._replace(source=str(given / "tiny.onnx"))
    monkeypatch.setitem(stock.STOCK, "mobilenetv3_small", small)
    monkeypatch.setattr(stage, "SPACE", str(given / "stock.toml"))


def students(result):
    return [each.donor for each in Run.read(Path(result.training.run)).plan.students]


def test_a_model_is_made_to_fit_from_photos_with_no_labels(given, cli):
    line = ["build", given / "flat", "--from", given / "mine.onnx", "--test", given / "test"]
    line += ["--device", "cpu", "--latency", "1s", "--steps", 4]
    result = cli(*line, "--json").json
    assert result["classes"] == NAMES
    assert result["accuracy"] == 100
    original = result["original"]
    assert (original["agreement"], original["accuracy"], original["images"]) == (100, 100, 30)
    assert original["speedup"] > 0
    assert "On 100.0% of 30 images it agrees with mine.onnx" in cli(*line).out
    for file in Path("best").iterdir():
        assert not [each for each in (given, Path.cwd()) if bytes(each) in file.read_bytes()], file


def test_as_a_donor_it_keeps_a_class_that_no_photo_shows(given):
    options = {"from_model": given / "mine.onnx", "steps": 4}
    result = lutnas.build(given / "labelled", params="12k", **options)
    assert "/own" in result.arch
    Image.new("RGB", (72, 72), COLOUR_OF["unseen"]).save("yellow.png")
    assert lutnas.classify("best", "yellow.png")[0].label == "unseen"
    assert any("If mine.onnx was trained on these photos" in note for note in result.notes)


def test_a_module_competes_with_the_built_in_donors(given):
    result = lutnas.build(given / "flat", macs="9M", from_model=trained_net(), steps=2)
    assert students(result) == ["mobilenetv3_small", "own"]
    assert (result.classes, result.accuracy) == (list("0123"), None)
    assert (result.original.images, result.original.accuracy) == (10, None)


def as_tflite(given, path):
    folded = renormalised(
        read_donor(str(given / "mine.onnx")).folded, (MEAN, STD), (ONE_MEAN, ONE_STD)
    )
    card = Card("mine", "1", "", NAMES, ONE_MEAN, ONE_STD)
    Path(path).write_bytes(
        get_runtime("litert").write(Model(folded.graph, folded.weights, card=card))
    )
    return path


@pytest.mark.parametrize("kind", ["LeakyRelu", "only ONNX"])
def test_a_model_that_does_not_lower_still_teaches(given, kind):
    if kind == "LeakyRelu":
        model = write(trained_net(nn.LeakyReLU), "mine.onnx", labels=NAMES)
    else:
        model = as_tflite(given, "mine.tflite")
    said = []
    options = {"test": given / "test", "steps": 30, "on_progress": said.append}
    result = lutnas.build(given / "flat", macs="9M", from_model=model, **options)
    assert any("only teaches" in each.message and kind in each.message for each in said)
    assert (students(result), result.classes) == (["mobilenetv3_small"], NAMES)
    # The model is always right, so the winner agrees with it wherever the winner is right too.
    assert result.original.agreement == pytest.approx(result.accuracy)
    assert result.accuracy > 70


def test_evaluate_and_classify_take_a_file(given, cli):
    for model in (given / "mine.onnx", as_tflite(given, "mine.tflite")):
        [row] = cli("evaluate", model, "--data", given / "test", "--json").json
        assert (row["accuracy"], row["on"], list(row["per_class"])) == (100, "unchecked", NAMES)
        assert "100" in cli("evaluate", model, "--data", given / "test").out
        [row] = cli("classify", model, given / "test/blue/0.png", "--json").json
        assert row["label"] == "blue"


def test_probabilities_are_not_taken_for_logits(given):
    net = trained_net()
    files = write(net, "logits.onnx"), write(nn.Sequential(net, nn.Softmax(1)), "softmax.onnx")
    plain, soft = (lutnas.classify(each, given / "test/blue/0.png")[0] for each in files)
    assert (soft.label, soft.probability) == ("2", pytest.approx(plain.probability, abs=1e-3))


def test_a_wrong_normalisation_is_found_out(given, cli):
    write(trained_net(mean=[0] * 3, std=[1 / 255] * 3), "raw.onnx", labels=NAMES)
    fix = "--mean 0,0,0 --std 0.003922,0.003922,0.003922"
    for line in (
        ["evaluate", "raw.onnx", "--data"],
        ["build", "--macs", "9M", "--from", "raw.onnx"],
    ):
        ran = cli(*line, given / "test")
        assert (ran.status, f"100% with {fix}" in ran.err) == (2, True), ran.err
    line = ["evaluate", "raw.onnx", "--data", given / "test", *fix.split(), "--json"]
    assert cli(*line).json[0]["accuracy"] == 100


def test_a_wrong_order_of_classes_is_found_out(given):
    names = ["red one", "blue", "grün"]
    model = write(trained_net(names=names), "unnamed.onnx")
    with pytest.raises(InputError, match="100% with its classes in another order"):
        lutnas.evaluate(model, given / "test")
    Path("names.txt").write_bytes("0 red one\r\n1 blue\r\n2 grün\r\n\r\n".encode("utf-16"))
    for class_names in (names, "names.txt"):
        assert lutnas.evaluate(model, given / "test", class_names=class_names)[0].accuracy == 100


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"class_names": ["a", "b"]}, "has 4 outputs, and 2 class names"),
        ({"class_names": ["a", "b", "c", "blue"]}, "which the model lacks"),
        ({"mean": "1,2"}, "Write R,G,B"),
        ({"mean": "123,116,103"}, "Divide yours by 255"),
        ({"std": 0}, "--std must be above 0"),
        ({"teacher": "none"}, "Leave out --teacher"),
        ({"from_model": "gone.onnx"}, "There is no model file gone.onnx"),
        ({"from_model": None, "std": 1}, "Leave out --std"),
    ],
)
def test_options_that_do_not_suit_the_model_are_refused(given, options, words):
    with pytest.raises(InputError, match=words):
        lutnas.build(given / "labelled", macs="9M", **{"from_model": given / "mine.onnx"} | options)
    assert not Path("best").exists()


def test_unnamed_outputs_that_outnumber_the_classes_need_names(given):
    with pytest.raises(InputError, match="4 outputs with no names, and the photos have 3"):
        lutnas.evaluate(write(trained_net(), "unnamed.onnx"), given / "test")


def test_train_takes_a_file_or_a_module_as_its_donor_and_its_teacher(given):
    options = {"init": trained_net(), "teacher": given / "mine.onnx", "steps": 2}
    lutnas.train(given / "labelled", out="run", **options)
    assert json.loads(Path("run/run.json").read_text())["classes"] == sorted(COLOURS)
    assert np.mean([each.accuracy for each in lutnas.evaluate("run", given / "test")]) > 90
