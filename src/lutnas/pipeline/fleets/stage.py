"""A fleet from its file to its winners."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from lutnas._util.files import sole_writer
from lutnas.nas.ccdnas.chain_decisions import ChainDecisions
from lutnas.nas.ccdnas.chain_site import ChainSite, Holdings
from lutnas.nas.ccdnas.matcher import on_fleet_scale
from lutnas.nas.ccdnas.sites import TUNING_FILE, Site, search_together
from lutnas.nas.pretrained.convnet import ConvNet
from lutnas.nas.training.processes import ProcessGroup, join_group, together
from lutnas.options import StrPath
from lutnas.pipeline.fleets.fleet_file import Fleet, read_fleet
from lutnas.pipeline.fleets.on_photos import FinishedFleet, photo_learners, with_donors
from lutnas.pipeline.fleets.sites import Ready, prepare
from lutnas.pipeline.fleets.winners import deliver_winners
from lutnas.progress import OnProgress
from lutnas.results import SearchResult
from lutnas.winner.folder import check_folder

FEATURE_IMAGES = 512  # how many of a site's images the ResNet sees


def customize_by_folder(
    fleet: Path,
    out: Path,
    join: StrPath | None,
    verify: bool,
    store: StrPath | None,
    on_progress: OnProgress,
) -> dict[Path, SearchResult]:
    """Search, train and deliver for each site, and return its result by its folder."""
    plan = read_fleet(fleet, out, "mixed" if torch.cuda.is_available() else "sampled")
    finished = None if join is None else FinishedFleet(Path(join))
    if finished:
        plan = finished.newcomers(plan, on_progress)
    folders = [out / site.folder_name for site in plan.sites]
    for folder in folders:
        check_folder(folder, trained=True)
    with join_group(loosely=True) as processes, ExitStack() as locks:
        on_progress = processes.listener(on_progress)
        donors = None
        if plan.given is not None and not finished:
            plan, donors = with_donors(plan, out, processes, on_progress)
        ready, classes = prepare(
            plan,
            out,
            processes,
            verify,
            store,
            on_progress,
            donor=donors.frozen_donor if donors else None,
            earlier_classes=finished.start.classes if finished else [],
            earlier_seen=finished.seen if finished else None,
        )
        with together(processes):
            for own in ready:
                locks.enter_context(sole_writer(own.folder))
        sites: list[Site] = []
        if finished:
            ready = [
                replace(own, request=own.request | {"fleet": finished.request}) for own in ready
            ]
            sites += [finished.learner(plan, own, classes, processes, on_progress) for own in ready]
        else:
            if donors:
                sites += photo_learners(plan, donors, ready, classes, processes, on_progress)
            else:
                sites += _chain_sites(plan, ready, processes, on_progress)
                for own in ready:
                    own.choices.write(own.folder)
            by_folder = {own.folder: site for own, site in zip(ready, sites, strict=True)}
            requests = {own.folder: own.request for own in ready}
            search_together(by_folder, processes, requests, on_progress)
        pairs = list(zip(ready, sites, strict=True))
        results = deliver_winners(pairs, classes, processes, store, on_progress)
        gathered = [result for part in processes.gather(results) for result in part]
        for own in ready:
            (own.folder / TUNING_FILE).unlink(missing_ok=True)
        return dict(zip(folders, gathered, strict=True))


def _chain_sites(
    fleet: Fleet, sites: Sequence[Ready], processes: ProcessGroup, on_progress: OnProgress
) -> list[ChainSite]:
    """Return the sites of a fleet in a chain space, which starts from random weights."""
    settings = fleet.settings
    domain = sites[0].target.domain
    features = [torch.zeros(1, 1) for _ in sites]
    with together(processes):
        if settings.sees_data:
            extractor = ConvNet(settings.extractor, processes.device)
            features = [
                extractor.all_features(site.data.pool[:FEATURE_IMAGES], on_progress)
                for site in sites
            ]
    operators = domain.space.operators(domain.resolution)
    latencies = [[*map(s.target.predictor.block_ms, operators), s.plan.budget_ms] for s in sites]
    vectors = on_fleet_scale(
        [torch.tensor([each]).log() * settings.sees_device for each in latencies], processes
    )
    decisions = ChainDecisions(domain)
    scaled_features = on_fleet_scale(features, processes)
    learners = []
    for site, rows, [vector] in zip(sites, scaled_features, vectors, strict=True):
        latency_ms = decisions.summing(site.target.predictor.block_ms)
        [limit] = site.target.limits()
        images = site.data.labelled
        flip = site.choices.flip
        own = Holdings(site.plan.number, images, rows, vector, latency_ms, limit.most, flip)
        learners.append(ChainSite(own, decisions, settings))
    return learners
