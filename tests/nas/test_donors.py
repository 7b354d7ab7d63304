"""The choice among donors and their resolutions."""

from random import Random
from unittest.mock import Mock

import numpy as np
import pytest

from lutnas import InputError
from lutnas.budgets.verify import find_winner
from lutnas.images.views import cropped
from lutnas.nas.runs import donor_plan as plan
from lutnas.nas.search.scores import Score
from lutnas.nas.search.solver import best_within
from lutnas.nas.search.strategies import random_within
from lutnas.progress import ignore
from lutnas.spaces import Architecture, Domain, Limit, load_space

DONORS = load_space("donors")


def macs(block):
    return block.graph.macs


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
    slow_device = Mock(
        doubt=0, limits=lambda _: [], accepts=lambda arch, with_margin=True: arch != large
    )
    score = Score({small: 85, large: 90, lower_large: 89}.get, macs)
    assert find_winner([slow_device], lambda _: next(rounds), score, ignore, 1) == lower_large


@pytest.mark.parametrize(("doubt", "side"), [(0, 128), (0.3, 144)])
def test_a_table_in_doubt_has_candidates_over_its_limit_measured(doubt, side):
    archs = [DONORS.chain("mobilenetv3_small", each).whole for each in (112, 128, 144, 160)]
    limit = Limit(macs, 1.01 * archs[1].macs(5))
    gpu = Mock(doubt=doubt, limits=lambda _=True: [limit])
    gpu.accepts = lambda arch, with_margin=True: arch.resolution <= 144

    def propose(limits):
        return [arch for arch in archs if arch.macs(5) <= limits[0].most]

    score = Score(lambda arch: arch.resolution, macs)
    assert find_winner([gpu], propose, score, ignore).resolution == side


def test_a_passing_slowdown_does_not_cost_the_winner_its_resolution():
    good, far_lower = (DONORS.chain("mobilenetv3_large", side).whole for side in (192, 112))
    rounds, device = iter([[good], [far_lower], [good]]), Mock(doubt=0, limits=lambda _: [])
    device.accepts = lambda *_: device.screen.call_count > 1
    score = Score({good: 90, far_lower: 86}.get, macs)
    assert find_winner([device], lambda _: next(rounds), score, ignore, 1) == good
