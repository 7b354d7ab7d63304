from random import Random

import numpy as np
import pytest
import torch
from pictures import LARGE, SMALL, mobilenet
from standins import TINY

from lutnas.graph.ops import Conv
from lutnas.images.collection import Images
from lutnas.images.views import plain
from lutnas.nas.supernet.network import Supernet, convolve
from lutnas.nas.supernet.subnets import extract
from lutnas.nas.supernet.weights import MisfitError, embed, from_timm, sort_channels
from lutnas.runtimes.pytorch.module import evaluate
from lutnas.spaces import Architecture, Domain, load_space

SPACES = ["mbv3-large", "mbv3-small", "mbv3-compact", "ofa-mbv3", TINY]
IMAGES = Images.of(np.random.default_rng(0).integers(0, 256, (12, 40, 40, 3), np.uint8))
INPUT = plain(IMAGES.pixels())


def shaken(space):
    """With no scale at 1, no bias at 0 and no transform at the identity."""
    supernet = Supernet(Domain(load_space(space), 40, 7))
    generator = torch.Generator().manual_seed(0)
    for name, weight in supernet.weights.items():
        if not name.endswith(".weight"):
            weight += 0.1 * torch.randn(weight.shape, generator=generator)
    return supernet


def close(ours, theirs):
    ours, theirs = (np.asarray(torch.as_tensor(each).detach()) for each in (ours, theirs))
    return np.abs(ours - theirs).max() < 2e-3 * np.abs(theirs).max()


def largest(supernet):
    return Architecture.largest(supernet.domain.space, 40)


@pytest.mark.parametrize("space", SPACES)
def test_an_extracted_subnet_gives_the_supernets_output(space):
    supernet, rng = shaken(space), Random(0)
    for lean in (-1, 0, 0, 1):
        arch = Architecture.sample(supernet.domain.space, 40, rng, lean)
        assert close(
            evaluate(extract(supernet, arch, IMAGES), INPUT.numpy()), supernet(arch, INPUT)
        )


@pytest.mark.parametrize("space", SPACES)
def test_the_supernet_holds_the_largest_subnet_and_its_kernel_transforms(space):
    supernet = shaken(space)
    count = sum(w.numel() for name, w in supernet.weights.items() if ".to" not in name)
    assert count == largest(supernet).params(7)


def test_a_small_kernel_is_the_centre_of_the_middle_one_through_both_matrices():
    supernet = shaken("mbv3-large")
    arch = Architecture.smallest(supernet.domain.space, 40)
    [node] = [node for node in arch.graph(7).nodes if node.name == "stage2.0.depthwise"]
    full, to5, to3 = (supernet.weights[f"{node.name}.{role}"] for role in ("weight", "to5", "to3"))
    five = (to5 @ full[3, 0, 1:6, 1:6].flatten()).view(5, 5)
    assert close(supernet.weight(node)[3, 0].flatten(), to3 @ five[1:4, 1:4].flatten())


@pytest.mark.parametrize("space", SPACES)
def test_sorting_orders_the_channels_and_keeps_the_largest_subnets_output(space):
    supernet = shaken(space)
    before = supernet(largest(supernet), INPUT)
    sort_channels(supernet)
    assert close(supernet(largest(supernet), INPUT), before)
    for reader in ("stage2.1.project", "stage2.1.se_expand", "features.conv"):
        norms = supernet.weights[f"{reader}.weight"].abs().sum((0, 2, 3))
        assert (norms.diff() <= 1e-4).all()


@pytest.mark.parametrize(
    ("space", "stages", "features"),
    [("mbv3-small", SMALL, 1024), ("mbv3-large", LARGE, 1280), ("ofa-mbv3", LARGE, 1280)],
)
def test_an_embedded_donor_keeps_its_function_and_every_weight_can_learn(space, stages, features):
    donor, supernet = mobilenet(stages, features, 7), Supernet(Domain(load_space(space), 40, 7))
    embed(supernet, from_timm(donor.state_dict()), with_classifier=True)
    sort_channels(supernet)
    assert close(supernet(largest(supernet), INPUT), donor.train()(INPUT))

    weights = {n: w.requires_grad_() for n, w in supernet.weights.items() if ".to" not in n}
    optimiser = torch.optim.Adam(weights.values(), 1e-2)
    for _ in range(4):
        optimiser.zero_grad()
        supernet(largest(supernet), INPUT).square().sum().backward()
        optimiser.step()
    expansions = [w.grad for name, w in weights.items() if name.endswith(".expand.weight")]
    assert all(grad.abs().sum((1, 2, 3)).min() > 0 for grad in expansions)


def test_a_donor_that_does_not_fit_is_refused():
    with pytest.raises(MisfitError, match="no room"):
        embed(shaken("mbv3-small"), from_timm(mobilenet(LARGE, 1280, 7).state_dict()), False)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 8, 17])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("kernel", "depthwise"), [(1, False), (3, False), (3, True), (7, True)])
def test_the_quick_convolutions_give_torchs_values_and_gradients(size, stride, kernel, depthwise):
    source = torch.randn(3, size, size, 8, dtype=torch.double).permute(0, 3, 1, 2).requires_grad_()
    weight = torch.randn(
        8, 1 if depthwise else 8, kernel, kernel, dtype=torch.double
    ).requires_grad_()
    ours = convolve(
        source, weight, Conv(8, 8 if depthwise else 1, kernel=(kernel, kernel), stride=stride)
    )
    theirs = torch.conv2d(source, weight, None, stride, kernel // 2, 1, 8 if depthwise else 1)
    direction = torch.randn_like(theirs)
    gradients = (torch.autograd.grad(each, [source, weight], direction) for each in (ours, theirs))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*gradients)
