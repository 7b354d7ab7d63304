import csv
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import COLOURS, QUICK, SMALL, flags, mobilenet, write_classes, write_resnet
from PIL import Image
from released.older_runs import as_version_2
from safetensors.torch import load_file, save_file
from standins import DATA, TINY, write_table

import lutnas
from lutnas._util.files import sole_writer
from lutnas.graph.familiarity import with_familiarity
from lutnas.images.reader import ImageReader
from lutnas.images.split import split
from lutnas.nas.recipes import step as steps
from lutnas.nas.runs import trainer
from lutnas.nas.runs.own_supernet import SupernetTrainer
from lutnas.nas.runs.run import Run
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training.processes import ALONE, ProcessGroup
from lutnas.nas.training.settings import METHODS, Settings
from lutnas.pipeline.train import own_supernet
from lutnas.pipeline.train.own_supernet import settings_for
from lutnas.progress import ignore
from lutnas.spaces import Architecture

CPU = torch.device("cpu")


def weights(run):
    return load_file(Path(run, "checkpoint.safetensors"))


def same(first, second):
    first, second = weights(first), weights(second)
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


def metrics(run):
    with Path(run, "metrics.csv").open() as file:
        return [row | {"seconds": None} for row in csv.DictReader(file)]


def test_it_learns_and_says_how_long_it_will_take(trained, photos, cli):
    result, progress = trained
    assert (result.classes, result.labelled, result.unlabelled) == (list(COLOURS), 27, 60)
    tested = cli("evaluate", result.run, "--data", photos / "test", "--json").json
    assert [each["name"] for each in tested] == ["smallest", "medium", "largest"]
    assert all(each["accuracy"] > 90 and each["images"] == 30 for each in tested)
    [alone] = cli(
        "evaluate", result.run, "--data", photos / "test", tested[1]["arch"], "--json"
    ).json
    assert alone["accuracy"] == tested[1]["accuracy"]

    messages = [each.message for each in progress]
    assert next(m for m in messages if m.startswith(("Train", "Warm"))).count("Expected time") == 1
    assert re.fullmatch(r"Training, mask \d+%, validation \d+%", messages[-1])
    assert [row["phase"] for row in metrics(result.run)] == ["warm-up", "matchnas", "matchnas"]
    assert float(metrics(result.run)[-1]["mask_rate_percent"]) > 0


class Spy(Supernet):
    def __call__(self, arch, images, dropout=None):
        self.calls.append((arch, images, logits := super().__call__(arch, images, dropout)))
        return logits


def one_step(trained, photos, **settings):
    run = replace(
        Run.read(trained[0].run), settings=Settings(warmup_steps=0, batch=4, mu=3, **settings)
    )
    images = ImageReader(16, ignore).for_testing(photos / "labelled", run.classes)
    data = split(images, None, None, np.random.default_rng(0))
    spy = Spy(run.domain)
    spy.weights["classifier.linear.weight"] *= 30  # for a spread of confidences
    spy.calls = []
    training = SupernetTrainer(run, data, ALONE)
    training.supernet = spy
    loss = training.learner().back_propagate(0)
    rows = steps.Step(0, spy, [], run.settings, None).rows(len(data.labelled), 4)
    labels = torch.as_tensor(data.labelled.labels[rows])
    return spy.calls, labels, loss.item()


def test_a_step_is_algorithm_1(trained, photos):
    calls, labels, loss = one_step(trained, photos, threshold=0.7)
    (labeller, weak, guesses), (largest, first_seen, _), *students = calls
    assert labeller == largest == Architecture.largest(largest.space, 16)
    assert (len(students), len(weak), guesses.requires_grad) == (3, 12, False)
    assert not torch.equal(first_seen[4:], weak)
    assert all(torch.equal(seen, torch.cat([first_seen[:4], weak])) for _, seen, _ in students)

    sure = [n for n in range(12) if guesses[n].softmax(0).max() >= 0.7]
    assert 0 < len(sure) < 12
    total = 0
    for _, _, logits in calls[1:]:
        surprise = -logits.detach().log_softmax(1)
        total += sum(surprise[n, labels[n]] for n in range(4)) / 4
        total += sum(surprise[4 + n, guesses[n].argmax()] for n in sure) / 12
    assert loss == pytest.approx(float(total) / 4, rel=1e-5)


def test_the_baselines_and_variants_train_what_they_should(trained, photos):
    def calls(**settings):
        return one_step(trained, photos, **settings)[0]

    assert [len(seen) for _, seen, _ in calls(method="spos")] == [4] * 4
    assert [len(seen) for _, seen, _ in calls(method="spos-fixmatch")] == [12, 16] * 4
    space = (control := calls(method="control"))[0][0].space
    assert control[0][0] == Architecture.largest(space, 16) != calls(method="spos")[0][0]
    assert calls(sandwich=True)[2][0] == Architecture.smallest(space, 16)
    _, teacher, *students = calls(strong_students=True)
    assert all(torch.equal(seen, teacher[1]) for _, seen, _ in students)


def test_mixed_precision_gives_nearly_the_same_loss(trained, photos, monkeypatch):
    """The CPU's bfloat16 stands in for a GPU's."""
    exact = one_step(trained, photos, method="control")[2]
    monkeypatch.setattr(steps, "mixed_precision", lambda device: torch.autocast("cpu"))
    calls, _, loss = one_step(trained, photos, method="control")
    assert calls[0][2].dtype == torch.bfloat16
    assert loss == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize("stop_at", [2, 4, 7])
@pytest.mark.parametrize(
    "extra", [{"method": "spos"}, {"teacher": "resnet.onnx", "threshold": 0.3}]
)
def test_a_resumed_run_equals_an_unbroken_one(photos, monkeypatch, stop_at, extra):
    write_resnet("resnet.onnx")
    options = QUICK | extra
    lutnas.train(photos / "labelled", out="whole", **options)
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    made = []

    def interrupt(progress):
        if re.match("Warming up|Training(,|$)", progress.message):
            made.append(progress)
            if len(made) == stop_at:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lutnas.train(photos / "labelled", out="broken", on_progress=interrupt, **options)
    with pytest.raises(lutnas.InputError, match=f"made {stop_at} of its 10 steps"):
        lutnas.evaluate("broken", photos / "test")
    if stop_at == 2:
        as_version_2("broken")
    lutnas.train(photos / "labelled", out="broken", on_progress=interrupt, **options)
    assert len(made) == 10
    assert same("whole", "broken")
    assert metrics("whole") == metrics("broken")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_runs_from_the_command_line(cli, photos, method):
    ran = cli(
        "train", "--data", photos / "labelled", "--out", "run", "--method", method, *flags(QUICK)
    )
    assert ran.status == 0, ran.err
    assert f"6 of {method}" in ran.out
    assert len(Run.read(Path("run")).family) == (method == "fixmatch")


def test_a_teacher_alone_teaches_the_supernet(photos):
    write_resnet("resnet.onnx")
    options = QUICK | {"steps": 0, "warmup_steps": 40, "teacher": "resnet.onnx", "labels": 6}
    lutnas.train(photos / "labelled", unlabelled=photos / "rest", out="run", **options)
    assert all(each.accuracy > 80 for each in lutnas.evaluate("run", photos / "test"))


def test_a_run_starts_from_an_earlier_run_or_a_donor_file(trained, photos):
    result = lutnas.train(
        photos / "labelled", out="again", init=trained[0].run, teacher="none", steps=0
    )
    assert (result.space, result.resolution, result.warmup_steps) == ("tiny", 16, 0)
    assert same("again", trained[0].run)

    donor = mobilenet(SMALL, 1024, 1000).state_dict()
    save_file(donor, "donor.safetensors")
    torch.save({"state_dict": donor}, "donor.pth")
    for name in ("donor.safetensors", "donor.pth"):
        lutnas.train(photos / "labelled", out=f"{name}.run", init=name, steps=0, warmup_steps=0)
        stem = weights(f"{name}.run")["weights/stem.conv.weight"]
        assert stem.flatten().sort().values.equal(donor["conv_stem.weight"].flatten().sort().values)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"narrow_count": 5}, "--narrow-count"),
        ({"warmup_steps": 0, "warmup_learning_rate": 0.1}, "--warmup-learning-rate"),
        ({"method": "spos", "threshold": 0.5}, "--threshold"),
    ],
)
def test_an_option_with_no_effect_is_refused(photos, options, name):
    with pytest.raises(lutnas.InputError, match=f"Leave out {name}"):
        lutnas.train(photos / "labelled", out="run", **QUICK | options)


def test_colour_images_get_the_teacher_and_a_run_keeps_it(photos, monkeypatch):
    write_resnet("resnet.onnx")
    monkeypatch.setattr(own_supernet, "DEFAULT_TEACHER", "resnet.onnx")
    usual = QUICK | {"teacher": None}
    assert lutnas.train(photos / "labelled", out="run", **usual).teacher == "resnet.onnx"
    assert lutnas.train(photos / "labelled", out="not", **QUICK).teacher is None
    for file in write_classes(Path("grey"), 2).rglob("*.png"):
        Image.open(file).convert("L").save(file)
    assert lutnas.train("grey", out="grey-run", **usual).teacher is None
    Path("resnet.onnx").unlink()
    assert lutnas.train(photos / "labelled", out="run", **usual).teacher == "resnet.onnx"


def test_a_narrowed_run_trains_and_offers_only_subnets_for_its_budgets(photos, store):
    write_table(store, space=TINY, resolution=16)
    domain = Run.read(lutnas.train(photos / "labelled", out="wide", **QUICK).run).domain
    ends = [f(domain.space, 16) for f in (Architecture.smallest, Architecture.largest)]
    budget = (
        sum(each.latency_ms for each in lutnas.predict("standin", map(str, ends), classes=3)) / 2
    )
    lutnas.train(
        photos / "labelled", out="run", narrow=[f"standin={budget}"], narrow_count=6, **QUICK
    )
    family = list(map(str, Run.read(Path("run")).family))
    assert 1 < len(family) <= 6
    assert all(each.high_ms <= budget for each in lutnas.predict("standin", family, classes=3))
    assert lutnas.search("standin", "1s", supernet="run").arch in family
    with pytest.raises(lutnas.InputError, match=r"trained only \d subnets"):
        lutnas.search(macs=with_familiarity(ends[0].graph(3)).macs, supernet="run")


def test_the_paper_preset_has_the_papers_ratios_and_epochs():
    sets = [(4000, 50000), (2000, 5994), (1960, 8144)]
    assert [settings_for("paper", {}, *sizes).mu for sizes in sets] == [10, 2, 4]
    assert settings_for("paper", {}, 4000, 50000).steps == 50 * 313


def test_two_processes_make_the_mean_of_their_halves_gradients(photos, monkeypatch):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    train = ["-m", "lutnas", "train", "--data", photos / "labelled", "--out", "two", "--json"]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    options = QUICK | {"steps": 2, "warmup_steps": 0}
    done = subprocess.run(
        list(map(str, launch + train + flags(options))), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"] == 2

    def both_halves(training):
        def losses(step):
            for rank in (0, 1):
                training.processes = ProcessGroup(rank, 2, CPU)
                yield from (loss / 2 for loss in training._losses(step))
            training.processes = ALONE

        return replace(whole(training), losses=losses)

    whole = SupernetTrainer.learner
    monkeypatch.setattr(SupernetTrainer, "learner", both_halves)
    lutnas.train(photos / "labelled", out="one", **options)
    name = "weights/classifier.linear.weight"
    torch.testing.assert_close(weights("one")[name], weights("two")[name], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data gone", "Cannot read gone"),
        ("--data flat", "fewer than two classes"),
        ("--unlabelled nothing", "nothing holds no readable image"),
        ("--validation other", "has the class 'cat', which was not trained"),
        ("--labels 2", "from 3 to 30"),
        ("--labels 31", "from 3 to 30"),
        ("--method magic", "Use matchnas or spos"),
        ("--threshold 95", "from 0 to 1"),
        ("--steps -1", "from 0 to"),
        ("--method spos --sandwich", "--sandwich needs"),
        ("--narrow 10", "the smallest has"),
        ("--narrow soon", "not a number of MACs"),
        ("--init gone.pth", "There is no file gone.pth"),
        ("--init resnet.onnx", "holds no plain weights"),
        ("--init flat/0.png", "is really a .png file"),
        ("--out flat/0.png", "is a file"),
        ("--out theirs", "metrics.csv would be overwritten"),
        ("--teacher resnet.onnx --warmup-steps 0", "teaches in the warm-up"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_run(cli, photos, options, message):
    write_classes(Path("other"), 1, seed=9)
    Path("other/blue").rename("flat")
    Path("other/grün").rename("other/cat")
    Path("nothing").mkdir()
    Path("theirs").mkdir()
    Path("theirs/metrics.csv").write_text("epoch,loss")
    write_resnet("resnet.onnx")
    ran = cli(
        "train", "--data", photos / "labelled", "--out", "run", *flags(QUICK), *options.split()
    )
    assert (ran.status, message in ran.err) == (2, True), ran.err
    assert not list(Path().glob("run/[!.]*"))


def test_a_folder_keeps_its_run_from_other_settings_other_images_and_other_writers(photos):
    lutnas.train(photos / "labelled", out="run", **QUICK)
    before = Path("run/checkpoint.safetensors").read_bytes()
    with pytest.raises(lutnas.InputError, match="differs in steps"):
        lutnas.train(photos / "labelled", out="run", **QUICK | {"steps": 7})
    with pytest.raises(lutnas.InputError, match="differs in images or labels"):
        lutnas.train(photos / "test", out="run", **QUICK)
    with sole_writer(Path("run")), pytest.raises(lutnas.RunError, match="Another lutnas"):
        lutnas.train(photos / "labelled", out="run", **QUICK)
    assert Path("run/checkpoint.safetensors").read_bytes() == before


def test_a_run_of_format_1_opens_and_a_newer_one_is_refused(photos, cli):
    assert all(e.accuracy > 90 for e in lutnas.evaluate(DATA / "run-format-1", photos / "test"))
    Path("run").mkdir()
    Path("run/run.json").write_text('{"format": "lutnas-run", "version": 99}')
    ran = cli("evaluate", "run", "--data", photos / "test")
    assert (ran.status, "run.json has format lutnas-run 99" in ran.err) == (2, True)
