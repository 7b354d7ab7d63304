"""A fleet's sites made ready: whatever can be refused is refused here, before any training."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import torch
from msgspec.structs import asdict

from lutnas.api.customize.fleet_file import Fleet, SitePlan
from lutnas.api.options import Options, StrPath
from lutnas.api.tables.attach import select
from lutnas.api.tables.query import TableQuery
from lutnas.api.winner.budget import LatencyBudget
from lutnas.errors import InputError, LutnasError, RunError
from lutnas.images.collection import UNLABELLED, Images
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.images.split import Data, split
from lutnas.nas.ccdnas.decisions import Decisions
from lutnas.nas.ccdnas.feature_scale import on_fleet_scale
from lutnas.nas.ccdnas.rounds import saved
from lutnas.nas.ccdnas.site import Holdings, Site
from lutnas.nas.pretrained.resnet import ResNet
from lutnas.nas.training import checkpoints
from lutnas.nas.training.processes import ProcessGroup
from lutnas.progress import OnProgress
from lutnas.spaces import Domain

T = TypeVar("T")

FEATURE_IMAGES = 512  # of a site's, that the ResNet sees
_Fingerprints = Annotated[list[Any], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class Ready:
    """`request` is all that a checkpoint must share with this run to be resumed."""

    plan: SitePlan
    folder: Path
    data: Data
    target: LatencyBudget
    request: dict[str, object]
    white_level: int | None


def prepare(
    fleet: Fleet,
    out: Path,
    processes: ProcessGroup,
    verify: bool,
    store: StrPath | None,
    on_progress: OnProgress,
) -> tuple[list[Ready], list[str]]:
    """This process's sites, and the classes of the whole fleet."""
    if processes.size not in (1, len(fleet.sites)):
        raise InputError(f"There are {len(fleet.sites)} sites. Start one process, or one for each.")
    common = _common_request(fleet)
    if odd := [
        key for other in processes.gather(common) for key in common if other[key] != common[key]
    ]:
        raise InputError(f"The processes differ in {odd[0]}. Set it alike in every fleet file.")
    plans = fleet.sites[processes.rank :: processes.size]
    readers = {plan.name: ImageReader(fleet.resolution, on_progress) for plan in plans}
    queries, own = [], []
    with together(processes):
        for plan in plans:
            with plan.named_in_errors():
                options = Options(store=store, **plan.options)  # type: ignore[typeddict-item]
                query = select(plan.device, options, on_progress).within(
                    Domain(fleet.space, fleet.resolution, 1)
                )
                query.required()
                queries.append(query)
                catalogue = read_catalogue(plan.data, "train")
                own.append(readers[plan.name].for_training(plan.data, catalogue))
    classes = sorted(
        {name for part in processes.gather([n for _, names in own for n in names]) for name in part}
    )

    def make_ready(plan: SitePlan, query: TableQuery, images: Images, names: list[str]) -> Ready:
        with plan.named_in_errors():
            reader, images = readers[plan.name], images[images.labels != UNLABELLED]
            images = replace(images, labels=np.searchsorted(classes, names)[images.labels])
            test = reader.for_testing(plan.test, classes) if plan.test else None
            folder, seed = out / plan.folder_name, fleet.settings.seed
            pictures = reader.pictures(images + test if test else images)
            data = split(images, None, test, np.random.default_rng(seed), pictures)
            begun = [*map(_saved_request, saved(folder).values())]
            if begun and begun[0]["images"][0] != data.fingerprint:  # it may have ignored copies
                data = split(images, None, test, np.random.default_rng(seed))
            if not len(data.validation):
                raise InputError("It has too few images to hold any out. Give others as `test`.")
            query = replace(query, classes=len(classes))
            target = LatencyBudget.prepare(query, plan.budget_ms, verify, on_progress)
            table = str(target.predictor.table.header)
            request = common | {"table": table, "images": [data.fingerprint, classes]}
            _refuse_another_search(folder, request, fleet.settings.steps)
            return Ready(plan, folder, data, target, request, reader.reading.white_level)

    inputs = zip(plans, queries, own, strict=True)
    return in_turn(processes, lambda: [make_ready(p, s, *read) for p, s, read in inputs]), classes


def learners(
    fleet: Fleet, sites: Sequence[Ready], processes: ProcessGroup, on_progress: OnProgress
) -> list[Site]:
    settings, domain = fleet.settings, sites[0].target.domain
    sees_data = settings.ablation not in ("no-dataset-features", "no-customisation")
    sees_device = settings.ablation not in ("no-device-features", "no-customisation")
    features = [torch.zeros(1, 1) for _ in sites]
    with together(processes):
        if sees_data:
            resnet = ResNet(settings.extractor, processes.device)
            features = [
                resnet.all_features(site.data.pool[:FEATURE_IMAGES], on_progress) for site in sites
            ]
    operators = domain.space.operators(domain.resolution)
    latencies = [[*map(s.target.predictor.block_ms, operators), s.plan.budget_ms] for s in sites]
    vectors = on_fleet_scale(
        [torch.tensor([each]).log() * sees_device for each in latencies], processes
    )
    decisions, made = Decisions(domain), []
    for site, rows, [vector] in zip(
        sites, on_fleet_scale(features, processes), vectors, strict=True
    ):
        latency_ms, [limit] = (
            decisions.summing(site.target.predictor.block_ms),
            site.target.limits(),
        )
        own = Holdings(site.plan.number, site.data.labelled, rows, vector, latency_ms, limit.most)
        made.append(Site(own, decisions, settings))
    return made


@contextmanager
def together(processes: ProcessGroup) -> Iterator[None]:
    """If this fails in one process, it fails in all, with the same words."""
    failure = None
    try:
        yield
    except LutnasError as error:
        failure = [isinstance(error, InputError), str(error)]
    for is_input, message in filter(None, processes.gather(failure)):
        raise (InputError if is_input else RunError)(message)


def in_turn(processes: ProcessGroup, work: Callable[[], list[T]]) -> list[T]:
    """For whatever measures: sites may share a computer, and would time each other."""
    results = []
    for turn in range(processes.size):
        with together(processes):
            results += work() if turn == processes.rank else []
    return results


def _common_request(fleet: Fleet) -> dict[str, Any]:
    """As it comes back from JSON."""
    request = asdict(fleet.settings) | {
        "extractor": Path(fleet.settings.extractor).name,
        "space": fleet.space.to_dict(),
        "resolution": fleet.resolution,
        "sites": [site.name for site in fleet.sites],
        "budgets": [site.budget_ms for site in fleet.sites],
    }
    del request["finetune_steps"]
    return dict(json.loads(json.dumps(request)))


def _saved_request(path: Path) -> dict[str, Any]:
    with checkpoints.opened(path) as (_, facts):
        msgspec.convert(facts["request"]["images"], _Fingerprints)
        return dict(facts["request"])


def _refuse_another_search(folder: Path, request: dict[str, Any], steps: int) -> None:
    """A finished search also serves other budgets, since the final choice is held to them."""
    for step, path in saved(folder).items():
        earlier = _saved_request(path)
        free = {"budgets"} if step == steps else set()
        if differences := [
            key for key in earlier if key not in free and earlier[key] != request.get(key)
        ]:
            raise InputError(
                f"{folder} holds a search that differs in {', '.join(differences)}. "
                "Choose another --out."
            )
