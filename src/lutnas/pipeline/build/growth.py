"""A build on a folder that has grown: which run it carries on from, and what that gained."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from lutnas._util.files import read_text, write_whole
from lutnas._util.format_version import check_version, undamaged
from lutnas.errors import LutnasError
from lutnas.images.collection import Images
from lutnas.nas.runs.run import DESCRIPTION, DonorRun, Run
from lutnas.pipeline.build.request import BuildRequest
from lutnas.pipeline.search.delivery import Delivery
from lutnas.pipeline.search.from_run import RunSource
from lutnas.pipeline.train.plan import FEWEST_STEPS
from lutnas.progress import OnProgress
from lutnas.results import Growth
from lutnas.spaces.definition import read_record
from lutnas.winner.export import file_logits
from lutnas.winner.folder import RESULT_FILE, WinnerFolder

JOB_FILE = "job.json"
VERSION = 1
_MOST_GROWTH = 1.5  # since the last build from the start; then its choices are made anew
_LEAST_SHARE_OF_STEPS = 0.1


@dataclass(frozen=True)
class Job:
    """What a build's finished run learned from.

    The `first_` fields are those of the last build that did not carry on from another.
    """

    labelled: list[tuple[str, str]]  # each photo's name and label
    first_images: int
    first_steps: int
    chose_transformer: bool = False
    version: int = VERSION

    @classmethod
    def read(cls, folder: Path) -> "Job":
        path = folder / JOB_FILE
        text = read_text(path)
        with undamaged(path, "Delete it, to build from the start."):
            fields = json.loads(text)
            check_version(path, "job format", fields["version"], VERSION)
            return read_record(cls, fields)

    def write(self, folder: Path) -> None:
        write_whole({folder / JOB_FILE: json.dumps(asdict(self)).encode()})


@dataclass(frozen=True)
class LastBuild:
    """The finished run of the same command, on fewer photos."""

    run: DonorRun
    job: Job

    def steps_for(self, request: BuildRequest) -> int:
        """Return the most steps of a run that carries on. More new photos or labels get more."""
        more_labels = len(request.labelled) / max(len(self.job.labelled), 1) - 1
        more_photos = request.image_count / self.job.first_images - 1
        share = min(_LEAST_SHARE_OF_STEPS + max(more_labels, more_photos, 0), 1)
        return max(round(share * self.job.first_steps), FEWEST_STEPS)


def last_build(request: BuildRequest, folder: Path) -> tuple[LastBuild | None, str | None]:
    """Return the build that the run in `folder` carries on from, and a remark on a new choice."""
    if (folder / DESCRIPTION).exists():  # it has made that choice
        start = Run.read(folder).request.get("init")
        if start and Path(start, JOB_FILE).exists():
            return _read(Path(start)), None
        return None, None
    jobs = request.runs.glob(f"{request.options_key}-*/{JOB_FILE}")
    newest = max(jobs, key=lambda each: each.stat().st_mtime_ns, default=None)
    last = _read(newest.parent) if newest else None
    if not last or last.run.imitates:
        return None, None
    anew = "so this build starts from the beginning."
    if lost := len(set(last.job.labelled) - set(request.labelled)):
        # The old weights would remember a wrong label, or a photo that had to go.
        return None, f"Since the last build, {lost:,} photos were relabelled or removed, {anew}"
    if request.image_count > _MOST_GROWTH * last.job.first_images:
        return None, f"The photos have grown by over half, {anew}"
    return last, f"It carries on from the last build's run, {last.run.folder.name}."


def record_job(
    request: BuildRequest, run: Run, last: LastBuild | None, chose_transformer: bool
) -> None:
    """Note what a build learned from and chose, so that a later one can carry on from it."""
    if (run.folder / JOB_FILE).exists():
        return
    images = last.job.first_images if last else request.image_count
    steps = last.job.first_steps if last else run.settings.steps
    Job(request.labelled, images, steps, chose_transformer).write(run.folder)


def before_and_after(
    last: LastBuild, out: Path, delivery: Delivery, source: RunSource, on_progress: OnProgress
) -> Growth | None:
    """Test the last build's winner, which is still in `out`, on the new winner's images."""
    winner = delivery.winner
    card = next(iter(winner.files.values())).scorecard
    old = _winner_of(last.run, out)
    if not (card and old):
        return None
    name, input = next(iter(old.models.items()))
    classes = source.trained.run.classes
    images = _same_images(source, input.resolution, winner.evidence.test.images)
    is_shared = np.isin(np.array(classes)[images.labels], old.classes)
    if not is_shared.any():
        return None
    shared = images[is_shared]
    logits = file_logits(old.path / name, input, old.setup(name), shared, on_progress)
    was_right = np.array(old.classes)[logits.argmax(1)] == np.array(classes)[shared.labels]
    is_right = (card.guesses == card.labels)[is_shared]
    return Growth(
        before=100 * float(was_right.mean()),
        after=100 * float(is_right.mean()),
        mended=int((is_right & ~was_right).sum()),
        spoilt=int((was_right & ~is_right).sum()),
        images=len(shared),
        on=winner.evidence.test.kind,
        new_classes=[each for each in classes if each not in old.classes],
    )


def _read(folder: Path) -> LastBuild | None:
    run = Run.read(folder)
    return LastBuild(run, Job.read(folder)) if isinstance(run, DonorRun) else None


def _winner_of(run: Run, out: Path) -> WinnerFolder | None:
    """Return the winner in `out`, if it is this run's and can run here."""
    if not (out / RESULT_FILE).exists():
        return None
    try:
        folder = WinnerFolder.read(out)
        folder.setup(next(iter(folder.models)))
        return folder if folder.network.source == run.digest else None
    except LutnasError:
        return None


def _same_images(source: RunSource, side: int, tested: Images) -> Images:
    """Return the tested images, decoded at this side if that gives the same ones."""
    images = source.test_images(side)
    return images if np.array_equal(images.labels, tested.labels) else tested
