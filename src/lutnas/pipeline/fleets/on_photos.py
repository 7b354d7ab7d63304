"""A fleet on photos: its donors, and its sites' learners, new, resumed or joining."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec.structs import asdict
from msgspec.structs import replace as replace_struct

from lutnas.errors import InputError
from lutnas.images.layouts import read_catalogue
from lutnas.images.seen import Seen
from lutnas.nas.ccdnas.founding import Founding
from lutnas.nas.ccdnas.photo_site import Photos, PhotoSite
from lutnas.nas.ccdnas.photo_start import START_FILE, Start
from lutnas.nas.ccdnas.sites import saved
from lutnas.nas.runs.run import earlier_run
from lutnas.nas.training.checkpoints import Checkpoint
from lutnas.nas.training.processes import ProcessGroup, together
from lutnas.pipeline.fleets.fleet_file import Fleet
from lutnas.pipeline.fleets.sites import Ready
from lutnas.pipeline.fleets.teacher_choice import best_teacher
from lutnas.pipeline.train.donors import DonorRequest
from lutnas.pipeline.train.request import Request, typical_side
from lutnas.progress import OnProgress, Progress
from lutnas.spaces.donors import Donor
from lutnas.winner.folder import DIGESTS_FILE


def with_donors(
    fleet: Fleet, out: Path, processes: ProcessGroup, on_progress: OnProgress
) -> tuple[Fleet, DonorRequest]:
    """Return the fleet in its donors' space at its largest image size, and the donors."""
    assert fleet.given is not None
    own = []
    with together(processes):
        for plan in fleet.sites[processes.rank :: processes.size]:
            with plan.named_in_errors():
                own.append(typical_side(read_catalogue(plan.data, "train")))
    side = max(each for part in processes.gather(own) for each in [*part, 0])
    with together(processes):
        init = fleet.given.get("init", "auto")
        if earlier_run(init) or init == "none":
            raise InputError(f"init is {init!r}. Give a timm network, or 'auto'.")
        folder = out / fleet.sites[processes.rank % len(fleet.sites)].folder_name
        start = Start.read(folder)[0] if (folder / START_FILE).exists() else None
        known = _first_donor(start) if start else None
        donors = DonorRequest.of(Request(fleet.given), side, on_progress, known)
        if not donors:
            raise InputError("A fleet on photos needs its donors. Give one's folder as `init`.")
        if start:
            donors = _as_begun(donors, start)
    given = fleet.given | {"teacher": donors.teacher or "none"}
    return replace(fleet, space=donors.space, resolution=donors.image_side, given=given), donors


def _first_donor(start: Start) -> Donor:
    """Return the stored shape of a begun fleet's donor, whose checkpoint is no longer needed."""
    return next(each for each in start.space.donors if each.name == start.plan.students[0].donor)


def _as_begun(donors: DonorRequest, start: Start) -> DonorRequest:
    """Keep a begun fleet's image size and its space's name, whatever the defaults are now."""
    if replace(start.space, name=donors.space.name) != donors.space:
        return donors
    return replace(donors, space=start.space, image_side=start.plan.image_side)


def photo_learners(
    fleet: Fleet,
    donors: DonorRequest,
    ready: Sequence[Ready],
    classes: list[str],
    processes: ProcessGroup,
    on_progress: OnProgress,
) -> list[PhotoSite]:
    """Return this process's learners: resumed if every site has begun, or else new."""
    space = donors.space
    settings = fleet.settings
    photos = [_photos(own, len(classes)) for own in ready]
    begun = [(own.folder / START_FILE).exists() for own in ready]
    if all(each for part in processes.gather(begun) for each in part):
        with together(processes):
            sites = []
            for own, each in zip(ready, photos, strict=True):
                start, history = Start.read(own.folder)
                founding = Founding([each], settings, processes.alone(), on_progress)
                if "teacher" in fleet.stated:  # the start does not say where it lies
                    start = replace(start, teacher=donors.teacher)
                sites.append(founding.resumed(start, history))
        return sites
    has_checkpoint = [bool(saved(own.folder)) for own in ready]
    if any(each for part in processes.gather(has_checkpoint) for each in part):
        raise InputError(
            f"A site's folder has lost its {START_FILE}. Put it back, or choose another --out."
        )
    foundings = [Founding(photos, settings, processes, on_progress)]
    if settings.ablation == "single-device":
        foundings = [Founding([each], settings, processes.alone(), on_progress) for each in photos]
    sites = []
    for founding in foundings:
        teacher = donors.teacher
        if teacher and "teacher" not in fleet.stated:
            teacher = best_teacher(founding, teacher, donors)
        sites += founding.new(space, donors.sources, teacher, classes, donors.image_side)
    with together(processes):
        for own, site in zip(ready, sites, strict=True):
            own.choices.write(own.folder)
            site.start.write(own.folder, site.history, own.request)
    return sites


class FinishedFleet:
    """A fleet that new sites can join. Any one site's folder holds all that they need."""

    def __init__(self, path: Path) -> None:
        folders = [
            each.parent
            for each in [path / START_FILE, *sorted(path.glob(f"*/{START_FILE}"))]
            if each.exists()
        ]
        if not folders:
            raise InputError(
                f"{path} holds no fleet on photos, and only those can be joined. Give the --out of "
                "such a fleet, or one of its sites' folders."
            )
        self.start, _ = Start.read(folders[0])
        records = filter(None, (Seen.read(folder / DIGESTS_FILE) for folder in folders))
        self.seen = sum(records, Seen.of_nothing())
        last = saved(folders[0]).get(self.start.settings.steps)
        if not last:
            raise InputError(f"The fleet in {path} is unfinished. Run its `customize` again first.")
        with Checkpoint.opened(last) as checkpoint:
            self._weights = checkpoint.weights
            self.request = dict[str, Any](checkpoint.facts["request"])
            self._members = list(self.request["sites"])

    def newcomers(self, fleet: Fleet, on_progress: OnProgress) -> Fleet:
        """Return a fleet of the new sites, with this fleet's settings except for fine-tuning."""
        start = self.start
        given = fleet.given or {}
        sites = [site for site in fleet.sites if site.name not in self._members]
        if not sites:
            raise InputError(
                "Every site of the file has taken part. Add the new one, with its own `name`."
            )
        if ignored := self._contradicted_keys(fleet):
            raise InputError(
                f"A site that joins takes the finished fleet's `{ignored[0]}`, and the file gives "
                "another. Leave it out."
            )
        if len(sites) < len(fleet.sites):
            on_progress(
                Progress(f"Of the file's sites, these are new: {', '.join(s.name for s in sites)}.")
            )
        if start.teacher and given.get("teacher", "none") != "none":  # it may lie elsewhere here
            self.start = replace(start, teacher=given["teacher"])
        elif start.teacher and "/" not in start.teacher and not Path(start.teacher).exists():
            raise InputError(f"The fleet was taught by {start.teacher}. Give that as `teacher`.")
        settings = start.settings
        steps = (
            fleet.settings.finetune_steps
            if "finetune_steps" in fleet.stated
            else settings.finetune_steps
        )
        # Fine-tune twice as long, since the shared weights have not seen the new site's images.
        settings = replace_struct(settings, finetune_steps=2 * steps)
        return Fleet(start.space, start.plan.image_side, settings, sites, given)

    def _contradicted_keys(self, fleet: Fleet) -> list[str]:
        """Return the file's keys whose values differ from those the fleet was trained with."""
        start = self.start
        given = fleet.given or {}
        trained, wanted = asdict(start.settings), asdict(fleet.settings)
        differs = {key: wanted[key] != trained[key] for key in wanted if key != "finetune_steps"}
        differs["space"] = fleet.given is None
        differs["resolution"] = start.space.resolutions != (fleet.resolution,)
        differs["init"] = Path(given.get("init", "auto")).name not in ("auto", self.request["init"])
        differs["teacher"] = (given.get("teacher") != "none") != bool(start.teacher)
        return sorted(key for key in fleet.stated if differs.get(key))

    def learner(
        self,
        fleet: Fleet,
        own: Ready,
        classes: list[str],
        processes: ProcessGroup,
        on_progress: OnProgress,
    ) -> PhotoSite:
        founding = Founding(
            [_photos(own, len(classes))], fleet.settings, processes.alone(), on_progress
        )
        weights = self.start.relabelled(self._weights, classes)
        return founding.joined(self.start.with_classes(classes), weights)


def _photos(own: Ready, classes: int) -> Photos:
    [limit] = own.target.limits()
    return Photos.of(own.plan.number, own.data, classes, limit, own.choices.flip)
