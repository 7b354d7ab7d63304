"""The accuracy of a run's subnets, or of a winner's files."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

from lutnas.api.options import StrPath, listed
from lutnas.api.results import Evaluation
from lutnas.api.scorecard import Scorecard
from lutnas.api.winner.folder import RESULT_FILE, WinnerFolder
from lutnas.api.winner.inference import score_file
from lutnas.errors import InputError
from lutnas.images.catalogue import Reading
from lutnas.images.collection import Images
from lutnas.images.reader import ImageReader
from lutnas.nas.matchnas.run import DESCRIPTION, Run
from lutnas.nas.matchnas.trained import Trained
from lutnas.nas.supernet.subnets import extracted_logits
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.spaces import Architecture


def evaluate(
    run: StrPath,
    data: StrPath,
    archs: str | Iterable[str] = (),
    *,
    on_progress: OnProgress = ignore,
) -> list[Evaluation]:
    """On the labelled images at `data`. By default, the smallest, medium and largest subnets.

    `run` may also be a winner. Then each of its exported files is tested, in its own runtime.
    """
    path = Path(run)
    names: list[str] = listed(archs)
    is_winner = ((path if path.is_dir() else path.parent) / RESULT_FILE).exists()
    if is_winner and (path.exists() or path.suffix) and not (path / DESCRIPTION).exists():
        if names:
            raise InputError(f"{path} is a winner, which has no subnets. Leave them out.")
        return _of_winner(WinnerFolder.read(path), Path(data), on_progress)
    trained = Trained.read(described := Run.read(path))
    subnets = {name: named_architecture(name, described) for name in names} or described.landmarks

    @cache
    def images_at(side: int) -> Images:
        reader = ImageReader(side, on_progress, described.reading)
        images = reader.for_testing(Path(data), described.classes)
        if not images_at.cache_info().currsize:
            reader.warn_of_overlap(images, trained.calibration)
        return images

    return evaluations(trained, subnets, images_at, on_progress)


def _of_winner(folder: WinnerFolder, data: Path, on_progress: OnProgress) -> list[Evaluation]:
    result, setups = folder.result, {name: folder.setup(name) for name in folder.models}
    reading = Reading(white_level=result.input.white_level)
    images = ImageReader(result.input.resolution, on_progress, reading).for_testing(
        data, folder.classes
    )
    rows = []
    for name, input in folder.models.items():
        card = score_file(folder.path / name, input, setups[name], images, on_progress)
        fields = card.fields(folder.classes)
        fields |= {"macs": result.macs, "params": result.params}
        rows.append(Evaluation(arch=result.arch, name=None, file=name, **fields))
    return rows


def evaluations(
    trained: Trained,
    subnets: Mapping[str, Architecture],
    images_at: Callable[[int], Images],
    on_progress: OnProgress = ignore,
) -> list[Evaluation]:
    results, classes = [], trained.run.domain.classes
    for number, (name, arch) in enumerate(subnets.items()):
        on_progress(Progress("Evaluating", number / len(subnets)))
        images = images_at(arch.resolution)
        logits = extracted_logits(trained.supernet, arch, trained.calibration, images)
        results.append(
            Evaluation(
                arch=str(arch),
                name=name if name in trained.run.landmarks else None,
                **Scorecard(logits, images.labels).fields(trained.run.classes),
                macs=arch.macs(classes),
                params=arch.params(classes),
            )
        )
    return results


def named_architecture(text: str, run: Run) -> Architecture:
    arch = run.landmarks.get(text) or Architecture.parse(text, run.reach.space)
    if not run.plan and arch.resolution != run.domain.resolution:
        raise InputError(f"{text} is not at the run's resolution. Write r{run.domain.resolution}.")
    return arch
