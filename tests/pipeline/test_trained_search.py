import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageOps
from standins import CONDITIONS, FEW, TINY, rewrite, write_table

import lutnas
from lutnas.images.views import MEAN, STD
from lutnas.nas.runs.run import Run
from lutnas.nas.runs.trained import Trained
from lutnas.nas.search import scores
from lutnas.nas.search.solver import best_within
from lutnas.nas.supernet.subnets import extract
from lutnas.pipeline.search.from_run import subnet_judge
from lutnas.progress import ignore
from lutnas.runtimes.model import ONE_MEAN, ONE_STD, renormalised
from lutnas.runtimes.pytorch.module import evaluate
from lutnas.spaces import Architecture, Domain, Limit, load_space


@pytest.fixture
def run(trained):
    return trained[0].run


def test_result_json_is_enough_to_use_the_model(cli, run, photos):
    search = ["search", "--device", "cpu", "--latency", "1s", "--supernet", run, "--out", "best"]
    ran = cli(*search, "--data", photos / "test")
    assert ran.status == 0, ran.err
    result = json.loads(Path("best/result.json").read_text())
    assert (result["trained"], result["devices"][0]["verified"]) == (True, True)
    assert (result["accuracy_images"], result["accuracy_on"]) == (30, "test")

    session, wanted = onnxruntime.InferenceSession(f"best/{result['model']}"), result["input"]
    kept = Trained.read(Run.read(run))
    subnet = extract(
        kept.supernet, Architecture.parse(result["arch"], load_space(TINY)), kept.calibration
    )
    right = []
    for file in (photos / "test").rglob("*.png"):
        image = ImageOps.fit(
            Image.open(file), [wanted["resolution"]] * 2, Image.Resampling.BILINEAR
        )
        values = (np.asarray(image) / 255 - wanted["mean"]) / wanted["std"]
        values = values.transpose(2, 0, 1)[None].astype(wanted["dtype"])
        [logits] = session.run(None, {session.get_inputs()[0].name: values})
        plain = evaluate(renormalised(subnet, (MEAN, STD), (ONE_MEAN, ONE_STD)), values)
        # The file's logits have a temperature of their own, and are raised by the familiarity.
        standard = [(each - each.mean()) / each.std() for each in (logits, plain)]
        np.testing.assert_allclose(*standard, atol=1e-4)
        right.append(result["classes"][logits.argmax()] == file.parent.name)
    assert result["accuracy"] == pytest.approx(100 * np.mean(right))
    assert result["accuracy"] > 90


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "int8"},
        {"runtime": "litert"},
        {"runtime": "litert", "precision": "int8"},
        {"runtime": "torch", "batch": 4},
        {"runtime": "executorch"},
    ],
    ids=str,
)
def test_the_file_is_in_the_tables_runtime_and_keeps_its_accuracy(run, photos, store, options):
    write_table(store, space=TINY, resolution=16, conditions=replace(CONDITIONS, **options))
    result = lutnas.search(
        "standin", "1s", supernet=run, data=photos / "test", out="best", score="macs"
    )
    assert result.accuracy == result.devices[0].accuracy > 90
    assert lutnas.measure("cpu", Path("best", result.model), **options)[0].latency_ms > 0


@pytest.mark.parametrize("score", scores.NAMES)
def test_every_score_finds_a_network_within_the_budget(run, score):
    largest = Architecture.largest(load_space(TINY), 16)
    result = lutnas.search(macs=largest.macs(3) // 2, supernet=run, score=score)
    assert result.macs <= largest.macs(3) // 2
    assert (result.score_name, result.accuracy_on) == (score, "validation")


def test_the_largest_subnet_agrees_with_itself_more_than_the_smallest_does(run):
    kept = Trained.read(Run.read(run))
    agreement = subnet_judge("agreement", kept)
    smallest, _, largest = kept.run.landmarks.values()
    assert agreement(smallest) < agreement(largest) == pytest.approx(100)


def test_a_fitted_stand_in_leads_the_solver_to_what_the_score_likes():
    domain = Domain(load_space("mbv3-compact"), 32, 10)

    def fussy(arch):
        return 3 * len(arch.stages[0]) - sum(choice.kernel - 3 for choice in arch.stages[2])

    surrogate = scores._fit_surrogate(domain, fussy, ignore).__getitem__
    assert fussy(best_within(domain, surrogate, [Limit(lambda block: block.graph.macs, 5e6)])) == 12


def test_a_new_table_for_a_run_keeps_the_devices_conditions(run):
    lutnas.profile("cpu", space=TINY, resolution=8, runtime="litert", name="mine")
    result = lutnas.search("mine", "1s", supernet=run, out="best", score="macs")
    assert (result.model, result.devices[0].verified) == ("model.tflite", True)
    assert lutnas.profile("mine", supernet=run).blocks_measured == 0


def test_missing_blocks_are_measured_or_their_command_is_given(cli, run, store):
    path = lutnas.profile("cpu", supernet=run).path
    rewrite(path, lambda line: not line.get("model", "").startswith("pool"))
    assert lutnas.search("cpu", "1s", supernet=run, score="macs").devices[0].verified
    write_table(store, space=FEW)
    away = cli("search", "--device", "standin", "--latency", 9, "--supernet", run)
    assert away.status == 2
    assert f"lutnas profile --device standin --supernet {run}" in away.err


def test_options_that_contradict_the_run_or_need_one_are_refused(cli, run):
    for options, message in [
        (["--supernet", run, "--resolution", 64], "--resolution is 64, but"),
        (["--supernet", "gone"], "Give the --out folder of `lutnas train`"),
        (["--score", "agreement"], "needs trained weights"),
    ]:
        ran = cli("search", "--macs", "1G", *options)
        assert (ran.status, message in ran.err) == (2, True), ran.err
