"""Preparing a fleet's sites. Every check of their input happens here, before any training."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import asdict

from lutnas.budgets.budgets import Budgets
from lutnas.budgets.target import Target
from lutnas.errors import InputError
from lutnas.images.collection import UNLABELLED, Images
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.images.seen import Seen
from lutnas.images.split import Data, split
from lutnas.lut_data.records import BlockHeader
from lutnas.nas.ccdnas.photo_start import START_FILE
from lutnas.nas.ccdnas.sites import saved
from lutnas.nas.confidence import FEW_HELD, FEWEST_HELD
from lutnas.nas.runs.run import HELD_OUT, held_out_of
from lutnas.nas.training import checkpoints
from lutnas.nas.training.processes import ProcessGroup, together
from lutnas.options import Options, StrPath
from lutnas.pipeline.fleets.fleet_file import Fleet, SitePlan
from lutnas.pipeline.train.choices import Begun, Choices
from lutnas.pipeline.train.intake import Intake
from lutnas.progress import OnProgress
from lutnas.spaces import Domain
from lutnas.tables.attach import select
from lutnas.tables.query import TableQuery

T = TypeVar("T")

_Fingerprints = Annotated[list[Any], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class Ready:
    """A prepared site. A checkpoint is resumed only if its `request` is the same.

    The validation images of its `data` set the winner's temperature and threshold.
    """

    plan: SitePlan
    folder: Path
    data: Data
    target: Target
    request: dict[str, object]
    reader: ImageReader
    choices: Choices
    seen: Seen  # the images that the shared weights have seen
    test: Images


def prepare(
    fleet: Fleet,
    out: Path,
    processes: ProcessGroup,
    verify: bool,
    store: StrPath | None,
    on_progress: OnProgress,
    donor: str | None,
    earlier_classes: Sequence[str],
    earlier_seen: Seen | None,
) -> tuple[list[Ready], list[str]]:
    """Return this process's prepared sites, and the classes of the whole fleet."""
    if processes.size not in (1, len(fleet.sites)):
        raise InputError(f"There are {len(fleet.sites)} sites. Start one process, or one for each.")
    common = _common_request(fleet)
    requests = processes.gather(common)
    differing = [key for other in requests for key in common if other.get(key) != common[key]]
    if differing:
        raise InputError(
            f"The processes differ in {differing[0]}. Set it alike in every fleet file."
        )
    plans = fleet.sites[processes.rank :: processes.size]
    queries, intakes = [], []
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
                folder = out / plan.folder_name
                intakes.append(_intake(fleet, plan, folder, donor, processes.alone(), on_progress))
    parts = processes.gather([name for intake in intakes for name in intake.classes])
    classes = sorted({*earlier_classes}.union(*parts))

    def make_ready(plan: SitePlan, query: TableQuery, intake: Intake) -> Ready:
        with plan.named_in_errors():
            numbers = np.r_[np.searchsorted(classes, intake.classes), UNLABELLED]
            intake.images = replace(intake.images, labels=numbers[intake.images.labels])
            if fleet.given is None:
                intake.images = intake.images[intake.images.labels != UNLABELLED]
            elif plan.unlabelled:
                intake.add_unlabelled(plan.unlabelled)
            if plan.test:
                intake.hold_out(plan.test, classes, "test")
            data, choices = intake.split(None, fleet.settings.seed, earlier_seen)
            if not len(data.validation):
                raise InputError("It has too few images to hold any out. Give others as `test`.")
            query = replace(query, classes=len(classes))
            target = Target.prepare(query, Budgets(latency_ms=plan.budget_ms), verify, on_progress)
            own = _with_own_validation(data, fleet.settings.seed)
            target.tells_strangers = len(own.validation) >= FEWEST_HELD
            table = _table_key(target.predictor.table.header)
            folder = out / plan.folder_name
            request = common | {"table": table, "images": [data.fingerprint, classes]}
            _refuse_another_search(folder, request, fleet.settings.steps)
            trained = replace(Seen.of_nothing(), trained=intake.seen(data).trained)
            seen = trained + (earlier_seen or Seen.of_nothing())
            return Ready(
                plan, folder, own, target, request, intake.reader, choices, seen, data.validation
            )

    inputs = [*zip(plans, queries, intakes, strict=True)]
    sites = in_turn(processes, lambda: [make_ready(*each) for each in inputs])
    if fleet.settings.ablation != "single-device" and not earlier_seen:
        with together(processes):
            sites = _with_unseen_tests(sites)
    return sites, classes


def _intake(
    fleet: Fleet,
    plan: SitePlan,
    folder: Path,
    donor: str | None,
    alone: ProcessGroup,
    on_progress: OnProgress,
) -> Intake:
    given = dict(plan.of_images)
    begun = None
    if "flip" in fleet.stated or not fleet.settings.flip:
        given["flip"] = fleet.settings.flip
    if paths := _checkpoints(folder):
        choices = Choices.read(folder)
        choices = replace(choices, flip=given.get("flip", choices.flip))
        if given.get("fit", choices.fit) != choices.fit:
            raise InputError(f"{folder} holds a search that differs in fit. Choose another --out.")
        saved_request = _saved_request(next(iter(paths.values())))
        begun = Begun(choices, saved_request["images"][0])
    catalogue = read_catalogue(plan.data, "train")
    return Intake(plan.data, catalogue, fleet.resolution, given, donor, begun, alone, on_progress)


def _with_own_validation(data: Data, seed: int) -> Data:
    """Return the data with some of its training images held out, in place of its test images.

    Labels are scarce, so they are held out only if the unlabelled images are too few.
    """
    held = held_out_of(data)
    if len(held) < FEW_HELD:
        tenth = split(data.labelled, None, None, np.random.default_rng(seed)).validation
        held = tenth[:HELD_OUT] + held
    return Data(data.labelled.without(held), data.pool.without(held), held)


def _with_unseen_tests(sites: Sequence[Ready]) -> list[Ready]:
    """Drop the test images that any of these sites trains on, since sites share weights.

    No digest leaves a process.
    """
    seen = sum((site.seen for site in sites), Seen.of_nothing())
    checked = []
    for site in sites:
        was_trained, _ = seen.find(site.reader.fingerprints(site.test))
        if was_trained.all():
            with site.plan.named_in_errors():
                raise InputError("Other sites train on all its test images. Give others as `test`.")
        checked.append(replace(site, seen=seen, test=site.test[~was_trained]))
    return checked


def in_turn(processes: ProcessGroup, work: Callable[[], list[T]]) -> list[T]:
    """Run `work` in one process at a time, and return this process's results.

    Sites may share a computer, where they would disturb each other's measurements.
    """
    results = []
    for turn in range(processes.size):
        with together(processes):
            if turn == processes.rank:
                results += work()
    return results


def _common_request(fleet: Fleet) -> dict[str, Any]:
    """Return the part of the request that all sites share, as it would be read from JSON."""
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


def _checkpoints(folder: Path) -> dict[int, Path]:
    start = {0: folder / START_FILE} if (folder / START_FILE).exists() else {}
    return saved(folder) or start


def _saved_request(path: Path) -> dict[str, Any]:
    with checkpoints.opened(path) as (_, facts):
        msgspec.convert(facts["request"]["images"], _Fingerprints)
        return dict(facts["request"])


def _table_key(header: BlockHeader) -> str:
    """Return the text that a stored fleet knows a site's table by, so it must not change."""
    return f"{header.name}: {header.space.name} at {header.resolution} px, {header.conditions}"


def _refuse_another_search(folder: Path, request: dict[str, Any], steps: int) -> None:
    """Raise InputError if the folder holds a search with another request.

    A finished search also serves other budgets, since the final choice is held to them.
    """
    for step, path in _checkpoints(folder).items():
        earlier = _saved_request(path)
        free = {"budgets"} if step == steps else set()
        differences = [
            key for key in earlier if key not in free and earlier[key] != request.get(key)
        ]
        if differences:
            has_new_sites = {*request["sites"]} > {*earlier.get("sites", ())}
            may_join = has_new_sites and (folder / START_FILE).exists()
            joining = f", or add the new sites with --join {folder.parent}" if may_join else ""
            raise InputError(
                f"{folder} holds a search that differs in {', '.join(differences)}. "
                f"Choose another --out{joining}."
            )
