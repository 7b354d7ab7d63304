"""The accuracy of a run's subnets, or of a winner's files."""

from collections.abc import Iterable
from pathlib import Path

from lutnas.options import StrPath, listed
from lutnas.progress import OnProgress, ignore
from lutnas.results import Evaluation
from lutnas.winner.evaluate import evaluate_folder


def evaluate(
    run: StrPath,
    data: StrPath,
    archs: str | Iterable[str] = (),
    *,
    on_progress: OnProgress = ignore,
) -> list[Evaluation]:
    """Test subnets, by default the smallest, medium and largest, on the labelled images at `data`.

    Images that were trained on are left out.
    `run` may also be a winner. Then each of its exported files is tested, in its own runtime.
    """
    return evaluate_folder(Path(run), Path(data), listed(archs), on_progress)
