"""From a winner's folder to an app: classify, evaluate, load, convert, and its own README."""

import json
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from playwright.sync_api import expect
from standins import LITE_PYTHON, TINY

import lutnas
from lutnas._util.units import with_interval

CLASSES = ["blue", "grün", "red one"]
INTEGER_IO = {"precision": "int8", "integer_io": True}
UNTRAINED = {"macs": "1G", "space": TINY, "resolution": 16, "classes": 3, "score": "macs"}


@pytest.fixture(scope="module")
def searched(trained, tmp_path_factory):
    """Its run is gone."""
    folder = tmp_path_factory.mktemp("winner")
    run = shutil.copytree(trained[0].run, folder / "run")
    lutnas.search(macs="1G", supernet=run, score="macs", out=folder / "best", store=folder)
    shutil.rmtree(run)
    return folder / "best"


@pytest.fixture
def best(searched):
    return Path(shutil.copytree(searched, "best"))


@pytest.fixture(scope="module")
def converted(searched, trained, tmp_path_factory):
    """Copies the winner to a folder, in the options' format. Each format is converted only once."""

    @cache
    def convert(**options):
        folder = tmp_path_factory.mktemp("converted")
        if options.get("precision", "fp32") != "fp32":
            options["supernet"] = trained[0].run
        lutnas.convert(searched, out=folder, **options)
        return folder

    return lambda out, **options: shutil.copytree(convert(**options), out)


def test_classify_keeps_the_order_and_goes_on_past_a_bad_file(cli, best, photos):
    Path("=bad.jpg").write_text("<!DOCTYPE html><html></html>")
    paths = [photos / "test/red one/0.png", "=bad.jpg", "gone.png", photos / "test/blue"]
    ran = cli("classify", best, *paths, "--top", 2, "--csv", "labels.csv", "--json")
    assert [row["label"] for row in ran.json] == ["red one", None, None, *["blue"] * 10]
    first, second = ran.json[0]["top"]
    assert 1 >= ran.json[0]["probability"] == first["probability"] > second["probability"] >= 0
    assert "a web page" in ran.err
    rows = pd.read_csv("labels.csv")
    assert (rows.file[1], rows.label[0], rows.label_2[0]) == (
        "'=bad.jpg",
        "red one",
        second["label"],
    )
    assert "red one" in cli("classify", best, paths[0]).out
    assert cli("classify", best, "gone.png").status == 2
    assert "Give model.onnx" in cli("classify", best / "model.tflite", paths[0]).err


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_classify_needs_no_torch(converted, photos, runtime):
    converted("other", runtime=runtime)
    shutil.copy(photos / "test/blue/0.png", "photo.png")
    script = (
        "import sys, lutnas; print(lutnas.classify('other', 'photo.png')[0].label)\n"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "blue\n"


def test_evaluate_tests_the_file_by_class(cli, best, photos):
    test = Path(shutil.copytree(photos / "test", "test"))
    for number in range(2):
        (test / f"blue/{number}.png").rename(test / f"red one/blue{number}.png")
    [row] = lutnas.evaluate(best, test)
    assert (row.file, row.confusion) == ("model.onnx", [[8, 0, 0], [0, 10, 0], [2, 0, 10]])
    assert row.per_class == pytest.approx(dict(zip(CLASSES, [100, 100, 250 / 3], strict=True)))
    assert row.low < row.accuracy < row.high < 100
    assert re.search(
        r"red one +83.3% \(55 to 95%\) +2 +0 +10", cli("evaluate", best, "--data", test).out
    )
    lutnas.search(out="random", **UNTRAINED)
    shutil.copy("random/model.onnx", best)
    assert lutnas.evaluate(best, test)[0].accuracy < 70


def test_an_interval_holds_for_few_images():
    assert with_interval(84, 25) == "84.0% (65 to 94%)"
    assert with_interval(100, 10) == "100.0% (72 to 100%)"


def test_load_gives_the_files_outputs_and_trains(best):
    module, images = lutnas.load(best), torch.randn(1, 3, 16, 16)
    [wanted] = onnxruntime.InferenceSession(best / "model.onnx").run(
        None, {"input": images.numpy()}
    )
    np.testing.assert_allclose(module(images).detach(), wanted, atol=1e-4)
    optimiser = torch.optim.SGD(module.train().parameters(), 1e-4)
    module(images)[0, 0].backward()
    optimiser.step()
    assert module(images)[0, 0] < wanted[0, 0]


def test_a_released_winner_classifies_and_says_how_to_get_its_weights(best, photos):
    (best / "weights.safetensors").unlink()
    assert lutnas.classify(best, photos / "test/blue/0.png")[0].label == "blue"
    with pytest.raises(lutnas.InputError, match="`lutnas search`"):
        lutnas.load(best)


def test_convert_carries_no_figure_over(cli, trained, photos):
    lutnas.search("cpu", "1s", supernet=trained[0].run, score="macs", out="best")
    plain = cli("convert", "best", "--runtime", "litert", "--json").json
    assert (plain["devices"], plain["accuracy"], plain["model"]) == ([], None, "model.tflite")
    assert "not been timed" in Path("best-litert/README.md").read_text()
    assert cli("convert", "best", "--runtime", "litert", "--out", "best/.").status == 2
    result = Path("best/result.json")
    result.write_text(result.read_text().replace('"budget_ms": 1000.0', '"budget_ms": 1e-05'))
    options = [
        "--precision",
        "int8",
        "--device",
        "cpu",
        "--data",
        photos / "test",
        "--out",
        "small",
    ]
    assert "measured" in cli("convert", "best", "--runtime", "litert", *options).out
    small = json.loads(Path("small/result.json").read_text())
    [timed] = small["devices"]
    assert (timed["held_ms"] > 0, timed["predicted_ms"], small["accuracy_images"]) == (
        True,
        None,
        30,
    )
    assert all(word in timed["conditions"] for word in ("litert", "int8"))
    assert "over the search's budget" in small["notes"][0]


def test_convert_names_a_table_and_not_its_path(best, profiled):
    [timed] = lutnas.convert(best, out="other", runtime="onnxruntime", device=profiled).devices
    assert timed.device == "cpu"


def test_converting_to_int8_gives_the_file_of_a_search(converted, trained):
    int8 = {"runtime": "litert", "precision": "int8"}
    lutnas.search(macs="1G", supernet=trained[0].run, score="macs", out="direct", **int8)
    converted("converted", **int8)
    assert Path("converted/model.tflite").read_bytes() == Path("direct/model.tflite").read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"runtime": "onnxruntime", "batch": 2},
        {"runtime": "litert"},
        {"runtime": "litert", "precision": "int8"},
        {"runtime": "litert", "precision": "fp16"},
        {"runtime": "litert", **INTEGER_IO},
        {"runtime": "onnxruntime", **INTEGER_IO},
        {"runtime": "torch"},
        {"runtime": "pytorch-mobile"},
        {"runtime": "executorch"},
    ],
)
def test_the_python_in_its_readme_runs(converted, photos, options):
    converted("app", **options)
    Image.open(photos / "test/grün/0.png").save("app/photo.jpg")
    text = Path("app/README.md").read_text("utf-8")
    programs = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert len(programs) == 1 + (options["runtime"] == "litert")  # the second is MediaPipe's
    for program in programs:
        python = LITE_PYTHON if options["runtime"] == "pytorch-mobile" else sys.executable
        command = [python, "-X", "utf8", "-c", program]
        assert subprocess.check_output(command, cwd="app", encoding="utf-8").strip() == "grün"
    assert ("```kotlin" in text) == ("has not been run" in text)


@pytest.mark.parametrize("options", [{}, INTEGER_IO])
def test_the_web_page_in_its_readme_runs(converted, photos, browser, options):
    converted("app", runtime="onnxruntime", **options)
    [html] = re.findall(r"```html\n(.*?)```", Path("app/README.md").read_text("utf-8"), re.DOTALL)
    Path("app/index.html").write_text(html, "utf-8")
    Path("app/node_modules").symlink_to(Path(sys.prefix, "node_modules"))  # from `make test`
    page = browser.new_page()
    page.route("**", lambda route: route.fulfill(path="app" + urlsplit(route.request.url).path))
    page.goto("http://127.0.0.1/index.html")
    expect(page.locator("input")).to_be_enabled(timeout=60_000)
    for label in CLASSES:
        page.set_input_files("input", photos / "test" / label / "0.png")
        expect(page.locator("output")).to_have_text(label)


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_integer_ends_give_the_probabilities_of_float_ones(cli, converted, photos, runtime):
    converted("floats", runtime=runtime, precision="int8")
    converted("bytes", runtime=runtime, **INTEGER_IO)
    wanted, found = (lutnas.classify(each, photos / "test") for each in ("floats", "bytes"))
    assert [each.label for each in found] == [each.label for each in wanted]
    assert [e.probability for e in found] == pytest.approx(
        [e.probability for e in wanted], abs=0.05
    )
    [file] = Path("bytes").glob("model.*")
    [timed] = lutnas.measure("cpu", [file])
    assert timed.inputs[0].dtype == "uint8"
    assert "--precision int8" in cli("convert", "floats", "--runtime", runtime, "--integer-io").err


def test_fp16_halves_a_litert_files_weights():
    sizes = {
        precision: lutnas.search(
            macs="1G",
            space="mbv3-small",
            runtime="litert",
            precision=precision,
            score="macs",
            out=precision,
        ).file_mb
        for precision in ("fp32", "fp16")
    }
    assert sizes["fp16"] / sizes["fp32"] == pytest.approx(0.5, abs=0.01)


def test_a_core_ml_file_is_converted_and_says_that_it_was_not_run(cli, best, photos):
    import coremltools

    result = cli("convert", best, "--runtime", "coreml", "--json").json
    assert "not run" in result["notes"][-1]
    network = coremltools.utils.load_spec("best-coreml/model.mlmodel").neuralNetworkClassifier
    assert list(network.stringClassLabels.vector) == CLASSES
    scaler, told = network.preprocessing[0].scaler, json.loads((best / "result.json").read_text())
    white = (1 - told["input"]["mean"][0]) / told["input"]["std"][0]
    assert 255 * scaler.channelScale + scaler.redBias == pytest.approx(white)
    text = Path("best-coreml/README.md").read_text("utf-8")
    assert ("```swift" in text, "```python" in text) == (True, False)
    assert "cannot run them" in cli("classify", "best-coreml", photos / "test").err
    assert "cannot run them" in cli("measure", "--device", "cpu", "best-coreml/model.mlmodel").err


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_mediapipe_needs_only_the_file_to_give_our_logits(converted, photos, precision):
    converted("app", runtime="litert", precision=precision)
    Image.open(photos / "test/blue/0.png").resize((16, 16)).save("photo.png")
    script = (
        "import json, mediapipe as mp\n"
        "with mp.tasks.vision.ImageClassifier.create_from_model_path('app/model.tflite') as c:\n"
        "    [found] = c.classify(mp.Image.create_from_file('photo.png')).classifications\n"
        "print(json.dumps({each.category_name: each.score for each in found.categories}))"
    )
    logits = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    told = json.loads(Path("app/result.json").read_text())["input"]
    pixels = np.asarray(Image.open("photo.png")) / 255
    batch = ((pixels - np.mean(told["mean"])) / np.mean(told["std"]))[None].astype("float32")
    [ours] = Interpreter("app/model.tflite").get_signature_runner()(input=batch)["output"]
    assert logits == pytest.approx(
        dict(zip(CLASSES, ours, strict=True)), abs=0.03 * float(np.ptp(ours))
    )
    assert max(logits, key=logits.get) == lutnas.classify("app", "photo.png")[0].label


def test_an_onnx_file_describes_itself(best):
    told = onnxruntime.InferenceSession(best / "model.onnx").get_modelmeta().custom_metadata_map
    result = json.loads((best / "result.json").read_text())
    assert (
        json.loads(told["labels"])
        == CLASSES
        == (best / "labels.txt").read_text("utf-8").splitlines()
    )
    assert json.loads(told["std"]) == result["input"]["std"]


def test_a_projects_readme_stays_and_an_untrained_winner_labels_nothing(cli, photos):
    Path("README.md").write_text("mine")
    lutnas.search(out=".", **UNTRAINED)
    assert Path("README.md").read_text() == "mine"
    assert "untrained" in Path("README-model.md").read_text()
    assert "--supernet" in cli("classify", ".", photos / "test").err
    assert lutnas.load(".")(torch.zeros(2, 3, 16, 16)).shape == (2, 3)


@pytest.mark.parametrize(
    "change", [{"model": "../model.onnx"}, {"classes": ["one"]}, {"input": None}, {"version": 2}]
)
def test_an_edited_result_is_named(best, photos, change):
    path = best / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(lutnas.InputError, match=r"result\.json"):
        lutnas.classify(best, photos / "test")
