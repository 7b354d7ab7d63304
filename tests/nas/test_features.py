"""CCDNAS's two kinds of feature, each on a problem whose answer is known."""

import numpy as np
import pytest
import torch
from pictures import write_donor_and_teacher
from standins import CHAIN

from lutnas.images.collection import Images
from lutnas.nas.ccdnas.chain_site import ChainSite, Holdings
from lutnas.nas.ccdnas.customiser import on_fleet_scale
from lutnas.nas.ccdnas.decisions import Decisions
from lutnas.nas.ccdnas.founding import Founding
from lutnas.nas.ccdnas.matching import Profile, trained_matcher
from lutnas.nas.ccdnas.photo_site import Photos
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.ccdnas.sites import average
from lutnas.nas.training.processes import ALONE
from lutnas.pipeline.train.donors import DonorRequest
from lutnas.pipeline.train.request import Request
from lutnas.progress import ignore
from lutnas.spaces import Domain, Limit, load_space
from lutnas.spaces.layouts import OPERATORS


@pytest.mark.parametrize("ablation", ["none", "no-device-features"])
def test_devices_with_opposite_costs_get_opposite_kernels_only_by_their_features(ablation):
    domain, settings = (
        Domain(load_space(CHAIN), 16, 3),
        Settings(steps=60, batch=4, ablation=ablation),
    )
    decisions, rng = Decisions(domain), np.random.default_rng(0)
    images = Images.of(rng.integers(0, 256, (12, 16, 16, 3), np.uint8), np.arange(12) % 3)
    costs = [
        lambda block, cheap=cheap: 0.01 if block.kind == "mbconv" and block.kernel == cheap else 1.0
        for cheap in (3, 5)
    ]
    logs = [torch.tensor([[*map(cost, domain.space.operators(16))]]).log() for cost in costs]
    vectors, sites = on_fleet_scale([each * settings.sees_device for each in logs], ALONE), []
    for number, (cost, [vector]) in enumerate(zip(costs, vectors, strict=True)):
        budget = domain.total(domain.least(cost), cost) + 0.5
        own = Holdings(number, images, torch.zeros(1, 1), vector, decisions.summing(cost), budget)
        sites.append(ChainSite(own, decisions, settings))
    for step in range(settings.steps):
        for site in sites:
            site.learner.take_step(step)
        average(sites, ALONE)
    first, second = (
        {
            OPERATORS[site.final_logs()[decisions.of(link)[0]].argmax()].kernel
            for link in decisions.links
        }
        - {0}
        for site in sites
    )
    assert (first, second) == ({3}, {5}) if ablation == "none" else first == second


@pytest.mark.parametrize("ablation", ["none", "no-device-features"])
def test_devices_with_opposite_costs_get_opposite_donors_only_by_their_features(ablation):
    images = torch.randn(9, 4)
    sites = [Profile(images, torch.tensor(each)) for each in ([-0.1, 0.7], [0.7, -0.1])]
    matcher, _ = trained_matcher(sites, [torch.zeros(2)] * 2, Settings(ablation=ablation), ALONE)
    first, second = (int(matcher(*site)[0].argmax()) for site in sites)
    assert (first, second) == (0, 1) if ablation == "none" else first == second
    if ablation == "none":  # and so does a device that it has not met
        assert matcher(images, torch.tensor([0.4, -0.3]))[0].argmax() == 1


@pytest.mark.parametrize("ablation", ["none", "no-dataset-features"])
def test_images_that_need_other_resolutions_get_them_only_by_their_features(ablation, tmp_path):
    """Fine stripes vanish in a small image. So does the grain that hides broad ones."""
    rng, labels, lines = np.random.default_rng(0), np.arange(60) % 2, np.arange(192)
    source = str(write_donor_and_teacher(tmp_path) / "tiny.onnx")
    donors = DonorRequest.of(
        Request({"space": "donors", "init": source, "teacher": "none"}), 192, ignore
    )

    def stripes(pattern, grain):
        images = np.array(
            [np.broadcast_to(pattern[:, None] if n else pattern, (192, 192)) for n in labels]
        )
        checks = (lines[:, None] // 2 + lines // 2) % 2 - 0.5
        images = (
            images + grain * rng.uniform(0, 1, (60, 1, 1)) * checks + rng.normal(0, 3, images.shape)
        )
        return Images.of(np.repeat(images.clip(0, 255).astype(np.uint8)[..., None], 3, 3), labels)

    sets = [stripes(100 + 60 * (lines % 2), 0), stripes(120 + 12 * (lines // 12 % 2), 240)]
    photos = [
        Photos(n, each, 60, 2, Limit(lambda block: 1e-3, 1), True) for n, each in enumerate(sets)
    ]
    founding = Founding(photos, Settings(ablation=ablation), ALONE, ignore)
    sites = founding.new(donors.space, donors.sources, None, ["across", "down"], 192)
    fine, broad = (site.start.options[site.logs.argmax()].resolution for site in sites)
    assert fine > broad if ablation == "none" else fine == broad
