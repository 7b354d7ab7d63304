"""No int8 file is delivered without a comparison with fp32."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from standins import CONDITIONS, TINY, write_table

import lutnas
from lutnas.budgets import target as budget
from lutnas.nas.int8 import Quantiser
from lutnas.winner.precision import expected_loss

INT8 = {"runtime": "litert", "precision": "int8"}


@pytest.fixture
def search(trained):
    def search(*arguments, **options):
        run = shutil.copytree(trained[0].run, "run", dirs_exist_ok=True)
        size = {} if arguments else {"macs": "1G"}
        return lutnas.search(*arguments, supernet=run, score="macs", out="best", **size | options)

    return search


@pytest.fixture(scope="module")
def searched(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("winner")
    lutnas.search(
        macs="1G", supernet=trained[0].run, score="macs", out=folder / "best", store=folder
    )
    return folder / "best"


@pytest.fixture
def best(searched):
    return shutil.copytree(searched, "best")


def spoil(monkeypatch, unless_blocks):
    """Stand in for a network that int8 ruins, unless so many blocks stay in float."""
    model = Quantiser.model

    def spoilt(self, float_blocks, largest):
        found = model(self, float_blocks, largest)
        if len(float_blocks) >= unless_blocks:
            return found
        name = found.graph.output.name
        last = found.weights[name]._replace(weight=np.roll(found.weights[name].weight, 1, 0))
        return replace(found, weights={**found.weights, name: last})

    def one_more(self, blocks, share):
        names = [node.block for node in self._model.graph.nodes]
        return blocks | {next(name for name in names if name not in blocks)}

    monkeypatch.setattr(Quantiser, "model", spoilt)
    monkeypatch.setattr(Quantiser, "more_float_blocks", one_more)


def test_the_expected_loss_counts_close_calls_by_how_close_they_are():
    exact = np.log(np.array([[0.55, 0.45], [0.99, 0.01]] * 16))
    assert expected_loss(exact, exact) == 0
    assert expected_loss(exact, exact + np.arange(2)) == pytest.approx(100 * (0.55 - 0.45) / 2)
    assert expected_loss(exact, exact * np.nan) == 100


@pytest.mark.parametrize("runtime", ["litert", "onnxruntime"])
def test_blocks_stay_in_float_until_the_file_is_accurate(search, photos, monkeypatch, runtime):
    spoil(monkeypatch, unless_blocks=2)
    result = search(data=photos / "test", runtime=runtime, precision="int8")
    assert len(result.float_blocks) == 2
    assert result.accuracy == result.fp32_accuracy > 90
    assert "in float" in result.notes[0]
    assert lutnas.evaluate("best", photos / "test")[0].accuracy == result.accuracy


def test_a_file_that_stays_inaccurate_is_not_written(search, monkeypatch):
    search()
    spoil(monkeypatch, unless_blocks=99)
    with pytest.raises(lutnas.InputError, match=r"could lose over 1\.5 points"):
        lutnas.convert("best", out="small", **INT8)
    assert not Path("small").exists()


def test_the_device_times_the_file_with_its_float_blocks(search, monkeypatch):
    spoil(monkeypatch, unless_blocks=1)
    timed, run_trial = [], budget.run_trial

    def watch(bench, subject, workload):
        timed.append(subject.source.float_blocks)
        return run_trial(bench, subject, workload)

    monkeypatch.setattr(budget, "run_trial", watch)
    result = search("cpu", "1s", **INT8)
    assert timed[-1] == set(result.float_blocks) != timed[0]
    assert result.devices[0].verified


def test_unmeasured_float_blocks_count_against_the_budget(search, store, monkeypatch):
    write_table(store, space=TINY, resolution=16, conditions=replace(CONDITIONS, **INT8))
    pure = search("standin", "1s").devices[0]
    spoil(monkeypatch, unless_blocks=2)
    assert search("standin", "1s").devices[0].predicted_ms > 1.1 * pure.predicted_ms
    tight = search("standin", 1.1 * pure.high_ms)
    assert tight.devices[0].high_ms <= 1.1 * pure.high_ms
    assert tight.macs < search("standin", "1s").macs


def test_convert_takes_images_from_the_run_or_the_user_or_stops(search, photos, cli):
    search()
    assert lutnas.convert("best", out="a", **INT8).accuracy_on == "validation"
    Path("run").rename("moved")
    with pytest.raises(lutnas.InputError, match="as --data, or a winner's run as --supernet"):
        lutnas.convert("best", out="b", **INT8)
    lutnas.convert("best", out="b", supernet="moved", **INT8)
    assert Path("a/model.tflite").read_bytes() == Path("b/model.tflite").read_bytes()
    tested = lutnas.convert("best", out="c", data=photos / "test", **INT8)
    assert tested.accuracy_images == lutnas.evaluate("c", photos / "test")[0].images == 20
    Path("flat").mkdir()
    for number, file in enumerate((photos / "test").rglob("*.png")):
        shutil.copy(file, f"flat/{number}.png")
    assert "should lose" in lutnas.convert("best", out="d", data="flat", **INT8).notes[1]


def test_a_runtime_that_cannot_run_here_gets_no_int8_file(search, monkeypatch):
    monkeypatch.setattr("lutnas.pipeline.search.stage.setup_to_run", lambda *_: None)
    with pytest.raises(lutnas.InputError, match="needs litert on this computer"):
        search(**INT8)


@pytest.mark.parametrize(
    "options",
    [
        "--resolution 128",
        "--classes 3",
        "--space mbv3-small",
        "--threads 2",
        "--cores 0",
        "--precision int8 --accelerator gpu",
        "--precision int8 --accelerator gpu --device cpu",
        "--supernet run",
    ],
)
def test_convert_ignores_no_option(best, cli, options):
    ran = cli("convert", best, "--runtime", "litert", *options.split())
    assert (ran.status, any(word in ran.err for word in options.split()[::2])) == (2, True), ran.err


@pytest.mark.parametrize("place", ["mine.onnx", "best/mine.onnx"])
def test_a_users_own_model_is_not_converted(best, cli, place):
    shutil.copy(f"{best}/model.onnx", place)
    ran = cli("convert", place, "--runtime", "litert")
    assert (ran.status, f"build PHOTOS --from {place}" in ran.err) == (2, True), ran.err
