"""The accuracy of a run's subnets, or of a winner's files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lutnas.options import Colour, StrPath, listed, model_options
from lutnas.progress import OnProgress, ignore
from lutnas.results import Evaluation
from lutnas.winner.evaluate import evaluate_folder


def evaluate(
    run: StrPath,
    data: StrPath,
    archs: str | Iterable[str] = (),
    *,
    class_names: StrPath | Sequence[str] | None = None,
    mean: Colour | None = None,
    std: Colour | None = None,
    on_progress: OnProgress = ignore,
) -> list[Evaluation]:
    """Test subnets, by default the smallest, medium and largest, on the labelled images at `data`.

    Images that were trained on are left out.
    `run` may also be a winner. Then each of its exported files is tested, in its own runtime.
    It may also be a classifier of your own, which `class_names`, `mean` and `std` describe.
    """
    options = model_options(class_names, mean, std)
    return evaluate_folder(Path(run), Path(data), listed(archs), options, on_progress)
