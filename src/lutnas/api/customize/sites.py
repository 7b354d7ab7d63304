"""A fleet's sites made ready: whatever can be refused is refused here, before any training."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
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
from lutnas.nas.ccdnas.photos.start import START_FILE
from lutnas.nas.ccdnas.rounds import saved
from lutnas.nas.training import checkpoints
from lutnas.nas.training.processes import ProcessGroup
from lutnas.progress import OnProgress
from lutnas.spaces import Domain

T = TypeVar("T")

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
    earlier_classes: Sequence[str] = (),
) -> tuple[list[Ready], list[str]]:
    """This process's sites, and the classes of the whole fleet."""
    if processes.size not in (1, len(fleet.sites)):
        raise InputError(f"There are {len(fleet.sites)} sites. Start one process, or one for each.")
    common = _common_request(fleet)
    if odd := [
        key for other in processes.gather(common) for key in common if other.get(key) != common[key]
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
                if fleet.given is None:
                    query.required()
                queries.append(replace(query, follows=True))
                catalogue = read_catalogue(plan.data, "train")
                own.append(readers[plan.name].for_training(plan.data, catalogue))
    parts = processes.gather([name for _, names in own for name in names])
    classes = sorted({*earlier_classes}.union(*parts))

    def make_ready(plan: SitePlan, query: TableQuery, images: Images, names: list[str]) -> Ready:
        with plan.named_in_errors():
            reader, numbers = readers[plan.name], np.r_[np.searchsorted(classes, names), UNLABELLED]
            images = replace(images, labels=numbers[images.labels])
            if fleet.given is None:
                images = images[images.labels != UNLABELLED]
            elif plan.unlabelled:
                others = reader.unlabelled(plan.unlabelled)
                images += others[~np.isin(others.digests, images.digests)]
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
    if fleet.given is not None:
        request |= {key: Path(fleet.given.get(key, "auto")).name for key in ("init", "teacher")}
    return dict(json.loads(json.dumps(request)))


def _saved_request(path: Path) -> dict[str, Any]:
    with checkpoints.opened(path) as (_, facts):
        msgspec.convert(facts["request"]["images"], _Fingerprints)
        return dict(facts["request"])


def _refuse_another_search(folder: Path, request: dict[str, Any], steps: int) -> None:
    """A finished search also serves other budgets, since the final choice is held to them."""
    starts = {0: folder / START_FILE} if (folder / START_FILE).exists() else {}
    for step, path in (saved(folder) or starts).items():
        earlier = _saved_request(path)
        free = {"budgets"} if step == steps else set()
        if differences := [
            key for key in earlier if key not in free and earlier[key] != request.get(key)
        ]:
            may_join = starts and {*request["sites"]} > {*earlier.get("sites", ())}
            joining = f", or add the new sites with --join {folder.parent}" if may_join else ""
            raise InputError(
                f"{folder} holds a search that differs in {', '.join(differences)}. "
                f"Choose another --out{joining}."
            )
