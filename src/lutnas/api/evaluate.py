"""The accuracy of a run's subnets."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

from lutnas.api.options import StrPath, listed
from lutnas.api.results import Evaluation
from lutnas.errors import InputError
from lutnas.images.collection import Images
from lutnas.images.reader import ImageReader
from lutnas.nas.matchnas.run import Run
from lutnas.nas.matchnas.trained import Trained
from lutnas.nas.supernet.subnets import accuracy
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.spaces import Architecture


def evaluate(
    run: StrPath,
    data: StrPath,
    archs: str | Iterable[str] = (),
    *,
    on_progress: OnProgress = ignore,
) -> list[Evaluation]:
    """On the labelled images at `data`. By default, the smallest, medium and largest subnets."""
    trained = Trained.read(described := Run.read(Path(run)))
    names: list[str] = listed(archs)
    subnets = {name: named_architecture(name, described) for name in names} or described.landmarks

    @cache
    def images_at(side: int) -> Images:
        reader = ImageReader(side, on_progress, described.reading)
        images = reader.for_testing(Path(data), described.classes)
        if not images_at.cache_info().currsize:
            reader.warn_of_overlap(images, trained.calibration)
        return images

    return evaluations(trained, subnets, images_at, on_progress)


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
        results.append(
            Evaluation(
                arch=str(arch),
                name=name if name in trained.run.landmarks else None,
                accuracy=accuracy(trained.supernet, arch, trained.calibration, images),
                images=len(images),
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
