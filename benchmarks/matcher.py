"""CCDNAS's matcher on devices that it has not met, against an exact search by their tables.

    python benchmarks/matcher.py PHOTOS TABLE... [--seeds N...]

PHOTOS are one site's labelled photos, and each TABLE is of the space `donors`. The site has each
device in turn, and the others are held out. A network's loss is the estimate that the search uses,
from the damage of its rewrites on those photos, in points of agreement. Nothing is timed.
"""

from argparse import ArgumentParser
from collections import defaultdict
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import print_table, step

from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.lut_data.table import BlockTable
from lutnas.nas.ccdnas import founding
from lutnas.nas.ccdnas.photo_matching import trained_matcher
from lutnas.nas.ccdnas.photo_site import Photos
from lutnas.nas.ccdnas.settings import Settings
from lutnas.nas.pretrained.stock import STOCK, TEACHER
from lutnas.nas.training.processes import ALONE
from lutnas.predictors.table import TablePredictor
from lutnas.progress import ignore
from lutnas.spaces import Limit, load_space

DONOR = "mobilenetv3_small"
POINTS = 25  # for a damage of 1
BUDGETS = np.geomspace(0.3, 1.4, 8)  # of the whole donor's time at 128 px


def surveyed(path):
    """Return the decisions, the site's features and its losses, as a new fleet finds them."""
    images, classes = ImageReader(192, ignore).for_training(path, read_catalogue(path, "train"))
    images = images[np.random.default_rng(0).permutation(len(images))]
    site = Photos(0, images, len(images), len(classes), Limit(lambda block: 1e-3, 1), True)
    with patch.object(founding, "trained_matcher", side_effect=StopIteration) as asked:
        try:
            new = founding.Founding([site], Settings(), ALONE, ignore).new
            new(load_space("donors"), {DONOR: STOCK[DONOR].source}, TEACHER, classes, 96)
        except StopIteration:
            decisions, [profile], [losses], *_ = asked.call_args.args
    return decisions, profile, losses, len(classes)


def front(decisions, losses, table):
    """Return the latency and loss of the networks that minimise loss + price x latency."""
    is_option = np.arange(losses.shape[2]) < np.array(decisions.counts)[:, None]
    picks = []
    for price in np.geomspace(1e-3, 30, 300):
        for network, rows in enumerate(np.where(is_option, losses + price * table, np.inf)):
            for end in range(decisions.counts[-1]):
                picks.append([network, *rows[1:-1].argmin(1), end])
    picks = np.unique(picks, axis=0)[None]
    return decisions.totals(table[None], picks)[0], decisions.totals(losses[None], picks)[0]


def first_choices(decisions, matcher, site, losses, table, shown):
    """Return the share of each budget that the likeliest network takes, and what it gives away."""
    times, least = front(decisions, losses, table)
    found = []
    for budget in BUDGETS:
        picks = matcher.logs(site._replace(latencies=shown / budget)).argmax(1).numpy()[None, None]
        [[time]] = decisions.totals(table[None], picks)
        [[loss]] = decisions.totals(losses[None], picks)
        best = least[times <= time + 1e-9].min(initial=loss)
        found.append([100 * time / budget, POINTS * (loss - best)])
    return found


def measured(photos, paths, seeds):
    decisions, profile, losses, classes = surveyed(photos)
    typical = decisions.options["network"].index(f"{DONOR} 128")
    tables = {}
    for path in paths:
        predictor = TablePredictor(BlockTable.read(path), classes)
        table = decisions.costs(predictor.block_ms)
        tables[str(predictor.table.header.conditions)] = (
            table / decisions.wholes(table[None])[0, typical]
        )
    found = defaultdict(list)
    for seed in seeds:
        for name, own in tables.items():
            site = profile._replace(latencies=own)
            matcher, _ = trained_matcher(decisions, [site], [losses], Settings(seed=seed), ALONE)
            choices = partial(first_choices, decisions, matcher, site, losses)
            for other, table in tables.items():
                if other != name:
                    found[f"{other}|its own table"] += choices(table, shown=table)
                    found[f"{other}|only its overall speed"] += choices(table, shown=own)
    return found


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    given = parser.parse_args()
    work = partial(measured, given.photos, given.tables, given.seeds)
    rows = []
    for key, pairs in sorted(step(f"matcher-{given.photos.parent.name}", work).items()):
        shares, gaps = np.array(pairs).T
        device, shown = key.split("|")
        row = {"held-out device": device, "the matcher sees": shown, "points lost": gaps.mean()}
        rows.append(row | {"% of budget": np.median(shares), "% over": 100 * np.mean(shares > 100)})
    print_table(rows)
