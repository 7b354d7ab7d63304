"""Donors against timm's own code, their cuts, and the choice among them."""

import json
import shutil
import subprocess
import sys
from random import Random
from unittest.mock import Mock

import numpy as np
import pytest
import real_timm
import torch
from safetensors.torch import load_file, save_file

from lutnas import InputError
from lutnas.budgets.verify import find_winner
from lutnas.images.views import MEAN, STD, cropped
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.runs import cuts
from lutnas.nas.runs import donor_plan as plan
from lutnas.nas.search.scores import Score
from lutnas.nas.search.solver import best_within
from lutnas.nas.search.strategies import random_within
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import extract
from lutnas.progress import ignore
from lutnas.runtimes.pytorch.module import evaluate
from lutnas.spaces import Architecture, Domain, Limit, load_space
from lutnas.spaces.blocks import lower
from lutnas.spaces.donors import SKIP, DonorSpace

STOCK = ["mobilenetv3_small_100", "mobilenetv3_large_100", "efficientnet_b0"]
NAMES = [*STOCK, "mobilenetv3_small_050", "mobilenetv2_050", "resnet18", "resnet26"]
DONORS = load_space("donors")


def macs(block):
    return block.graph.macs


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm")
    subprocess.run([sys.executable, real_timm.__file__, folder, *NAMES, "resnet18d"], check=True)
    return folder


def frozen(source):
    donor, weights = read_donor(str(source))
    space = DonorSpace.of((donor,), (64,))
    supernet = Supernet(Domain(space, 64, 7), is_frozen=True)
    supernet.take(weights)
    return supernet, space.chain(donor.name, 64, 7)


@pytest.mark.parametrize("name", NAMES)
def test_the_largest_subnet_is_the_donor_even_with_its_channels_sorted(checkpoints, name):
    example = load_file(checkpoints / name / "example.safetensors")
    supernet, chain = frozen(checkpoints / name / "model.safetensors")
    before = {name: weight.clone() for name, weight in supernet.weights.items()}
    cuts.sort_by_usefulness(supernet, chain, example["images"], 7)
    assert any(not torch.equal(before[name], each) for name, each in supernet.weights.items())
    largest = Architecture.largest(supernet.domain.space, 64)
    outputs = evaluate(extract(supernet, largest, calibration=None), example["images"].numpy())
    assert example["outputs"].std(0).mean() > 0.01, "the outputs ignore the images"
    np.testing.assert_allclose(outputs, example["outputs"], atol=1e-4)


def test_the_built_in_space_has_timms_shapes(checkpoints):
    read = [read_donor(str(checkpoints / name)).donor.blocks for name in STOCK]
    assert read == [donor.blocks for donor in DONORS.donors]


def test_a_donor_with_another_normalisation_takes_ours(checkpoints):
    folder = shutil.copytree(checkpoints / "resnet18", "halves")
    own = {"mean": [0.5] * 3, "std": [0.5] * 3}
    with open("halves/config.json", "w") as file:
        json.dump({"architecture": "resnet18", "pretrained_cfg": own}, file)
    pixels = torch.rand(1, 3, 64, 64)
    ours = (pixels - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    (adapted, chain), (original, _) = frozen(folder), frozen(checkpoints / "resnet18")
    found, wanted = adapted.run(stem(chain), ours), original.run(stem(chain), 2 * pixels - 1)
    torch.testing.assert_close(found[..., 2:-2, 2:-2], wanted[..., 2:-2, 2:-2], atol=1e-4, rtol=0)


def stem(chain):
    return lower({f"{chain.donor}.stem": chain.stem})


def test_what_is_no_such_donor_is_refused(checkpoints):
    state = load_file(checkpoints / STOCK[0] / "model.safetensors")
    save_file(state, "tf_mobilenetv3_small_100.safetensors")
    save_file(state | {"extra.weight": torch.ones(1)}, "more.safetensors")
    shutil.copy(checkpoints / "resnet18d/model.safetensors", "deep_stem.safetensors")
    for source, cause in [
        ("tf_mobilenetv3_small_100.safetensors", "it is tf_"),
        ("more.safetensors", "extra.weight is no part"),
        ("deep_stem.safetensors", "its layers have other names"),
        (checkpoints / "resnet18d", "it is resnet18d"),
    ]:
        with pytest.raises(InputError, match=f"cannot be a donor: {cause}"):
            read_donor(str(source))


def test_a_block_that_adds_nothing_and_channels_that_nobody_reads_go_first(checkpoints):
    supernet, chain = frozen(checkpoints / STOCK[0])
    images = load_file(checkpoints / STOCK[0] / "example.safetensors")["images"]
    idle, half_idle = chain.links[4].position, chain.links[9].position
    for role in ("scale", "bias"):
        supernet.weights[f"{idle}.project.{role}"].zero_()
    for reader in ("project", "se_reduce"):
        supernet.weights[f"{half_idle}.{reader}.weight"][:, ::2] = 0
    cuts.sort_by_usefulness(supernet, chain, images, 7)
    damage = cuts.measure_damage(supernet, chain, images, 7)
    choices = [*chain.whole.stages[0]]
    choices[4], choices[9] = SKIP, choices[9]._replace(expansion=0.5)
    wanted = chain.architecture(choices)
    [found] = cuts.least_damaged(chain, damage, [Limit(macs, 1.01 * wanted.macs(7))]).stages
    assert [choice.expansion for choice in found] == [choice.expansion for choice in choices]


@pytest.mark.parametrize(
    ("budgets", "wanted"),
    [
        ([1e6], {"mobilenetv3_small": 80}),
        ([19e6], {"mobilenetv3_small": 144}),
        ([45e6], {"mobilenetv3_small": 192, "mobilenetv3_large": 112}),
        ([19e6, 215e6], {"mobilenetv3_small": 144, "mobilenetv3_large": 192}),
        ([1e9], {"efficientnet_b0": 192}),
        ([], {"mobilenetv3_small": 160, "mobilenetv3_large": 192}),
    ],
)
def test_the_budgets_choose_the_donors(budgets, wanted):
    sources = {name: stock.source for name, stock in plan.STOCK.items()}
    tests = [lambda arch, most=most: arch.macs(5) <= most for most in budgets]
    students = plan.students_for(DONORS, sources, tests, highest=192)
    assert {each.donor: each.highest for each in students} == wanted


def test_a_donor_is_scored_only_near_what_it_saw_and_the_smallest_anywhere_below():
    students = [plan.Student("small", "", 128, 160), plan.Student("large", "", 128, 192)]
    chosen = plan.DonorPlan(students, 192, is_frozen=False, feature_targets=0)
    served = ([r for r in DONORS.resolutions if chosen.serves(p.donor, r)] for p in students)
    assert [(each[0], each[-1]) for each in served] == [(64, 192), (96, 256)]


def test_the_solver_and_the_sampler_range_over_donors_and_resolutions():
    domain = Domain(DONORS.only(plan.STOCK, 96), 96, 5)
    for most in (3e6, 12e6, 60e6):
        assert 0.97 * most < best_within(domain, macs, [Limit(macs, most)]).macs(5) <= most
        assert next(random_within(domain, [Limit(macs, most)], Random(0))).macs(5) <= most


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("donors/r100/efficientnet_b0", "resolution is 100; allowed: 64, 80"),
        ("donors/r96/vgg", "allowed: mobilenetv3_small"),
        ("donors/r96/mobilenetv3_small/k3e1", "number of blocks is 1; allowed: 11"),
        (f"donors/r96/mobilenetv3_small/skip{'-k3e1' * 10}", "block 1 is skip; allowed: k3e1"),
    ],
)
def test_a_wrong_architecture_is_told_its_choices(text, message):
    with pytest.raises(InputError, match=message):
        Architecture.parse(text, DONORS)


def test_a_crop_keeps_at_least_its_share_of_the_image():
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None], (50, 200, 200, 3))
    crops = cropped(ramp, np.random.default_rng(0), 100, least=0.6)
    spans = np.ptp(crops, axis=(1, 2, 3))
    assert crops.shape == (50, 100, 100, 3)
    assert 115 < spans.min() < 135 < 185 < spans.max()


def test_a_slow_device_gets_the_good_donor_at_a_lower_resolution_and_not_the_poor_one():
    small = DONORS.chain("mobilenetv3_small", 224).whole
    large, lower_large = (DONORS.chain("mobilenetv3_large", side).whole for side in (192, 144))
    rounds = iter([[large, small], [lower_large, small]])
    slow_device = Mock(limits=lambda _: [], accepts=lambda arch, with_margin=True: arch != large)
    score = Score({small: 85, large: 90, lower_large: 89}.get, macs)
    assert find_winner([slow_device], lambda _: next(rounds), score, ignore, 1) == lower_large


def test_a_passing_slowdown_does_not_cost_the_winner_its_resolution():
    good, far_lower = (DONORS.chain("mobilenetv3_large", side).whole for side in (192, 112))
    rounds, device = iter([[good], [far_lower], [good]]), Mock(limits=lambda _: [])
    device.accepts = lambda *_: device.screen.call_count > 1
    score = Score({good: 90, far_lower: 86}.get, macs)
    assert find_winner([device], lambda _: next(rounds), score, ignore, 1) == good
