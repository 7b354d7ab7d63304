"""The accuracy of a run's subnets, or of a winner's files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lutnas._util.outputs import check_outputs, write_outputs
from lutnas.options import Colour, StrPath, listed, model_options, optional_path
from lutnas.progress import OnProgress, ignore
from lutnas.results import Evaluation
from lutnas.winner.evaluate import evaluate_folder
from lutnas.winner.mistakes import mistakes_as_csv


def evaluate(
    run: StrPath,
    data: StrPath,
    archs: str | Iterable[str] = (),
    *,
    strangers: StrPath | None = None,
    csv: StrPath | None = None,
    class_names: StrPath | Sequence[str] | None = None,
    mean: Colour | None = None,
    std: Colour | None = None,
    on_progress: OnProgress = ignore,
) -> list[Evaluation]:
    """Test subnets, by default the smallest, medium and largest, on the labelled images at `data`.

    Images that were trained on are left out. `csv` gets every mistake.
    `run` may also be a winner. Then each of its exported files is tested, in its own runtime,
    and also on any `strangers`, which are images of none of its classes.
    It may also be a classifier of your own, which `class_names`, `mean` and `std` describe.
    """
    options = model_options(class_names, mean, std)
    check_outputs(csv)
    others = optional_path(strangers)
    results = evaluate_folder(Path(run), Path(data), listed(archs), others, options, on_progress)
    if csv:
        text = mistakes_as_csv(results)
        write_outputs({Path(csv): text.encode(errors="backslashreplace")}, on_progress)
    return results
