"""How sure a chain space's matcher becomes when there is nothing to learn.

The labels are random and every network fits, so whatever it settles on is noise.
"""

from itertools import combinations
from statistics import mean

import numpy as np
import torch
from harness import print_table

from lutnas.images.collection import Images
from lutnas.nas.ccdnas.chain_decisions import ChainDecisions
from lutnas.nas.ccdnas.chain_site import ChainSite, Holdings
from lutnas.nas.ccdnas.settings import Settings
from lutnas.spaces import Domain, load_space

STEPS, SEEDS = 150, 3


def operator_chances(seed: int) -> torch.Tensor:
    decisions, rng = (
        ChainDecisions(Domain(load_space("fbnetv2-cifar"), 16, 6)),
        np.random.default_rng(0),
    )
    images = Images.of(rng.integers(0, 256, (3000, 16, 16, 3), np.uint8), np.arange(3000) % 6)
    features = torch.tensor(rng.normal(size=(65, 16)), dtype=torch.float32)
    own = Holdings(0, images, features[1:], features[0], decisions.summing(lambda _: 1e-3), 1)
    site = ChainSite(own, decisions, Settings(steps=STEPS, batch=16, seed=seed))
    for step in range(STEPS):
        site.learner.take_step(step)
    return torch.tensor(site.final_logs()).exp()[
        [decisions.of(link)[0] for link in decisions.links]
    ]


def main() -> None:
    runs = [operator_chances(seed).max(1) for seed in range(SEEDS)]
    alike = (float((a.indices == b.indices).float().mean()) for a, b in combinations(runs, 2))
    sure = mean(float(run.values.mean()) for run in runs)
    print_table([{"the likeliest operator's probability": sure, "seeds agree": mean(alike)}])


if __name__ == "__main__":
    main()
