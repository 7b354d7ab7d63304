import json
from itertools import product
from random import Random

import numpy as np
import pytest
from standins import CHAIN, TINY, lone_block_ms, network_ms, write_table

import lutnas
from lutnas.nas.ccdnas.chain_decisions import ChainDecisions
from lutnas.nas.search.solver import best_in_chain, best_within, pareto_front
from lutnas.spaces import Architecture, Domain, Limit, load_space
from lutnas.spaces.definition import space_from_dict
from lutnas.tables import build

DOMAIN = Domain(load_space(CHAIN), 16, 10)
DECISIONS = ChainDecisions(DOMAIN)
EVERY = list({DECISIONS.architecture(np.array(p)) for p in product(*map(range, DECISIONS.counts))})
ARCH = "chain/r16/k5e0.75c12sh/skipc24-skip"


def random_cost(seed):
    return {b: Random(f"{seed}{b.key}").uniform(0.1, 1) for b in DOMAIN.space.blocks(16, 10)}.get


def totals(value):
    return np.array([DOMAIN.total(arch, value) for arch in EVERY])


@pytest.mark.parametrize("name", ["fbnetv2", "fbnetv2-cifar", CHAIN])
def test_strings_round_trip_and_every_network_is_covered_by_the_table(name):
    space, rng = load_space(name), Random(0)
    known = set(space.blocks(32, 10))
    assert set(space.operators(32)) < known
    for _ in range(100):
        arch = Architecture.sample(space, 32, rng, rng.uniform(-1, 1))
        assert Architecture.parse(str(arch), space) == arch
        blocks = list(arch.blocks(10).values())
        assert known.issuperset(blocks)
        assert [b.graph.output.shape for b in blocks[:-1]] == [b.input for b in blocks[1:]]


def test_a_skip_is_a_convolution_first_in_a_stage_and_nothing_later():
    assert len(EVERY) == DOMAIN.space.size
    assert [block.key for block in Architecture.parse(ARCH, DOMAIN.space).blocks(10).values()] == [
        "conv-r16-i3-o8-k3-s2-relu",
        "mbconv-r8-i8-m16-o12-k5-s2-se8-hswish",
        "conv-r4-i12-o24-k1-s1-relu",
        "conv-r4-i24-o32-k1-s1-relu",
        "pool-r4-i32-o32",
        "classifier-r1-i32-o10",
    ]
    stored = json.loads(json.dumps(DOMAIN.space.to_dict()))
    assert space_from_dict(stored) == DOMAIN.space


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c12", "c20", "the width of stage 1, block 1 is 20; allowed: 12, 16"),
        ("-skip", "-k3e2c16", "the width of stage 2, block 2 is 16; allowed: 24"),
        ("skipc24", "skip", "write it like skipc16 or k5e2c16sh"),
        ("-skip", "", "the depth of stage 2 is 1"),
    ],
)
def test_an_architecture_outside_the_space_names_its_field(old, new, message):
    with pytest.raises(lutnas.InputError, match=message):
        Architecture.parse(ARCH.replace(old, new), DOMAIN.space)


@pytest.mark.parametrize("seed", range(3))
def test_search_front_and_extremes_equal_brute_force(seed):
    cost, score = random_cost(seed), random_cost(seed + 50)
    costs, scores = totals(cost), totals(score)
    most = np.quantile(costs, 0.2) + 1e-9
    found = best_within(DOMAIN, score, [Limit(cost, most)])
    assert DOMAIN.total(found, score) == pytest.approx(scores[costs <= most].max())
    assert best_within(DOMAIN, score, [Limit(cost, costs.min() * 0.99)]) is None
    for arch in pareto_front(DOMAIN, cost, score):
        cheaper = costs <= DOMAIN.total(arch, cost) + 1e-9
        assert DOMAIN.total(arch, score) == pytest.approx(scores[cheaper].max())
    assert DOMAIN.total(DOMAIN.least(cost), cost) == pytest.approx(costs.min())
    assert DOMAIN.total(DOMAIN.most(cost), cost) == pytest.approx(costs.max())

    other = random_cost(seed + 99)
    limits = [Limit(cost, most), Limit(other, np.quantile(totals(other), 0.2))]
    both = best_within(DOMAIN, score, limits)
    assert DOMAIN.fits(both, limits)
    feasible = scores[(costs <= most) & (totals(other) <= limits[1].most)]
    assert DOMAIN.total(both, score) >= np.quantile(feasible, 0.9)


@pytest.mark.parametrize("seed", range(8))
def test_under_two_limits_the_bonus_ranks_as_the_same_score_would(seed):
    """A cut's damage is all in the bonus, so ranking without it takes the first cut that fits."""
    chain = load_space("donors").chain("mobilenetv3_small", 64)
    rng = Random(seed)
    worth, *costs = ({block: rng.random() for block in chain.blocks} for _ in range(3))
    triples = zip(chain.links, chain.options, chain.ends, strict=True)
    offers = {link.position: options | ends for link, options, ends in triples}
    cuttable = {block for offer in offers.values() for block in offer.values()}
    whole = chain.place(chain.whole).values()
    limits = [Limit(cost.get, 0.7 * sum(map(cost.get, whole))) for cost in costs]

    def score(block):
        return worth[block] if block in cuttable else 0

    def bonus(link, choice):
        return worth.get(offers[link.position].get(choice), 0)

    def total(arch):
        return sum(map(score, chain.place(arch).values()))

    by_score = best_in_chain(chain, score, limits)
    by_bonus = best_in_chain(chain, lambda block: 0, limits, bonus)
    assert total(by_bonus) == pytest.approx(total(by_score))


def test_a_space_too_large_to_fill_is_profiled_predicted_and_searched(cli, monkeypatch):
    monkeypatch.setattr(build, "MOST_BLOCKS", 30)
    table = lutnas.profile("cpu", space=CHAIN, resolution=16, classes=10)
    assert (table.blocks_measured, table.blocks_estimated > 30) == (30, True)
    assert lutnas.profile("cpu", space=CHAIN, resolution=16).blocks_measured == 0
    [prediction] = lutnas.predict("cpu", ARCH, breakdown=True)
    assert sum(b.latency_ms for b in prediction.blocks) == pytest.approx(prediction.latency_ms)
    for strategy in ("exact", "random"):
        found = lutnas.search("cpu", "1s", space=CHAIN, macs=30_000, strategy=strategy, out="best")
        assert (found.macs <= 30_000, found.devices[0].verified) == (True, True)


def test_one_network_for_a_fleet_names_its_limit_and_what_the_others_give_up(cli, store):
    write_table(store, "fast", TINY, 48)
    write_table(
        store,
        "slow",
        TINY,
        48,
        lone=lambda b: 4 * lone_block_ms(b),
        whole=lambda a: 4 * network_ms(a),
    )
    budget = 2 * network_ms(Architecture.largest(load_space(TINY), 48))
    words = [
        "search",
        "--space",
        TINY,
        "--device",
        "fast",
        "--latency",
        budget,
        "--device",
        "slow",
        "--latency",
        budget,
    ]
    result = cli(*words, "--json").json
    fast, slow = result["devices"]
    assert (result["limiting_device"], slow["own_best"], slow["score_given_up"]) == (
        "slow",
        result["arch"],
        0,
    )
    alone = lutnas.search("fast", budget, space=TINY)
    assert (fast["own_best"], fast["score_given_up"]) == (
        alone.arch,
        pytest.approx(alone.score - result["score"]),
    )
    assert fast["score_given_up"] > 0
    assert "Limited by" in cli(*words).out
