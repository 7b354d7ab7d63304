"""Seeded property tests, over generated spaces and damaged device output."""

import json
from contextlib import suppress
from itertools import pairwise, product
from random import Random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from standins import CONDITIONS

from lutnas.devices.base import LostError
from lutnas.devices.phone import read_health
from lutnas.errors import InputError
from lutnas.graph import Shape
from lutnas.nas.search.solver import best_within
from lutnas.profiler.remote import runners, torch_runners
from lutnas.profiler.worker import parse_times
from lutnas.spaces import Architecture, Block, Domain, Limit, builtin_names, load_space
from lutnas.spaces.definition import space_from_dict


def seeded(examples):
    return settings(derandomize=True, deadline=None, database=None, max_examples=examples)


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


@st.composite
def spaces(draw, stages=4, kinds=("mbv3", "chain")):
    channels, stride = st.integers(1, 100), st.sampled_from([1, 2])
    expansions = some(0.75, 2, 2.25, 3.3333, 6)
    fields = {"name": "drawn", "stem": {"channels": draw(channels), "stride": draw(stride)}}
    if draw(st.sampled_from(kinds)) == "chain":
        fields |= {"kind": "chain", "head": {"channels": 16}}
        stage = {"blocks": st.integers(1, 3), "widths": some(8, 12, 20, 40)}
    else:
        fields |= {"widths": draw(some(0.35, 1, 1.2)), "head": {"channels": 16, "features": 8}}
        stage = {"channels": channels, "depths": some(1, 2), "kernels": some(1, 3, 7)}
        stage["se"] = st.booleans()
    stage = st.fixed_dictionaries(stage | {"stride": stride, "expansions": expansions})
    try:
        return space_from_dict(
            fields | {"stages": draw(st.lists(stage, min_size=1, max_size=stages))}
        )
    except InputError:
        assume(False)


@seeded(200)
@given(
    spaces() | st.sampled_from(builtin_names()).map(load_space), st.integers(8, 400), st.randoms()
)
def test_a_sampled_network_round_trips_and_is_covered_by_its_table(space, resolution, rng):
    arch = Architecture.sample(space, resolution, rng)
    assert Architecture.parse(str(arch), space) == arch
    assert space_from_dict(json.loads(json.dumps(space.to_dict()))) == space
    blocks = list(arch.blocks(7).values())
    assert set(blocks) <= set(space.blocks(resolution, 7))
    assert [Block.from_key(block.key) for block in blocks] == blocks
    for block, following in pairwise(blocks):
        shape = block.graph.output.shape
        if block.kind == "readout":  # its row of features is taken as an image of one pixel
            shape = Shape.image(shape.dims[1], 1, 1)
        assert shape == following.input


@seeded(60)
@given(spaces(2, ["mbv3"]), st.integers(), st.lists(st.floats(0, 1), min_size=1, max_size=3))
def test_exact_search_equals_brute_force_in_any_small_space(space, seed, tightness):
    domain = Domain(space, 32, 10)
    stages = ([c for d in s.depths for c in product(s.choices, repeat=d)] for s in space.stages)
    every = [each.architecture(own) for own in product(*stages) for each in domain.skeletons]

    def random_cost(number):
        blocks = space.blocks(32, 10)
        return {b: Random(f"{seed} {number} {b.key}").uniform(0.1, 1) for b in blocks}.__getitem__

    def limit(number, share):
        totals = [domain.total(arch, cost) for cost in [random_cost(number)] for arch in every]
        return Limit(
            random_cost(number), 0.99 * min(totals) * (1 - share) + 1.01 * max(totals) * share
        )

    score, limits = random_cost(-1), [limit(*pair) for pair in enumerate(tightness)]
    scores = [domain.total(arch, score) for arch in every if domain.fits(arch, limits)]
    found = best_within(domain, score, limits)
    assert (found is None) == (not scores)
    if found:
        assert domain.fits(found, limits)
        assert domain.total(found, score) == pytest.approx(max(scores))


@st.composite
def damaged(draw, text):
    """Lines are lost or doubled, strange ones come between, and the end is cut off."""
    lines = []
    for line in text.splitlines(keepends=True):
        lines += [line] * draw(st.sampled_from([1, 1, 1, 0, 2]))
        lines += draw(st.lists(st.text(max_size=20).map("{}\n".format), max_size=1))
    text = "".join(lines)
    return text[: len(text) - draw(st.integers(0, 30))]


JOB = runners.Job("program", "model", (1, 3, 8, 8), warmup=1, calls=2, conditions=CONDITIONS)
OBSERVED = 'PyTorchObserver {"type": "NET", "unit": "us", "metric": "latency", "value": "%d"}\n'
RUNNER_OUTPUT = [
    (torch_runners.SpeedBenchmarkTorch.read_ms, OBSERVED % 1250 + OBSERVED % 2375),
    (
        torch_runners.ExecutorRunner.read_ms,
        "".join(f"I x: Iteration {n} of 3: {ms} ms\n" for n, ms in enumerate([9, 1.25, 2.375], 1)),
    ),
]


@pytest.mark.parametrize(("reader", "whole"), RUNNER_OUTPUT, ids=["torch", "executorch"])
@seeded(300)
@given(data=st.data())
def test_a_runners_damaged_output_gives_its_true_times_or_an_error(reader, whole, data):
    assert (true_times := set(reader(whole, JOB))) <= {1.25, 2.375}
    with suppress(LostError):
        assert set(reader(data.draw(damaged(whole)), JOB)) <= true_times


@seeded(200)
@given(st.text() | st.text("0123456789 .-e"))
def test_rubbish_is_never_a_time(text):
    for reader, _ in RUNNER_OUTPUT:
        with pytest.raises(LostError):
            reader(text, JOB)
    with suppress(LostError):
        calls = parse_times(text, 2)
        assert [ms * 1e6 for ms in calls.ms] == pytest.approx([*map(int, text.split()[2:])], 1e-4)


@seeded(300)
@given(
    damaged(
        "Thermal Status: 2\nCurrent temperatures from HAL:\n\tTemperature{mValue=41.5, mType=3}\n"
    ),
    damaged("Current Battery Service state:\n  level: 87\n  temperature: 315\n"),
)
def test_a_phones_damaged_report_gives_its_true_readings_or_none(thermal, battery):
    for value, truth in zip(read_health(thermal, battery), (2, 41.5, 31.5, 87), strict=True):
        assert value in (None, truth)
