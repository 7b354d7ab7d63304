"""CCDNAS's two kinds of feature, each on a problem whose answer is known."""

import numpy as np
import pytest
import torch
from pictures import write_donor_and_teacher
from standins import CHAIN

from lutnas.images.collection import Images
from lutnas.nas.ccdnas.chain_decisions import ChainDecisions
from lutnas.nas.ccdnas.chain_site import ChainSite, Holdings
from lutnas.nas.ccdnas.donor_decisions import DonorDecisions
from lutnas.nas.ccdnas.founding import Founding
from lutnas.nas.ccdnas.matcher import Prototypes, draw, on_fleet_scale
from lutnas.nas.ccdnas.photo_matching import Profile, trained_matcher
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
    decisions, rng = ChainDecisions(domain), np.random.default_rng(0)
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


@pytest.fixture(scope="module")
def rewrites():
    space = load_space("donors")
    return DonorDecisions(space, [space.chain("mobilenetv3_small", r).whole for r in (96, 128)], 3)


def test_a_donors_picks_cost_what_their_network_costs(rewrites):
    def macs(block):
        return block.graph.macs

    picks = np.random.default_rng(0).integers(rewrites.counts, size=(200, len(rewrites.counts)))
    picks[::2, -1] = 0  # half of them do not end early
    [totals] = rewrites.totals(rewrites.costs(macs)[None], picks[None])
    assert totals.tolist() == [rewrites.architecture(each).macs(3) for each in picks]
    [wholes] = rewrites.wholes(rewrites.costs(macs)[None])
    assert wholes.tolist() == [each.macs(3) for each in rewrites.networks]


def test_the_most_probable_rewrite_is_likelier_than_any_sample_that_fits(rewrites):
    torch.manual_seed(0)
    logs = Prototypes(rewrites.counts, 4)(3 * torch.randn(1, 4)).detach()
    samples = [*map(rewrites.architecture, draw(logs, 300, np.random.default_rng(0))[0])]
    logs = logs[0].numpy()
    loose = Limit(lambda block: block.graph.macs, 1e12)
    assert rewrites.most_probable(logs, [loose]) == rewrites.architecture(logs.argmax(1))
    most = np.median([each.macs(3) for each in samples])
    best = rewrites.most_probable(logs, [loose._replace(most=most)])
    others = [rewrites.log_probability(logs, each) for each in samples if each.macs(3) <= most]
    assert best.macs(3) <= most
    assert rewrites.log_probability(logs, best) >= max(others) - 1e-4


@pytest.mark.parametrize("ablation", ["none", "no-device-features"])
def test_an_unmet_device_loses_what_is_dear_on_it_only_by_its_features(rewrites, ablation):
    def device(cost):
        table = rewrites.costs(cost)
        return table / (0.8 * rewrites.wholes(table[None])[0, 0])

    def by_macs(block):
        return block.graph.macs

    def hates_hard_swish(block):
        values = [each.shape.elements for each in block.graph.nodes if each.activation == "hswish"]
        return block.graph.macs + 60 * sum(values)

    chain = rewrites.chains[0]
    harm = {
        (link.position, choice): 0.004 * (choice.relu + choice.drops_se) + 0.02 * (1 - share)
        for link, offer in zip(chain.links, chain.options, strict=True)
        for choice, block in offer.items()
        for share in [block.graph.macs / [*offer.values()][-1].graph.macs if block else -5]
    }
    harm |= {
        (link.position, c): 1 for link, o in zip(chain.links, chain.ends, strict=True) for c in o
    }
    losses = rewrites.losses([0.1, 0.08], {chain.donor: harm})
    site = Profile.of(torch.randn(9, 4), device(by_macs))
    matcher, _ = trained_matcher(rewrites, [site], [losses], Settings(ablation=ablation), ALONE)
    own, unmet = (
        rewrites.architecture(matcher.logs(site._replace(latencies=device(cost))).argmax(1).numpy())
        for cost in (by_macs, hates_hard_swish)
    )
    relus = [sum(choice.relu for choice in arch.stages[0]) for arch in (own, unmet)]
    assert own.macs(3) < 0.85 * rewrites.networks[0].macs(3)
    assert relus[1] > relus[0] == 0 if ablation == "none" else own == unmet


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
    fine, broad = (site.start.options[site.logs[0].argmax()].resolution for site in sites)
    assert fine > broad if ablation == "none" else fine == broad
