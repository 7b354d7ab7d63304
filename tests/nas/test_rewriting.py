"""Repairing a rewritten donor by least squares, and measuring what each rewrite costs it."""

import numpy as np
import pytest
import real_timm
import torch
from torch.nn import functional

from lutnas.nas.pretrained.donors import frozen_donor
from lutnas.nas.rewriting.damage import least_damaged, measure_damage
from lutnas.nas.rewriting.int8_damage import int8_damage
from lutnas.nas.rewriting.whole import Whole, output_of
from lutnas.nas.supernet.subnets import extract
from lutnas.runtimes.model import Model, Parameters
from lutnas.spaces import Limit
from lutnas.spaces.rewrites import SKIP

NAME = "mobilenetv3_small_100"


def images(count, seed):
    coarse = torch.randn(count, 3, 6, 6, generator=torch.Generator().manual_seed(seed))
    return functional.interpolate(coarse, size=64, mode="bilinear")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm") / NAME
    return real_timm.save_checkpoint(real_timm.random_network(NAME), NAME, folder)


@pytest.fixture
def whole(checkpoint):
    supernet, arch = frozen_donor(str(checkpoint), 64)
    weights = dict(extract(supernet, arch, calibration=None).weights)
    return Whole(arch.space.chain(arch.donor, 64, 7), weights, images(96, seed=0))


def with_choice(chain, number, **changes):
    choices = [*chain.whole.stages[0]]
    choices[number] = choices[number]._replace(**changes)
    return chain.architecture(choices)


def error(model, whole):
    """Return the share of the outputs' variance that is lost, on images that no repair saw."""
    unseen = images(32, seed=1)
    wanted = output_of(whole.model(whole.blocks), unseen)
    return float((output_of(model, unseen) - wanted).square().mean() / wanted.var(0).mean())


def test_the_whole_donor_is_unchanged(whole):
    assert error(whole.rewritten(whole.chain.whole), whole) < 1e-6


@pytest.mark.parametrize("rewrite", [{"drops_se": True}, {"relu": True}])
def test_a_repair_does_far_better_than_the_donors_own_weights(whole, rewrite):
    arch = with_choice(whole.chain, 4, **rewrite)
    unrepaired = Model(arch.graph(7), whole.weights)
    assert error(whole.rewritten(arch), whole) < error(unrepaired, whole) / 2


def test_a_block_that_adds_nothing_and_channels_that_nobody_reads_go_first(whole):
    chain = whole.chain
    idle, half_idle = chain.links[5].position, chain.links[10].position
    weights = whole.weights
    weights[f"{idle}.project"] = Parameters(*map(np.zeros_like, weights[f"{idle}.project"]))
    for reader in ("project", "se_reduce"):
        weights[f"{half_idle}.{reader}"].weight[:, ::2] = 0
    choices = [*chain.whole.stages[0]]
    choices[5] = SKIP
    choices[10] = choices[10]._replace(expansion=0.5)
    wanted = chain.architecture(choices)
    limit = Limit(lambda block: block.graph.macs, 1.0001 * wanted.macs(7))
    [found] = least_damaged(chain, measure_damage(whole, lambda: None), [limit]).stages
    assert [choice.expansion for choice in found] == [choice.expansion for choice in choices]
    assert error(whole.rewritten(wanted), whole) < 1e-4


def test_a_block_with_an_outlying_channel_loses_more_in_int8(whole):
    position = whole.chain.links[7].position
    choice = whole.chain.whole.stages[0][7]
    before = int8_damage(whole)[position, choice]
    # It changes no output, but stretches the grid that the other channels share.
    whole.weights[f"{position}.expand"].weight[0] *= 200
    whole.weights[f"{position}.depthwise"].weight[0] = 0
    after = int8_damage(whole)
    assert after[position, choice] > 3 * before > 0
    assert (whole.chain.links[5].position, SKIP) not in after
