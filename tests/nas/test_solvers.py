import ctypes
import math
from itertools import product
from random import Random

import numpy as np
import pytest
import torch
from scipy import optimize
from standins import TINY, block_ms

from lutnas.nas.search.solver import best_within, pareto_front
from lutnas.nas.search.strategies import best_of_random
from lutnas.nas.search.zen import additive_score, zen_score
from lutnas.predictors.accuracy import spearman
from lutnas.spaces import Architecture, Domain, Limit, load_space

DOMAIN = Domain(load_space(TINY), 48, 10)
EVERY = [
    Architecture(DOMAIN.space, DOMAIN.resolution, width, tuple(map(tuple, stages)))
    for width in DOMAIN.space.widths
    for stages in product(
        *([c for d in s.depths for c in product(s.choices, repeat=d)] for s in DOMAIN.space.stages)
    )
]


def random_cost(seed):
    costs = {b: Random(f"{seed}{b.key}").uniform(0.1, 1) for b in DOMAIN.space.blocks(48, 10)}
    return costs.__getitem__


def totals(value):
    return np.array([DOMAIN.total(arch, value) for arch in EVERY])


@pytest.mark.parametrize("seed", range(12))
def test_exact_search_equals_brute_force(seed):
    score, costs = random_cost(-seed - 1), [random_cost(seed), random_cost(seed + 99)]
    limits = [Limit(c, np.quantile(totals(c), Random(seed).random() ** 3)) for c in costs]
    scores = [DOMAIN.total(arch, score) for arch in EVERY if DOMAIN.fits(arch, limits)]
    found = best_within(DOMAIN, score, limits)
    if scores:
        assert DOMAIN.fits(found, limits)
        assert DOMAIN.total(found, score) == pytest.approx(max(scores))
    else:
        assert found is None


def test_what_the_solver_prints_from_c_stays_off_standard_output(monkeypatch, capfd):
    libc, solve = ctypes.CDLL(None), optimize.milp
    monkeypatch.setattr(optimize, "milp", lambda *a, **k: libc.puts(b"debug") and solve(*a, **k))
    assert best_within(DOMAIN, additive_score, [])
    libc.puts(b"ours")
    libc.fflush(None)
    assert capfd.readouterr().out == "ours\n"


@pytest.mark.parametrize("seed", range(3))
def test_front_and_extremes_equal_brute_force(seed):
    cost, score = random_cost(seed), random_cost(seed + 50)
    points = set(zip(totals(cost).round(9), totals(score).round(9), strict=True))
    expected = sorted(p for p in points if not any(q[0] <= p[0] and q[1] > p[1] for q in points))
    front = pareto_front(DOMAIN, cost, score)
    found = [(DOMAIN.total(arch, cost), DOMAIN.total(arch, score)) for arch in front]
    assert np.array(found) == pytest.approx(np.array(expected))
    assert DOMAIN.total(DOMAIN.least(cost), cost) == pytest.approx(totals(cost).min())
    assert DOMAIN.total(DOMAIN.most(cost), cost) == pytest.approx(totals(cost).max())


@pytest.mark.parametrize("room", [1.08, 2])
def test_the_papers_search_finds_twenty_even_under_a_tight_budget(room):
    domain = Domain(load_space("mbv3-large"), 224, 1000)
    limits = [Limit(block_ms, room * domain.total(domain.least(block_ms), block_ms))]
    found = best_of_random(domain, limits, additive_score, Random(0))
    assert len(found) == 20
    assert all(domain.fits(arch, limits) for arch in found)
    assert all(Architecture.parse(str(arch), domain.space) == arch for arch in found)


def textbook_zen_score(arch):
    """Straight from the definition, with modules and hooks."""
    layers = []
    for block in list(arch.blocks(10).values())[:-3]:
        act = {"relu": torch.nn.ReLU, "hswish": torch.nn.Hardswish}[block.activation]
        source, mid, out, k = (
            block.in_channels,
            block.mid_channels,
            block.out_channels,
            block.kernel,
        )
        convs = [(source, out, k, block.stride, 1, act)]
        if block.kind == "mbconv":
            convs = [(source, mid, 1, 1, 1, act), (mid, mid, k, block.stride, mid, act)]
            convs.append((mid, out, 1, 1, 1, torch.nn.Identity))
        for cin, cout, kernel, stride, groups, activation in convs:
            conv = torch.nn.Conv2d(cin, cout, kernel, stride, kernel // 2, 1, groups, bias=False)
            torch.nn.init.normal_(conv.weight)
            layers += [conv, torch.nn.BatchNorm2d(cout, eps=1e-3, momentum=1), activation()]
    network, x = torch.nn.Sequential(*layers), torch.randn(16, 3, 48, 48)
    with torch.no_grad():
        delta = (network(x + 0.01 * torch.randn_like(x)) - network(x)).abs().sum() / 16
    return math.log(delta) + sum(0.5 * math.log(bn.running_var.mean()) for bn in layers[1::3])


@pytest.mark.parametrize("arch", EVERY[::190], ids=str)
def test_zen_score_follows_its_definition(arch):
    torch.manual_seed(0)
    expected = np.mean([textbook_zen_score(arch) for _ in range(4)])
    assert zen_score(arch) == pytest.approx(expected, abs=0.5)


def test_the_stand_in_ranks_as_the_score_does():
    domain, rng = Domain(load_space("mbv3-small"), 32, 10), Random(0)
    archs = [Architecture.sample(domain.space, 32, rng) for _ in range(20)]
    surrogate = np.array([domain.total(arch, additive_score) for arch in archs])
    assert spearman(np.array([zen_score(arch) for arch in archs]), surrogate) > 0.98
