"""CCDNAS's matcher on devices that its fleet has not met, against an exact search by their tables.

It asks the matchers of the fleets of fleets.py for networks for the first site's photos. Each is
fine-tuned, tested, and then timed on the new device.

Targets: within a point of the exact search, and clearly worse without the device's features.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from unittest.mock import patch

import fleets
import numpy as np
from harness import in_parallel, print_table, step

import lutnas
from lutnas.lut_data.table import BlockTable
from lutnas.nas.ccdnas.sites import fine_tune
from lutnas.nas.ccdnas.survey import losses_of, profile_of
from lutnas.nas.supernet.subnets import accuracy
from lutnas.pipeline.fleets import stage
from lutnas.predictors.table import TablePredictor
from lutnas.progress import ignore
from lutnas.spaces import Limit

DEVICES = {
    "onnxruntime-int8": {"runtime": "onnxruntime", "precision": "int8"},
    "pytorch": {"runtime": "torch"},
}
SHARES = (0.5, 0.7, 1.1)  # the budgets, as shares of the reference's latency
REFERENCE = "donors/r128/mobilenetv3_small"


def profiled(device):
    options = {"space": "donors", "classes": 8, "store": fleets.STORE}
    return str(lutnas.profile("cpu", name=device, **options, **DEVICES[device]).path)


def first_site(photos, seed):
    """Return the first site of a finished fleet, and its learner."""
    with patch.object(stage, "deliver_winners", side_effect=StopIteration) as delivery:
        with suppress(StopIteration):
            fleets.train(photos, seed, "ccdnas")
        return delivery.call_args.args[0][0]


def exact_logs(losses, counts):
    """Return log probabilities under which the likeliest network is the one that loses least."""
    logs = -losses.max(0)
    logs[0, : len(losses)] = -losses[:, 0, 0]
    is_option = np.arange(logs.shape[1]) < np.array(counts)[:, None]
    return np.where(is_option, logs, -np.inf)


def chosen(photos, seed, tables):
    """Return a row for each device, budget and way of choosing."""
    own, site = first_site(photos, seed)
    decisions = site.decisions
    supernet = site.start.supernet(site.supernet.device)
    profile = profile_of(site.own, supernet, decisions)
    losses = losses_of(site.own, site.targets, supernet, decisions, ignore)
    exact = exact_logs(losses, decisions.counts)

    @cache
    def tested(arch):
        with TemporaryDirectory() as folder:
            fine_tune(site, arch, Path(folder), "", ignore)
        return accuracy(site.supernet, arch, own.data.pool, own.test)

    rows = []
    for (device, path), share in product(tables.items(), SHARES):
        predictor = TablePredictor(BlockTable.read(Path(path)), site.own.classes)
        limit = Limit(predictor.block_ms, share * predictor.latency_of(REFERENCE))
        on_device = profile._replace(latencies=decisions.costs(limit.cost) / limit.most)
        ways = {
            "An exact search": exact,
            "The matcher": site.start.matcher.logs(on_device).numpy(),
            "The matcher, told nothing of the new device": site.final_logs(),
        }
        for way, logs in ways.items():
            arch = decisions.most_probable(logs, [limit])
            row = {"way": way, "device": device, "share": share, "arch": str(arch)}
            first_choice = decisions.architecture(logs.argmax(1))
            row["fits at once"] = predictor.latency_ms(first_choice) <= limit.most
            rows.append(row | {"accuracy": tested(arch)})
    return rows


def timed(device, archs):
    """Return each network's latency as a share of the reference's, timed side by side."""
    results = lutnas.measure(device, [REFERENCE, *archs], classes=8, store=fleets.STORE)
    reference, *others = (each.latency_ms for each in results)
    return {arch: ms / reference for arch, ms in zip(archs, others, strict=True)}


def main():
    fleets.train_all("ccdnas")
    tables = {each: step(f"matcher-{each}", partial(profiled, each)) for each in DEVICES}
    cases = list(product(fleets.SETS, fleets.SEEDS))
    works = {f"matcher-{p}-{seed}": partial(chosen, p, seed, tables) for p, seed in cases}
    by_way = defaultdict(list)
    for (photos, _), rows in zip(cases, in_parallel(works), strict=True):
        for row in rows:
            by_way[row["way"]].append(row | {"photos": photos})
    times = {}
    for device in DEVICES:
        archs = {row["arch"] for own in by_way.values() for row in own if row["device"] == device}
        times[device] = step(f"matcher-{device}-times", partial(timed, device, sorted(archs)))

    table = []
    for way, rows in by_way.items():
        line = {"Chosen by": way}
        for photos in fleets.SETS:
            line[photos.title()] = mean(r["accuracy"] for r in rows if r["photos"] == photos)
        used = mean(times[row["device"]][row["arch"]] / row["share"] for row in rows)
        line["Budget used"] = f"{used:.0%}"
        fits = mean(row["fits at once"] for row in rows)
        line["Its likeliest network fits"] = "" if way == "An exact search" else f"{fits:.0%}"
        table.append(line)
    print_table(table)


if __name__ == "__main__":
    main()
