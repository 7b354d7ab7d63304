import json
import shutil
import socket
from dataclasses import replace
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from pictures import COLOURS, write_classes, write_resnet
from safetensors.torch import load_file
from standins import (
    CHAIN,
    CONDITIONS,
    block_ms,
    lone_block_ms,
    network_ms,
    start,
    wait_until,
    write_table,
)

import lutnas
from lutnas.budgets import verify
from lutnas.images.collection import Images
from lutnas.nas.ccdnas.chain_decisions import ChainDecisions
from lutnas.nas.ccdnas.chain_site import ChainSite, Holdings
from lutnas.nas.ccdnas.matcher import Prototypes, draw, excess, expected, moved_averages
from lutnas.nas.ccdnas.mixed_supernet import mixed
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.training import loop
from lutnas.pipeline.fleets import winners
from lutnas.runtimes.pytorch.module import one_thread
from lutnas.spaces import Domain, load_space

DOMAIN = Domain(load_space(CHAIN), 16, 3)
DECISIONS = ChainDecisions(DOMAIN)
LEAST, MOST = (network_ms(end(block_ms), 3) for end in (DOMAIN.least, DOMAIN.most))
TIGHT = round(4 * (0.6 * LEAST + 0.4 * MOST), 6)
FLEET = f"""space = '{CHAIN}'
resolution = 16
steps = 20
finetune_steps = 30
batch = 16
extractor = "resnet.onnx"

[[sites]]
device = "fast_one"
latency = "1s"
data = "photos/a"

[[sites]]
device = "slow"
latency = {TIGHT}
data = "photos/b"
test = "photos/test"
"""


@pytest.fixture
def fleet(store):
    """The sites share one class, and each has another of its own."""
    write_table(store, "fast_one", CHAIN, 16, classes=3)
    slow = {"lone": lambda b: 4 * lone_block_ms(b), "whole": lambda a: 4 * network_ms(a, 3)}
    write_table(store, "slow", CHAIN, 16, replace(CONDITIONS, runtime="litert"), classes=3, **slow)
    for seed, (name, without) in enumerate([("a", "red one"), ("b", "blue"), ("test", "blue")]):
        shutil.rmtree(write_classes(Path("work/photos", name), 20, seed) / without)
    write_resnet("work/resnet.onnx")
    Path("work/fleet.toml").write_text(FLEET)
    return Path("work/fleet.toml")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new), "utf-8")


def shared(folder):
    [path] = Path(folder).glob("search-*")
    return {name: each for name, each in load_file(path).items() if name.startswith("weights/")}


def random_logs(seed):
    torch.manual_seed(seed)
    matcher, features = Prototypes(DECISIONS.counts, 4), torch.randn(4, requires_grad=True)
    return matcher(features[None]), features


def test_the_latency_gradient_is_that_of_the_exact_expected_cost():
    every = np.array(list(product(*map(range, DECISIONS.counts))))
    latency_ms = DECISIONS.summing(block_ms)
    assert latency_ms(every[::97]) == pytest.approx(
        [network_ms(DECISIONS.architecture(p), 3) for p in every[::97]]
    )
    budget = float(np.median(latency_ms(every)))
    logs, features = random_logs(0)
    chances = logs[0].gather(1, torch.tensor(every.T)).sum(0).exp()
    exact_cost = chances @ torch.tensor(np.maximum(latency_ms(every) / budget - 1, 0)).float()
    [exact] = torch.autograd.grad(exact_cost, features, retain_graph=True)

    rng = np.random.default_rng(0)  # with few samples, a baseline that included its own would show
    draws = (draw(logs, 3, rng) for _ in range(6000))
    estimates = [expected(logs, d, excess(latency_ms(d[0])[None] / budget)) for d in draws]
    [estimated] = torch.autograd.grad(torch.stack(estimates).mean(), features)
    assert (estimated - exact).norm() < 0.1 * exact.norm()


def test_the_matcher_follows_equation_7_and_its_loss_sums_cosines():
    matcher = Prototypes([2, 3], 2)
    matcher.prototypes.data = torch.tensor([[[5.0, 0], [0, 2], [9, 9]], [[1, 0], [3, 0], [-1, 0]]])
    [chances] = matcher(torch.tensor([[2.0, 1]])).exp()
    assert chances[0].tolist() == pytest.approx([*torch.tensor([2.0, 1]).softmax(0).tolist(), 0])
    assert matcher.diversity_loss().item() == pytest.approx(0 + 1 - 1 - 1)


def test_the_averages_start_at_the_first_batch_and_move_at_their_rates():
    averages = moved_averages(moved_averages(None, torch.tensor([2.0])), torch.tensor([4.0]))
    assert averages.flatten().tolist() == pytest.approx([3, 2.2, 2.02])


def test_the_mixed_supernet_with_sure_choices_is_that_one_network():
    supernet, images, rng = Supernet(DOMAIN), torch.randn(6, 3, 16, 16), np.random.default_rng(0)
    for name, weight in supernet.weights.items():
        weight += 0.3 * torch.randn(weight.shape) * (not name.endswith(".weight"))
    for _ in range(12):
        picks = rng.integers(DECISIONS.counts)
        logs = torch.nn.functional.one_hot(torch.tensor(picks), 9).float().log()
        wanted = supernet(DECISIONS.architecture(picks), images)
        torch.testing.assert_close(
            mixed(supernet, DECISIONS, logs, images), wanted, atol=1e-4, rtol=1e-3
        )


@pytest.mark.parametrize("supernet", ["sampled", "mixed"])
def test_the_task_loss_alone_reaches_every_decision(supernet):
    settings = Settings(supernet=supernet, batch=8, latency_weight=0, diversity_weight=0)
    pixels = np.random.default_rng(0).integers(0, 256, (30, 16, 16, 3), np.uint8)
    images, latency_ms = Images.of(pixels, np.arange(30) % 3), DECISIONS.summing(block_ms)
    site = ChainSite(
        Holdings(0, images, torch.randn(9, 4), torch.randn(5), latency_ms, 1), DECISIONS, settings
    )
    for step in range(3):
        site.learner.take_step(step)
    pulls = site.matcher.matcher.prototypes.grad.norm(dim=(1, 2))
    assert pulls[torch.tensor(DECISIONS.counts) > 1].min() > 1e-7


@pytest.mark.parametrize("supernet", ["sampled", "mixed"])
def test_each_site_gets_a_trained_network_within_its_budget(cli, fleet, supernet):
    edit(fleet, "steps = 20", f'steps = 20\nsupernet = "{supernet}"')
    fast, slow = cli("customize", fleet, "--out", "fleet", "--json").json
    assert (fast["model"], slow["model"]) == ("model.onnx", "model.tflite")
    assert fast["classes"] == slow["classes"] == sorted(COLOURS)
    assert (fast["accuracy_images"], slow["accuracy_images"]) == (4, 40)
    assert min(fast["accuracy"], slow["accuracy"]) > 90
    assert slow["devices"][0]["high_ms"] <= TIGHT
    assert json.loads(Path("fleet/fast_one/result.json").read_text()) == fast
    assert ElementTree.parse("fleet/slow/selection.svg").getroot().tag.endswith("svg")
    first, second = shared("fleet/fast_one"), shared("fleet/slow")
    assert all(first[name].equal(second[name]) for name in first)


def test_the_regulariser_teaches_only_the_tight_site_to_skip(fleet):
    edit(fleet, "steps = 20\nfinetune_steps = 30", "steps = 80\nfinetune_steps = 0")
    lutnas.customize(fleet, out="fleet")

    def expected_ms(site):
        [path] = Path("fleet", site).glob("search-*")
        logs = load_file(path)["history/79"].log()
        return DECISIONS.summing(block_ms)(
            draw(logs[None], 500, np.random.default_rng(0))[0]
        ).mean()

    assert expected_ms("slow") < min(TIGHT / 4, 0.85 * expected_ms("fast_one"))


def test_ablations_remove_what_they_name(fleet):
    def run(ablation):
        fleet.write_text(
            f'ablation = "{ablation}"\n' + FLEET.replace("= 30", "= 0").replace("= 20", "= 3")
        )
        lutnas.customize(fleet, out=ablation)
        saved = [
            load_file(Path(ablation, site, "search-3.safetensors")) for site in ("fast_one", "slow")
        ]
        return [
            saved[0][key].equal(saved[1][key])
            for key in ("history/2", "carried/last", "weights/stem.conv.weight")
        ]

    assert run("no-customisation") == [True, True, True]
    assert run("no-dataset-features") == [False, True, True]
    assert run("single-device") == [False, False, False]


def test_the_winner_is_measured_where_the_device_is_attached(fleet):
    lutnas.profile("cpu", space=CHAIN, resolution=16, blocks=16)
    edit(fleet, "fast_one", "cpu")
    here, away = lutnas.customize(fleet, out="fleet")
    assert (here.devices[0].measured_ms > 0, away.devices[0].measured_ms) == (True, None)


def test_a_site_that_misses_its_budget_costs_no_other_its_model(fleet, monkeypatch):
    def find_winner(targets, *others):
        if targets[0].name == "fast_one":
            raise lutnas.RunError("It missed.")
        return verify.find_winner(targets, *others)

    monkeypatch.setattr(winners, "find_winner", find_winner)
    with pytest.raises(lutnas.RunError, match=r"Site 1 \(fast_one\): It missed"):
        lutnas.customize(fleet, out="fleet")
    assert [path.parent.name for path in Path("fleet").glob("*/result.json")] == ["slow"]
    assert set(lutnas.dataframe(rows="candidates").search) == {"fleet/slow"}


def processes(fleet, out, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    settings = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": 2,
        "OMP_NUM_THREADS": 1,
    }
    started = []
    with monkeypatch.context() as patch:
        for rank in (0, 1):
            for key, value in {**settings, "RANK": rank, "GLOO_SOCKET_IFNAME": "lo"}.items():
                patch.setenv(key, str(value))
            started.append(start("customize", fleet[rank], "--out", out, "--json"))
    return started


def test_two_processes_agree_with_one_though_a_site_dies_on_the_way(fleet, monkeypatch):
    """Each process has a fleet file in which the other's images do not exist."""
    edit(fleet, "steps = 20", f"steps = {4 * loop.CHECKPOINT_STEPS}")
    files = [fleet.with_name(f"{rank}.toml") for rank in (0, 1)]
    for file, other in zip(files, ("photos/b", "photos/a"), strict=True):
        file.write_text(fleet.read_text().replace(other, "elsewhere"))

    first, second = processes(files, "two", monkeypatch)
    wait_until(
        lambda: all(list(Path("two", site).glob("search-*")) for site in ("fast_one", "slow"))
    )
    second.kill()
    second.communicate()
    assert "Another process of this run has stopped" in first.communicate()[1]
    assert first.returncode == 1

    first, second = processes(files, "two", monkeypatch)
    (output, remarks), (silence, _) = first.communicate(), second.communicate()
    assert (first.returncode, second.returncode, silence) == (0, 0, ""), remarks
    assert "Going on from step" in remarks
    with one_thread():
        alone = lutnas.customize(fleet, out="one")
    assert [(r["arch"], r["accuracy"]) for r in json.loads(output)] == [
        (r.arch, r.accuracy) for r in alone
    ]
    torch.testing.assert_close(shared("two/slow"), shared("one/slow"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps = 20", "stpes = 20", "unknown key 'stpes'"),
        ('"1s"', "1s", "latency = 1s\nWrite key = value"),
        ("photos/b", r"C:\Users\b", "straight single quotes"),
        ("steps = 20", "steps\xa0= 20", "no-break space"),
        ("steps = 20", "steps = '20'", "steps is '20'"),
        ('device = "slow"', 'device = "slow"\nbudget = 1', "site 2 (slow): unknown key 'budget'"),
        ('"slow"', '"cpu"', "Site 2 (cpu): No table of cpu fits"),
        ('"slow"', '"fast_one"', "two sites are called fast_one"),
        ("photos/b", "photos/gone", "Site 2 (slow): Cannot read work/photos/gone"),
        (f"= {TIGHT}", "= 0.0001", "Site 2 (slow): No network meets"),
        ('latency = "1s"\n', "", "site 1 (fast_one): it lacks latency"),
        (str(CHAIN), "mbv3-small", "Use fbnetv2"),
        ("resnet.onnx", "gone.safetensors", "There is no file"),
        ("resolution", "version = 2\nresolution", "it has version 2"),
    ],
)
def test_a_bad_fleet_is_refused_before_any_training(cli, fleet, old, new, message):
    edit(fleet, old, new)
    ran = cli("customize", fleet, "--out", "fleet")
    assert (ran.status, message in ran.err) == (2, True), ran.err
    assert not Path("fleet").exists()


def test_a_finished_search_serves_other_budgets_and_no_other_search_overwrites_it(fleet, store):
    fleet.write_text(FLEET.replace("= 30", "= 0").replace("steps = 20", "steps = 51"))
    lutnas.customize(fleet, out="fleet")
    edit(fleet, '"1s"', str(TIGHT / 4))
    assert lutnas.customize(fleet, out="fleet")[0].devices[0].high_ms <= TIGHT / 4
    shutil.rmtree("fleet/slow")
    with pytest.raises(lutnas.InputError, match="Put back the folder"):
        lutnas.customize(fleet, out="fleet")
    write_table(store, "other", CHAIN, 16, classes=3)
    edit(fleet, 'device = "fast_one"', 'name = "fast_one"\ndevice = "other"')
    edit(fleet, "steps = 51", "steps = 52")
    with pytest.raises(lutnas.InputError, match=r"differs in steps, .*table"):
        lutnas.customize(fleet, out="fleet")
