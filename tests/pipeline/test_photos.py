"""From photos to a winner by the default route, with a tiny random donor and teacher."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from pictures import write_classes, write_donor_and_teacher
from released.older_runs import as_version_2
from safetensors.torch import load_file
from standins import network_ms, write_table

import lutnas
from lutnas.nas.rewriting import chooser, damage
from lutnas.nas.rewriting.rewriter import Rewriter
from lutnas.nas.runs import trainer
from lutnas.nas.runs.run import Run
from lutnas.nas.runs.trained import Trained
from lutnas.pipeline.train import donors as requests
from lutnas.pipeline.train.request import Request
from lutnas.progress import ignore
from lutnas.spaces import Architecture


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    for seed, (name, each) in enumerate({"labelled": 10, "rest": 20, "test": 10}.items()):
        write_classes(folder / name, each, seed, side=96)
    write_donor_and_teacher(folder)
    paths = {"data": "labelled", "unlabelled": "rest", "init": "tiny.onnx"}
    return {key: folder / name for key, name in (paths | {"teacher": "teacher"}).items()}


@pytest.fixture(scope="module", autouse=True)
def enough_images():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(requests, "_FEW_IMAGES", 50)
        yield


@pytest.fixture(scope="module")
def run(given, tmp_path_factory, enough_images):
    progress = []
    out = tmp_path_factory.mktemp("run")
    return lutnas.train(**given, steps=30, out=out, on_progress=progress.append), progress


@pytest.fixture
def space(run, store):
    """With a stand-in table for it."""
    space = Run.read(run[0].run).space
    write_table(store, space=space, resolution=space.resolutions[-1], classes=3)
    return space


def budget_between(space, low, high):
    ends = (space.chain("tiny", side).whole for side in (low, high))
    return 1.04 * sum(network_ms(arch, 3) for arch in ends) / 2


def test_it_says_how_long_then_learns_and_keeps_the_soft_labels(run, given):
    result, progress = run
    remarks = [each.message for each in progress if each.fraction is None]
    assert "Training tiny at 80 to 96 px, taught by" in remarks[2]  # after what it read
    assert "Expected time" in remarks[2]
    assert all(
        each.accuracy > 90 for each in lutnas.evaluate(result.run, given["data"].parent / "test")
    )
    cached = Trained.read(Run.read(result.run)).cached
    labels = torch.as_tensor(cached.training.labels)
    guesses = cached.targets["training"][cached.rows, :3].argmax(1)
    assert torch.equal(guesses[labels >= 0], labels[labels >= 0])
    assert (len(cached.training), len(cached.held_out)) == (77, 10)
    assert result.recipe == "distil"


def test_the_budget_sets_the_resolution_and_a_whole_donor_always_competes(run, space, given):
    for low, high in [(64, 80), (96, 112)]:
        budget = budget_between(space, low, high)
        options = {"supernet": run[0].run, "data": given["data"].parent / "test", "out": "best"}
        result = lutnas.search("standin", budget, finetune=False, **options)
        assert result.devices[0].high_ms <= budget
        assert result.input.shape[2] == Architecture.parse(result.arch, space).resolution
        assert result.accuracy > 90
        rivals = [row["arch"] for row in lutnas.export(rows="candidates")]
        assert f"{space.name}/r{low}/tiny" in rivals
        assert not any("of the budget" in note for note in result.notes)
    assert "Search: best" in lutnas.write_report().path.read_text("utf-8")


@pytest.fixture
def for_a_rewrite(run, space, given, monkeypatch):
    """Return a search's options, for which a rewritten donor is sure to be the first choice."""
    monkeypatch.setattr(damage, "_DETAIL", 1000)
    options = {"supernet": run[0].run, "data": given["data"].parent / "test"}
    return {"device": "standin", "latency": budget_between(space, 64, 80), **options}


def test_a_rewritten_winner_is_fine_tuned_unless_that_is_turned_off(for_a_rewrite, space):
    tuned = lutnas.search(**for_a_rewrite, out="tuned")
    plain = lutnas.search(**for_a_rewrite, finetune=False, out="plain")
    assert tuned.arch == plain.arch
    assert "/tiny/" in tuned.arch
    assert tuned.accuracy > 90
    assert Path("tuned/model.onnx").read_bytes() != Path("plain/model.onnx").read_bytes()
    [row] = lutnas.evaluate(for_a_rewrite["supernet"], for_a_rewrite["data"], plain.arch)
    assert row.accuracy == plain.accuracy


def test_a_whole_donor_wins_if_tuning_spoils_the_rewritten_one(for_a_rewrite, space, monkeypatch):
    def spoiled(rewriter, arch, *_):
        supernet = rewriter.repaired(arch)
        supernet.weights["tiny.classifier.linear.weight"].neg_()
        return supernet

    monkeypatch.setattr(Rewriter, "tuned", spoiled)
    result = lutnas.search(**for_a_rewrite)
    assert result.arch == f"{space.name}/r64/tiny"
    assert result.accuracy > 90


def test_a_donor_that_is_its_own_teacher_gets_no_credit_for_that(run, space):
    trained = Trained.read(Run.read(run[0].run))
    settings = replace(trained.run.settings, teacher=trained.run.plan.students[0].source)
    self_taught = replace(trained, run=replace(trained.run, settings=settings))
    arch = space.chain("tiny", 96).whole
    usual, own = (
        chooser.Chooser(Rewriter(each), True, ignore).agreement(arch)
        for each in (trained, self_taught)
    )
    assert usual - own == pytest.approx(2)


def test_a_whole_winner_is_not_tuned_and_an_unused_budget_is_told(run, space, cli):
    line = ["search", "--device", "standin", "--latency", "1s", "--supernet", run[0].run]
    plain = cli(*line, "--resolution", 64)
    assert "Fine-tuning" not in plain.err
    assert "/r64/" in plain.out
    assert (
        "of the budget on standin. To use the rest, train again with --device standin" in plain.out
    )


def test_the_report_and_the_readme_name_the_donor(run, space, given):
    lutnas.search("standin", "1s", supernet=run[0].run, finetune=False, out="best")
    assert "the whole donor" in lutnas.write_report().path.read_text("utf-8")
    assert all(role in Path("best/README.md").read_text() for role in ("Donor:", "Teacher:"))


def test_one_table_answers_for_every_resolution_and_survives_a_csv(space):
    archs = [space.chain("tiny", side).whole for side in (64, 144, 288)]
    lutnas.export("standin", csv="blocks.csv")
    lutnas.export("standin", rows="networks", csv="networks.csv")
    for name in ("blocks", "networks"):
        lutnas.import_table(f"{name}.csv", name)
    for name in ("standin", "blocks", "networks"):
        found = [each.latency_ms for each in lutnas.predict(name, map(str, archs))]
        assert found == pytest.approx([network_ms(arch, 3) for arch in archs], rel=0.1)


def test_budgets_choose_what_is_trained_and_others_are_refused(given, space):
    budget = budget_between(space, 64, 80)
    result = lutnas.train(**given, steps=2, device="standin", latency=budget, out="small")
    assert result.resolution == 80
    with pytest.raises(lutnas.InputError, match="differs in latency"):
        lutnas.train(**given, steps=2, device="standin", latency=2 * budget, out="small")
    with pytest.raises(lutnas.InputError, match="Give each --device its --latency"):
        lutnas.train(**given, device="standin", out="other")


def test_an_interrupted_run_of_the_last_release_ends_as_an_unbroken_one(given, monkeypatch):
    def interrupt(progress):
        if progress.message.startswith("Training") and progress.fraction:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        lutnas.train(**given, steps=4, out="broken", on_progress=interrupt)
    as_version_2("broken")
    for out in ("broken", "whole"):
        lutnas.train(**given, steps=4, out=out)
    broken, whole = (load_file(f"{out}/checkpoint.safetensors") for out in ("broken", "whole"))
    assert all(torch.equal(broken[name], whole[name]) for name in whole)


@pytest.mark.parametrize(
    "options",
    [
        {"teacher": "none"},
        {"teacher": "none", "method": "spos"},
        {"unlabelled": None},
        {"resolution": 72},
        {"teacher": "none", "recipe": "fine-tune"},
    ],
    ids=str,
)
def test_other_routes_reach_a_winner(given, options):
    lutnas.train(**given | options, steps=12, out="run")
    result = lutnas.search(macs="3M", supernet="run", data=given["data"].parent / "test")
    assert result.accuracy > 60
    assert result.input.resolution == options.get("resolution", result.input.resolution)
    is_frozen = json.loads(Path("run/run.json").read_text())["plan"]["is_frozen"]
    assert is_frozen == ("unlabelled" in options or "recipe" in options)


def test_the_early_layers_stay_as_the_donor_had_them(given, run):
    lutnas.train(**given, steps=0, out="start")
    start, end = (load_file(Path(out, "checkpoint.safetensors")) for out in ("start", run[0].run))
    for layer, is_kept in {"stem": True, "block2.expand": True, "block6.expand": False}.items():
        [name] = (n for n in end if n.startswith(f"weights/tiny.{layer}") and n.endswith(".weight"))
        assert torch.equal(start[name], end[name]) == is_kept


def test_a_run_goes_on_from_an_earlier_one(given, run):
    shutil.copytree(run[0].run, "earlier")
    result = lutnas.train(**given | {"init": "earlier"}, steps=0, out="later")
    assert result.space == run[0].space
    earlier, later = (load_file(f"{out}/checkpoint.safetensors") for out in ("earlier", "later"))
    assert torch.equal(*(each["weights/tiny.block3.expand.weight"] for each in (earlier, later)))


def test_with_no_network_it_stops_and_says_how_to_supply_the_files(given, cli):
    line = ["train", "--data", given["data"], "--steps", 1, "--warmup-steps", 1, "--out", "run"]
    for options, option in [
        ([], "--init"),
        (["--init", given["init"]], "--teacher"),
        (["--preset", "laptop"], "--teacher"),
        (["--preset", "paper", "--resolution", 32], "--init"),
    ]:
        ran = cli(*line, *options)
        assert (ran.status, f"give it as {option} FOLDER" in ran.err) == (1, True), ran.err
        assert not Path("run/run.json").exists()
    asked = cli(*line, "--teacher", "timm/any.thing", "--init", given["init"])
    assert (asked.status, "Cannot download timm/any.thing" in asked.err) == (1, True)


def test_a_run_that_once_fell_back_to_random_weights_is_not_kept(given):
    lutnas.train(given["data"], steps=0, warmup_steps=1, init="none", out="run")
    described = json.loads(Path("run/run.json").read_text())
    del described["request"]["init"]
    Path("run/run.json").write_text(json.dumps(described))
    with pytest.raises(lutnas.InputError, match="begun from scratch at 32 px"):
        lutnas.train(given["data"], steps=0, warmup_steps=1, out="run")


@pytest.mark.parametrize("options", [{"init": "none"}, {"preset": "laptop"}, {"resolution": 32}])
def test_released_options_train_as_they_did(given, options):
    result = lutnas.train(
        given["data"], steps=0, warmup_steps=1, teacher="none", out="run", **options
    )
    assert (result.space, result.resolution) == ("mbv3-compact", 32)


def test_a_gpu_trains_at_256_px(given, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # a stand-in: nothing runs on it
    request = Request.of({"init": given["init"], "teacher": "none"})
    assert requests.DonorRequest.of(request, 900, ignore).image_side == 256


def test_no_file_of_a_winner_names_a_local_folder(run, given):
    lutnas.search(macs="3M", supernet=run[0].run, finetune=False, out="onnxruntime")
    for runtime in ("litert", "torch", "pytorch-mobile", "executorch"):
        lutnas.convert("onnxruntime", out=runtime, runtime=runtime)
    folders = [given["init"].parent.name, run[0].run.name + "/", sys.prefix, str(Path.cwd())]
    for file in Path().glob("*/*"):
        assert [each for each in folders if each.encode() in file.read_bytes()] == [], file


def test_a_teacher_that_sees_no_images_is_refused(given):
    from transformers import BertConfig, BertModel

    config = BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    BertModel(config).save_pretrained("bert")
    with pytest.raises(lutnas.InputError, match="bert cannot be a teacher"):
        lutnas.train(**given | {"teacher": "bert"}, out="run")


def test_a_recipe_is_stored_and_trains_by_its_own_loss(given):
    options = {key: given[key] for key in ("data", "init")}
    for recipe in ("fine-tune", "matchnas"):
        result = lutnas.train(**options, recipe=recipe, steps=2, out=recipe)
        assert (result.recipe, result.teacher) == (recipe, None)
        [mask_rate] = Run.read(result.run).read_metrics()["mask_rate_percent"]
        assert (mask_rate is None) == (recipe == "fine-tune")
    with pytest.raises(lutnas.InputError, match="differs in recipe"):
        lutnas.train(**options, recipe="matchnas", steps=2, out="fine-tune")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"recipe": "magic"}, "Use distil or"),
        ({"recipe": "fine-tune"}, "Leave out --teacher."),
        ({"recipe": "distil", "teacher": "none"}, "needs a teacher"),
        ({"recipe": "distil", "preset": "laptop", "init": None}, "trains pretrained donors"),
        ({"recipe": "fine-tune", "teacher": None, "mu": 2}, "Leave out --mu"),
    ],
)
def test_a_recipe_that_contradicts_the_other_options_is_refused(given, options, words):
    with pytest.raises(lutnas.InputError, match=words):
        lutnas.train(**given | options, out="run")
