"""Choosing grids, repairing weights, and choosing the blocks that stay in float."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lutnas.images import views
from lutnas.images.collection import Images
from lutnas.nas.int8 import Quantiser, rounded
from lutnas.progress import ignore
from lutnas.runtimes.model import ONE_MEAN, ONE_STD, Model, Parameters, renormalised
from lutnas.runtimes.pytorch.module import evaluate, run_with_hook
from lutnas.runtimes.quantise import calibrated, quantise
from lutnas.spaces import load_space
from lutnas.winner.network import card_for

ARCH = load_space("donors").chain("mobilenetv3_small", 64).whole
COARSE = np.random.default_rng(0).integers(0, 256, (96, 4, 4, 3), np.uint8)
PIXELS = views.resized(COARSE, 64)


@pytest.fixture(scope="module")
def model():
    """As in a pretrained network, one channel of a hard-swish map is far larger than the rest."""
    model = Model.untrained(ARCH.graph(5))
    weights, block = dict(model.weights), "mobilenetv3_small.block4"
    gains = np.float32([60] + [1] * 95).reshape(-1, 1, 1, 1)
    expand, depthwise = weights[f"{block}.expand"], weights[f"{block}.depthwise"]
    weights[f"{block}.expand"] = expand._replace(weight=expand.weight * gains)
    weights[f"{block}.depthwise"] = depthwise._replace(weight=depthwise.weight / gains**2)
    return replace(model, weights=weights, card=card_for(ARCH, [*"abcde"], "", "crop"))


def error(model, calibration, exact, images):
    """Round the weights and the maps as a writer and a runtime would."""
    grids, weights = calibration.grids, {}
    for node in (each for each in model.graph.nodes if each.weight_shape):
        own = quantise(model.weights[node.name], grids[node.inputs[0]])
        scales = own.weight_scales.reshape(-1, *[1] * (own.weight.ndim - 1))
        weights[node.name] = Parameters(own.weight * scales, model.weights[node.name].bias)
    model = replace(model, weights=weights)
    logits = run_with_hook(
        model, calibration.factors, images, lambda name, x: rounded(x, grids[name])
    )
    return float((logits - torch.from_numpy(exact)).square().mean().sqrt())


def test_clipping_and_repair_halve_the_error_of_plain_ranges(model):
    images = views.normalised(views.to_tensor(PIXELS), ONE_MEAN, ONE_STD)
    exact = evaluate(model, images[64:].numpy())
    plain = calibrated(model, images[:64].numpy())
    careful = Quantiser(model, Images.of(PIXELS[:64]), ignore).model([], 127)
    assert error(careful, careful.calibration, exact, images[64:]) < 0.5 * error(
        *plain, exact, images[64:]
    )


def test_the_noisiest_block_is_the_first_to_stay_in_float(model):
    weights, block = dict(model.weights), "mobilenetv3_small.block8"
    project = weights[f"{block}.depthwise"]
    bias = project.bias.copy()
    bias[0] = 300  # on every pixel, so that no clipping helps
    weights[f"{block}.depthwise"] = project._replace(bias=bias)
    for role in ("project", "se_reduce"):
        weight = weights[f"{block}.{role}"].weight.copy()
        weight[:, 0] *= 0.01
        weights[f"{block}.{role}"] = weights[f"{block}.{role}"]._replace(weight=weight)
    quantiser = Quantiser(replace(model, weights=weights), Images.of(PIXELS[:48]), ignore)
    assert quantiser.more_float_blocks(frozenset(), 0.99) == {block}


def test_one_mean_gives_the_same_stem_but_for_its_border(model):
    stem = model.graph.nodes[0]
    model = replace(model, graph=replace(model.graph, nodes=(stem,)))
    images = views.to_tensor(PIXELS[:2])
    before = evaluate(model, views.normalised(images).numpy())
    folded = renormalised(model, (views.MEAN, views.STD), (ONE_MEAN, ONE_STD))
    after = evaluate(folded, views.normalised(images, ONE_MEAN, ONE_STD).numpy())
    np.testing.assert_allclose(after[..., 1:, 1:], before[..., 1:, 1:], atol=1e-4)
