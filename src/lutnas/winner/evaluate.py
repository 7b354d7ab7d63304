"""The accuracy of a run's subnets, or of a winner's files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lutnas.errors import InputError
from lutnas.images.collection import Images
from lutnas.images.reader import ImageReader, TestSet
from lutnas.images.seen import Seen
from lutnas.lut_data.store import Store
from lutnas.nas.rewriting.rewriter import supernet_for
from lutnas.nas.runs.run import DESCRIPTION, Run
from lutnas.nas.runs.trained import Trained
from lutnas.nas.supernet.subnets import extracted_logits
from lutnas.options import ModelOptions
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.results import Evaluation
from lutnas.spaces import Architecture
from lutnas.winner.evidence import read_test_set, seen_by
from lutnas.winner.export import Scorecard, score_file
from lutnas.winner.folder import RESULT_FILE, WinnerFolder, is_lone_model, refuse_model_options
from lutnas.winner.own_file import evaluate_own
from lutnas.winner.winner import UNCHECKED


class TestedFile(NamedTuple):
    """A winner's file, with the test set, each image's name, and what the file made of each."""

    file: str
    test: TestSet
    names: list[str]
    card: Scorecard


def evaluate_folder(
    path: Path,
    data: Path,
    names: Sequence[str],
    strangers: Path | None,
    options: ModelOptions,
    on_progress: OnProgress,
) -> list[Evaluation]:
    """Test the user's model or the winner at `path`, or else the named subnets of the run there."""
    is_own = is_lone_model(path)
    folder = path if path.is_dir() else path.parent
    has_result = (folder / RESULT_FILE).exists() and (path.exists() or path.suffix)
    is_winner = not is_own and has_result and not (path / DESCRIPTION).exists()
    if strangers and not is_winner:
        raise InputError(
            f"Only a winner tells strangers, and {path} is none. Leave out --strangers."
        )
    if is_own:
        if names:
            raise InputError(f"{path} is one model, which has no subnets. Leave them out.")
        return [evaluate_own(path, data, options, on_progress)]
    refuse_model_options(options)
    if is_winner:
        if names:
            raise InputError(f"{path} is a winner, which has no subnets. Leave them out.")
        return _of_winner(WinnerFolder.read(path), data, strangers, on_progress)
    return _of_run(path, data, names, on_progress)


def _of_run(
    path: Path, data: Path, names: Sequence[str], on_progress: OnProgress
) -> list[Evaluation]:
    described = Run.read(path)
    trained = Trained.read(described)
    subnets = {name: described.subnet(name) for name in names} or described.landmarks

    @cache
    def images_at(side: int) -> tuple[TestSet, list[str]]:
        is_first = not images_at.cache_info().currsize
        reader = ImageReader(
            side, on_progress if is_first else ignore, described.reading, skips_new_classes=True
        )
        test = read_test_set(data, reader, described.classes, trained.seen)
        return test, reader.names(test.images, described.classes)

    return evaluations(trained, subnets, images_at, on_progress)


def _of_winner(
    folder: WinnerFolder, data: Path, strangers: Path | None, on_progress: OnProgress
) -> list[Evaluation]:
    result = folder.result
    classes = folder.classes
    others = _read_strangers(folder, strangers, on_progress) if strangers else None
    rows = []
    for file, test, names, card in tested_files(folder, data, on_progress):
        fields = card.fields(classes)
        fields["mistakes"] = card.mistakes(names, classes)
        fields |= {"macs": result.macs, "params": result.params}
        if result.tells_strangers:
            fields["known"] = card.known
        if others:
            input = folder.models[file]
            tried = score_file(folder.path / file, input, folder.setup(file), others, on_progress)
            fields |= {"strangers": len(others), "strangers_rejected": 100 - tried.known}
        rows.append(Evaluation(arch=result.arch, name=None, file=file, on=test.kind, **fields))
    return rows


def _read_strangers(folder: WinnerFolder, path: Path, on_progress: OnProgress) -> Images:
    """Return the images at `path`, without any that the winner was shown."""
    if not folder.result.tells_strangers:
        raise InputError(
            f"{folder.path} does not tell strangers. Search again, or leave out --strangers."
        )
    reader = ImageReader(folder.result.input.resolution, on_progress, folder.reading)
    images = reader.unlabelled(path)
    was_shown, _ = (folder.seen or Seen.of_nothing()).find(reader.fingerprints(images))
    if was_shown.all():
        raise InputError(f"The winner was shown every image in {path}. Give other strangers.")
    if was_shown.any():
        on_progress(Progress(f"{was_shown.sum():,} images in {path} were shown, and are left out."))
    return images[~was_shown]


def tested_files(folder: WinnerFolder, data: Path, on_progress: OnProgress) -> Iterator[TestedFile]:
    """Test each of a winner's exported files in its own runtime, the main one first."""
    setups = {name: folder.setup(name) for name in folder.models}
    classes = folder.classes
    side = folder.result.input.resolution
    reader = ImageReader(side, on_progress, folder.reading, skips_new_classes=True)
    test = read_test_set(data, reader, classes, seen_by(folder, Store.at(None)))
    if test.kind == "unchecked":
        on_progress(Progress(UNCHECKED))
    names = reader.names(test.images, classes)
    for name, input in folder.models.items():
        card = score_file(folder.path / name, input, setups[name], test.images, on_progress)
        yield TestedFile(name, test, names, card)


def evaluations(
    trained: Trained,
    subnets: Mapping[str, Architecture],
    images_at: Callable[[int], tuple[TestSet, list[str] | None]],
    on_progress: OnProgress = ignore,
) -> list[Evaluation]:
    """Test each subnet on the images that `images_at` gives, with any names, for its size."""
    classes = trained.run.domain.classes
    results = []
    for number, (name, arch) in enumerate(subnets.items()):
        on_progress(Progress("Evaluating", number / len(subnets)))
        (images, kind), files = images_at(arch.resolution)
        logits = extracted_logits(supernet_for(trained, arch), arch, trained.calibration, images)
        card = Scorecard(logits, images.labels, images.group_count)
        results.append(
            Evaluation(
                arch=str(arch),
                name=name if name in trained.run.landmarks else None,
                **card.fields(trained.run.classes),
                mistakes=card.mistakes(files, trained.run.classes) if files else None,
                on=kind,
                macs=arch.macs(classes),
                params=arch.params(classes),
            )
        )
    return results
