"""`lutnas build`, with tiny random networks in place of the pretrained ones."""

import json
import re
import shlex
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import (
    as_onnx,
    write_classes,
    write_donor_and_teacher,
    write_siglip,
    write_stock_space,
    write_transformer,
)
from PIL import Image
from safetensors.torch import load_file
from scenes import write_shapes
from standins import write_table

import lutnas
from lutnas._util.deadline import Deadline
from lutnas.cli.summaries.of_training import attempts
from lutnas.nas.frozen.linear_head import LinearHeads
from lutnas.nas.pretrained import stock
from lutnas.nas.pretrained.backbone import Backbone
from lutnas.nas.recipes import RECIPES, fine_tune
from lutnas.nas.rewriting.chooser import Chooser
from lutnas.nas.runs import trainer
from lutnas.nas.runs.donors import DonorTrainer
from lutnas.nas.runs.run import Run
from lutnas.nas.runs.trained import CachedData, Trained, seen_by_run
from lutnas.pipeline.build import one_bar, ranking, stage, tracks
from lutnas.pipeline.search import from_transformer
from lutnas.pipeline.search.from_run import RunSource
from lutnas.pipeline.train import donors, plan, recipe_choice
from lutnas.spaces import load_space


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    for seed, (name, each) in enumerate({"labelled": 10, "rest": 20, "test": 20}.items()):
        write_classes(folder / name, each, seed, side=72)
    write_donor_and_teacher(folder)
    write_transformer(folder)
    write_siglip(folder / "siglip")
    write_stock_space(folder)
    return folder


@pytest.fixture(autouse=True)
def tiny_stock(given, monkeypatch):
    """Every default names a tiny network, and every stage is short."""
    small = stock.STOCK["mobilenetv3_small"]._replace(source=str(given / "tiny.onnx"))
    monkeypatch.setitem(stock.STOCK, "mobilenetv3_small", small)
    monkeypatch.setattr(stage, "SPACE", str(given / "stock.toml"))
    monkeypatch.setattr(donors, "TEACHER", str(given / "teacher"))
    monkeypatch.setattr(stock, "LARGE_TEACHER", str(given / "siglip"))
    monkeypatch.setattr(stock, "TRANSFORMER_SPACE", str(given / "vit.toml"))
    monkeypatch.setitem(from_transformer.TRANSFORMERS, "vit", str(given / "vit"))
    monkeypatch.setattr(recipe_choice, "_STEPS", (2, 4))
    monkeypatch.setattr(plan, "FEWEST_STEPS", 2)
    # A random donor's faint features would not survive the usual rate.
    monkeypatch.setattr(donors, "_FROZEN", {"steps": 4, "learning_rate": 1e-7})


@pytest.fixture
def standin(given, store):
    """Tables of a stand-in device, and a budget that admits every network."""
    for name in ("stock.toml", "vit.toml"):
        space = load_space(given / name)
        write_table(store, space=space, resolution=space.resolutions[-1], classes=3)
    return {"device": "standin", "latency": "1s"}


def sabotage(monkeypatch, recipe):
    """Make a recipe unlearn the labels, as a stand-in for one that does not suit the photos."""

    def losses(step, images):
        step.supernet.weights["mobilenetv3_small.classifier.linear.weight"].data.zero_()
        return (0 * loss for loss in fine_tune.losses(step, images))

    monkeypatch.setitem(RECIPES, recipe, replace(RECIPES[recipe], losses=losses))


def test_one_command_goes_from_photos_to_a_measured_file_and_its_report(given, cli):
    line = ["build", given / "labelled", "--unlabelled", given / "rest", "--test", given / "test"]
    line += ["--device", "cpu", "--latency", "1s", "--out", "best"]
    ran = cli(*line, "--json")
    result = ran.json
    assert ran.err.startswith("Plan: ")
    assert "15 min" in ran.err.splitlines()[0]
    [device] = result["devices"]
    assert (device["verified"], result["accuracy_on"]) == (True, "test")
    assert lutnas.evaluate("best", given / "test")[0].accuracy == result["accuracy"] > 70
    *trials, winner = result["tried"]
    assert {each["recipe"] for each in trials} == {*RECIPES, "linear-head"}
    assert {each["arch"].partition("/")[0] for each in trials} == {"stock", "vit"}
    assert (winner["arch"], winner["accuracy"]) == (result["arch"], result["accuracy"])
    assert all(e["low"] <= e["accuracy"] <= e["high"] and e["latency_ms"] for e in result["tried"])
    assert json.loads(Path("best/result.json").read_text())["tried"] == result["tried"]
    page = Path("best/report.html").read_text("utf-8")
    assert "Search: best" in page
    for each in trials:
        assert re.search(rf" px, {each['recipe']}(, fp32|, int8)?: {each['accuracy']:.1f}%", page)
    assert ". finalist mobilenetv3_small at " in page
    # The run holds photos, and the winner's folder may be passed on.
    assert Path(result["training"]["run"]).parent == Path("best-runs")
    for file in Path("best").iterdir():
        assert not [each for each in (given, Path.cwd()) if bytes(each) in file.read_bytes()], file

    again = cli(*line)
    assert again.status == 0
    assert not [
        words for words in ("profiled first", "Comparing", "Expected") if words in again.err
    ]
    assert all(words in again.out for words in ("Tried", "cross-validation", "The recipe is"))


def test_a_trial_over_the_budget_is_marked():
    trial = partial(
        lutnas.Attempt, recipe="distil", accuracy=90, low=80, high=95, images=50, on="test"
    )
    tried = [trial(arch="fast", latency_ms=1.0), trial(arch="slow", latency_ms=1.2)]
    _, fast, slow = attempts(tried, budget_ms=1)
    assert ("too slow" in fast, "too slow" in slow) == (False, True)


def test_a_grown_folder_carries_on_and_keeps_its_split(given, cli):
    shutil.copytree(given / "labelled", "photos")
    line = ["build", "photos", "--unlabelled", given / "rest", "--macs", "1G"]
    line += ["--json"]
    runs = [Run.read(Path(cli(*line).json["training"]["run"]))]
    for seed, added in enumerate(["blue", "ring"], start=7):
        if added == "ring":
            write_shapes(Path("photos"), ["ring"], 6)
        for file in write_classes(Path(f"new{seed}"), 5, seed, side=72).glob("blue/*"):
            file.rename(f"photos/blue/{seed}-{file.name}")
        ran = cli(*line)
        runs.append(Run.read(Path(ran.json["training"]["run"])))
        before, after = runs[-2:]
        assert "carries on" in ran.err
        assert "Comparing" not in ran.err
        assert after.started_from == str(before.folder)
        assert (after.recipe, after.tried) == (before.recipe, before.tried)
        assert after.credits(after.landmarks["largest"])["donor"] == "tiny.onnx"
        old, new = seen_by_run(before), seen_by_run(after)
        assert np.isin(old.validated["digest"], new.validated["digest"]).all()
        assert not np.isin(new.validated["digest"], new.trained["digest"]).any()
        old_held, new_held = (CachedData.read(each.samples).held_out for each in runs[-2:])
        assert {*map(bytes, old_held.pixels())} == {*map(bytes, new_held.pixels())}
        growth = ran.json["growth"]
        assert growth["new_classes"] == [added] * (added == "ring")
        assert growth["images"] == ran.json["accuracy_images"] - len(growth["new_classes"])
        assert growth["before"] > 70

    shutil.rmtree(runs[1].folder)
    assert cli(*line).json["training"]["run"] == str(runs[2].folder)
    Path("photos/blue/0.png").rename("photos/grün/was-blue.png")
    ran = cli(*line)
    assert "relabelled or removed" in ran.err
    assert (ran.json["training"]["started_from"], ran.json["growth"]) == (
        runs[0].started_from,
        None,
    )


def test_a_build_that_carries_on_does_not_weigh_int8_again(given, standin, monkeypatch):
    weighed = []

    def in_float(self, goal, arch):
        weighed.append(arch)
        return self._in_float(goal)

    # As if the stand-in were attached, with its precision open.
    monkeypatch.setattr(tracks, "_can_run", lambda query: True)
    monkeypatch.setattr(tracks, "_settled", lambda query: query)
    monkeypatch.setattr(tracks.Tracks, "_in_faster_precision", in_float)
    space = load_space(given / "stock.toml")
    largest = space.chain(space.donors[-1].name, space.resolutions[-1]).whole
    options = standin | {"macs": largest.macs(3) - 1, "recipe": "fine-tune"}
    shutil.copytree(given / "labelled", "photos")
    lutnas.build("photos", **options)
    assert len(weighed) == 1
    next(write_classes(Path("new"), 1, 7, side=72).glob("blue/*")).rename("photos/blue/new.png")
    assert lutnas.build("photos", **options).growth
    assert len(weighed) == 1


def test_own_models_join_the_chart_whatever_their_order_of_classes(given, cli):
    class ByColour(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3))

    as_onnx(ByColour(), "mine.onnx", labels=["red one", "grün", "blue"])
    line = ["build", given / "labelled", "--device", "cpu", "--latency", "1s", "--steps", 4]
    line += ["--compare", "mine.onnx"]
    assert "Give others as --test" in cli(*line).err
    Path("names.txt").write_text("Red\nGreen\nBlue\n")
    assert "has no class" in cli(*line, "--test", given / "test", "--class-names", "names.txt").err
    [own] = cli(*line, "--test", given / "test", "--json").json["compared"]
    assert (own["accuracy"], own["latency_ms"] > 0) == (100, True)
    page = Path("best/report.html").read_text("utf-8")
    assert "mine.onnx: 100.0%" in page
    assert "latency is predicted" not in page


@pytest.mark.parametrize("is_harmful", [False, True])
def test_train_drops_a_teacher_that_does_harm(given, monkeypatch, is_harmful):
    if is_harmful:
        sabotage(monkeypatch, "distil")
    result = lutnas.train(given / "labelled", space=given / "stock.toml", out="run")
    assert (result.recipe != "distil", result.teacher is None) == (is_harmful, is_harmful)
    assert Run.read(result.run).tried == result.tried != []
    later = lutnas.train(given / "labelled", init="run", steps=1, out="later")
    assert (later.recipe, later.teacher) == (result.recipe, result.teacher)


def test_no_trial_learns_from_the_images_that_it_is_tested_on(given, monkeypatch):
    unseen = []
    rehearse = DonorTrainer.rehearse

    def watched(self, *arguments):
        unseen.append(frozenset(self.shown.digests) | frozenset(self.images.pool.digests))
        rehearse(self, *arguments)

    monkeypatch.setattr(DonorTrainer, "rehearse", watched)
    result = lutnas.train(given / "labelled", space=given / "stock.toml", out="run")
    folds = set(unseen)
    assert len(folds) == 3
    assert len(frozenset.union(*folds)) == result.labelled
    assert not frozenset.intersection(*folds)


@pytest.mark.parametrize("blind", ["teacher", "siglip"])
def test_the_teacher_that_tells_the_classes_is_taken(given, monkeypatch, blind):
    features = Backbone.features

    def blinded(self, images, on_progress):
        found = features(self, images, on_progress)
        return torch.randn_like(found) if Path(self.source).name == blind else found

    monkeypatch.setattr(Backbone, "features", blinded)
    result = lutnas.train(
        given / "labelled", space=given / "stock.toml", recipe="distil", out="run"
    )
    assert {Path(result.teacher).name, blind} == {"teacher", "siglip"}


@pytest.mark.parametrize("is_small_enough", [False, True])
def test_the_largest_donor_teaches_where_it_beats_every_recipe(given, monkeypatch, is_small_enough):
    def race(runs, data, folds, *_):
        """A stand-in for trials in which the frozen teacher does harm."""
        marks = dict.fromkeys(runs, np.zeros(len(folds.held), bool))
        return marks | {"fine-tune": (np.arange(len(folds.held)) % 2 == 0) | is_small_enough}

    monkeypatch.setattr(recipe_choice, "race", race)
    large = stock.STOCK["mobilenetv3_large"]._replace(source=str(given / "tiny.onnx"))
    monkeypatch.setitem(stock.STOCK, "mobilenetv3_large", large)
    head, donor = (given / "stock.toml").read_text().split("[[donors]]")
    Path("two.toml").write_text("[[donors]]".join([head, donor, donor.replace("small", "large")]))
    monkeypatch.setattr(stage, "SPACE", "two.toml")
    monkeypatch.setattr(stage.Tracks, "of_transformer", lambda *_, rival: None)
    options = {"unlabelled": given / "rest", "test": given / "test", "macs": "1G"}
    result = lutnas.build(given / "labelled", **options)
    assert [each.recipe for each in result.tried if "large" in each.arch] == ["fine-tune"]
    wanted = ("fine-tune", None) if is_small_enough else ("distil", "fine-tuned-mobilenetv3_large")
    assert (result.recipe, result.tried[-1].teacher) == wanted
    assert result.accuracy > 70


@pytest.mark.parametrize("corner", [0, 30])
def test_images_are_hardly_cropped_if_their_edges_tell_the_classes(given, corner):
    rng = np.random.default_rng(0)
    for number in range(60):
        pixels = rng.integers(100, 156, (72, 72, 3), np.uint8)
        pixels[corner : corner + 8, corner : corner + 8, number % 2] = 255
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{number % 2}/{number}.png")
    result = lutnas.train("photos", space=given / "stock.toml", recipe="fine-tune", out="run")
    assert Run.read(result.run).plan.least_crop == (0.75 if corner else 0.95)


def test_a_winner_outside_the_trained_resolutions_gets_a_new_classifier(given, monkeypatch):
    sabotage(monkeypatch, "fine-tune")
    monkeypatch.setitem(donors._HIGHEST, "cpu", 48)
    monkeypatch.setitem(donors._HIGHEST, "cuda", 48)
    lutnas.build(given / "labelled", recipe="fine-tune", macs="1G")
    [run] = Path("best-runs").iterdir()
    options = {"supernet": run, "data": given / "test", "macs": "1G", "finetune": False}
    inside, outside = (lutnas.search(resolution=each, **options) for each in (48, 64))
    assert inside.accuracy < 50 < 70 < outside.accuracy


def test_without_the_large_teacher_it_goes_on_and_says_so(given, monkeypatch):
    monkeypatch.setattr(stock, "LARGE_TEACHER", "google/siglip2-base-patch16-224")
    said = []
    options = {"space": given / "stock.toml", "recipe": "distil", "on_progress": said.append}
    result = lutnas.train(given / "labelled", out="run", **options)
    assert Path(result.teacher).name == "teacher"
    assert "could not be downloaded" in result.reasons[0]
    assert any("(1,501 MB)" in each.message for each in said)


def test_strangers_are_left_out_also_after_an_interruption(given, monkeypatch):
    def interrupt(progress):
        if progress.message.startswith("Training") and progress.fraction:
            raise KeyboardInterrupt

    shutil.copytree(given / "rest", "rest")
    write_shapes(Path("rest/strangers"), ["ring", "box"], 50)
    options = {"space": given / "stock.toml", "teacher": given / "vit", "unlabelled": "rest"}
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        lutnas.train(given / "labelled", out="broken", on_progress=interrupt, **options)
    for out in ("broken", "whole"):
        result = lutnas.train(given / "labelled", out=out, **options)
    assert "are like no labelled one" in result.reasons[-1]
    cached = Trained.read(Run.read(result.run)).cached
    kept = (cached.training + cached.held_out).pixels()
    assert len(kept) > result.labelled + 40
    assert kept.mean((1, 2, 3)).max() < 130  # the strangers are pale
    broken, whole = (load_file(f"{out}/checkpoint.safetensors") for out in ("broken", "whole"))
    assert all(torch.equal(broken[name], whole[name]) for name in whole)


def test_classes_of_one_and_three_images_do_no_harm(given, standin):
    shutil.copytree(given / "labelled", "photos")
    write_shapes(Path("photos"), ["ring"], 3)
    write_shapes(Path("photos"), ["box"], 1, seed=1)
    result = lutnas.build("photos", test=given / "test", **standin)
    assert (result.class_count, result.accuracy > 90) == (5, True)


@pytest.mark.parametrize("is_trained_well", [True, False])
def test_the_transformer_wins_only_where_it_is_better(given, standin, monkeypatch, is_trained_well):
    if not is_trained_well:
        for recipe in RECIPES:
            sabotage(monkeypatch, recipe)
        monkeypatch.setattr(recipe_choice, "_try_linear_head", lambda *_: None)
    else:
        monkeypatch.setattr(
            LinearHeads, "_features", lambda *given: torch.randn(len(given[2]), 256)
        )
    result = lutnas.build(given / "labelled", test=given / "test", **standin)
    assert (result.recipe == "linear-head") == result.arch.startswith("vit/") != is_trained_well
    assert result.accuracy > 60
    assert any("the transformer gets" in note for note in result.notes)


@pytest.mark.parametrize("transformer_won", [True, False])
def test_a_new_class_is_not_judged_by_the_old_trials(given, standin, monkeypatch, transformer_won):
    shutil.copytree(given / "labelled", "photos")
    monkeypatch.setattr(ranking, "_TRAINING_GAIN", -100 if transformer_won else 100)
    first = lutnas.build("photos", **standin)
    write_shapes(Path("photos"), ["ring"], 6)
    monkeypatch.setattr(ranking, "_TRAINING_GAIN", 100 if transformer_won else -100)
    second = lutnas.build("photos", **standin)
    assert first.arch.startswith("vit/") == second.arch.startswith("vit/") == transformer_won
    assert second.growth.new_classes == ["ring"]


def test_a_transformer_ships_in_int8_and_converts(given):
    options = {"macs": "1G", "recipe": "linear-head", "test": given / "test", "runtime": "litert"}
    result = lutnas.build(given / "labelled", **options)
    assert (result.accuracy > 90, result.fp32_accuracy > 90) == (True, True)
    assert result.file_mb < 2e-6 * result.params
    converted = lutnas.convert("best", out="torch", runtime="torch", data=given / "test")
    assert converted.accuracy == result.fp32_accuracy
    [found] = lutnas.classify("torch", given / "test" / "blue" / "0.png")
    assert found.label == "blue"
    with pytest.raises(lutnas.InputError, match="cannot run a transformer"):
        lutnas.convert("best", out="mobile", runtime="pytorch-mobile")


def test_int8_is_taken_where_only_it_fits_unless_a_precision_is_given(given):
    options = {"test": given / "test", "recipe": "fine-tune", "runtime": "litert"}
    options["resolution"] = 48  # between two, a random donor is too unsure to pass in int8
    roomy = lutnas.build(given / "labelled", size="10MB", **options)
    assert roomy.fp32_accuracy is None
    tight = lutnas.build(given / "labelled", size=0.95 * roomy.file_mb, **options)
    assert tight.arch.endswith("/mobilenetv3_small")
    assert tight.accuracy >= tight.fp32_accuracy - 2
    cut = lutnas.build(given / "labelled", size=0.95 * roomy.file_mb, precision="fp32", **options)
    assert (cut.fp32_accuracy, cut.params < roomy.params) == (None, True)


def test_a_winner_that_was_passed_over_is_kept_if_the_next_search_fails(
    given, standin, monkeypatch
):
    finish, finished = stage.Search.finish, []

    def only_the_first(search):
        if finished:
            raise lutnas.InputError("It is too slow after all.")
        finished.append(finish(search))
        return finished[0]

    def twice(entrants, last):
        return [entrants[0], entrants[0]], None

    monkeypatch.setattr(stage.Search, "finish", only_the_first)
    monkeypatch.setattr(stage, "ranked", twice)
    monkeypatch.setattr(stage.Entrant, "is_behind", lambda *_: True)
    result = lutnas.build(given / "labelled", recipe="fine-tune", **standin)
    assert result.arch == str(finished[0].winner.network.arch)


def test_a_cheaper_equal_comes_with_a_command_that_gets_it(given, standin, cli, monkeypatch):
    monkeypatch.setattr(Chooser, "agreement", lambda self, arch, *_: arch.resolution)
    options = {"test": given / "test", "recipe": "fine-tune", **standin}
    monkeypatch.setattr(RunSource, "guesses", lambda self, arch, images: images.labels + 1)
    assert lutnas.build(given / "labelled", **options).cheaper is None
    monkeypatch.setattr(RunSource, "guesses", lambda self, arch, images: images.labels)
    result = lutnas.build(given / "labelled", **options)
    assert result.cheaper.latency_ms <= result.devices[0].predicted_ms / 2
    assert result.cheaper.accuracy >= result.accuracy_low
    found = cli(*shlex.split(result.cheaper.command)[1:], "--json").json
    assert found["arch"] == result.cheaper.arch


def test_less_time_means_fewer_steps_and_a_run_of_its_own(given, standin, monkeypatch):
    monkeypatch.setattr(DonorTrainer, "seconds_a_step", lambda self: 1.0)  # a stand-in's pace
    monkeypatch.setattr(Deadline, "spent", 0)
    monkeypatch.setitem(donors._FROZEN, "steps", 100)
    short, long = (
        lutnas.build(given / "labelled", time=each, recipe="fine-tune", **standin).training
        for each in ("115s", "130s")
    )
    assert 10 <= long.steps - short.steps <= 15  # the rest is kept back for the search
    assert short.run != long.run


@pytest.mark.parametrize(("is_blind", "recipe"), [(False, "distil"), (True, "fine-tune")])
def test_with_no_time_for_trials_a_teacher_must_beat_the_donor(
    given, standin, monkeypatch, is_blind, recipe
):
    monkeypatch.setattr(DonorTrainer, "seconds_a_step", lambda self: 100.0)  # a stand-in's pace
    blind = (Backbone, "features") if is_blind else (recipe_choice, "features_of")
    monkeypatch.setattr(*blind, lambda *given: torch.randn(len(given[1 if is_blind else 2]), 8))
    training = lutnas.build(given / "labelled", **standin).training
    assert (training.recipe, "no time to compare" in training.reasons[-1]) == (recipe, True)


def test_a_run_that_falls_behind_skips_steps_and_still_ends(given, standin, monkeypatch):
    said = []

    def fall_behind(progress):
        said.append(progress.message)
        if "Expected time" in progress.message:
            monkeypatch.setattr(Deadline, "spent", 900)

    monkeypatch.setitem(donors._FROZEN, "steps", 10)
    options = {"recipe": "fine-tune", "test": given / "test", "on_progress": fall_behind}
    result = lutnas.build(given / "labelled", **options, **standin)
    assert (result.training.steps, result.accuracy_images) == (20, 60)
    assert "To keep the time, 14 steps were skipped." in said


def test_the_bar_goes_on_through_a_step_that_reports_nothing(monkeypatch):
    monkeypatch.setattr(one_bar, "_BEAT_S", 0.001)
    shown = []
    with one_bar.one_bar(shown.append, Deadline(60)) as report:
        report(lutnas.Progress("Downloading", 1.0))
        for _ in range(10_000):
            if len(shown) > 5:
                break
            time.sleep(0.001)
        report(lutnas.Progress("Training", 0.0))
    assert sum(each.message == "Downloading" for each in shown) > 1
    assert np.all(np.diff([each.fraction for each in shown]) >= 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--device standin", "Give a budget"),
        ("--macs 1G --time 15", "with its unit"),
        ("--macs 1G --time 5min --steps 9", "Leave out one of"),
        ("--macs 1G --recipe magic", "linear-head"),
        ("--macs 1G --classes 3", "Leave out --classes"),
        ("--macs 1G --test other", "'ring', which was not trained"),
        ("--macs 10", "Raise the budget"),
        ("--device standin --latency 1us", "No network meets"),
    ],
)
def test_a_wrong_request_is_refused_before_any_training(given, standin, cli, options, words):
    write_shapes(Path("other"), ["ring", "box"], 2)
    shutil.move("other/box", "other/blue")
    ran = cli("build", given / "labelled", *options.split())
    assert (ran.status, words in ran.err) == (2, True), ran.err
    assert not list(Path().glob("best*/*/run.json"))
