"""Commands that use a winner."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import lutnas
from lutnas._util.files import safe_name
from lutnas._util.outputs import descriptor_of
from lutnas.cli.command import Outcome
from lutnas.cli.options import (
    ClassNames,
    LabelColumn,
    Layout,
    Mean,
    Std,
    Text,
    Verbose,
    device_option,
    flag,
    option,
)
from lutnas.cli.summaries import of_training, of_winners
from lutnas.errors import InputError
from lutnas.progress import OnProgress

_Winner = Annotated[str, Argument(help="The folder that search wrote, or a model file in it.")]


def classify(
    on_progress: OnProgress,
    winner: Annotated[str, Argument(help="A winner, or an ONNX or LiteRT classifier.")],
    paths: Annotated[list[str], Argument(help="Images, folders or archives.")],
    top: Annotated[int, option("N", "How many classes to give.")] = 3,
    csv: Annotated[Text, option("FILE", "Write the labels there; - is standard output.")] = None,
    class_names: ClassNames = None,
    mean: Mean = None,
    std: Std = None,
) -> Outcome:
    """Label images with a winner, or with a model of your own.

    lutnas classify best/ photo.jpg
    """
    from lutnas.winner.classify import as_csv

    is_piped = csv is not None and (csv == "-" or descriptor_of(Path(csv)) == 1)
    file = None if is_piped else csv
    found = lutnas.classify(
        winner,
        paths,
        top=top,
        csv=file,
        class_names=class_names,
        mean=mean,
        std=std,
        on_progress=on_progress,
    )
    if is_piped:
        return Outcome(found, lambda: as_csv(found), "utf-8")
    wrote = f"Wrote {len(found):,} rows to {file}."
    return Outcome(found, lambda: wrote if file else of_training.classifications(found))


def review(
    on_progress: OnProgress,
    photos: Annotated[str, Argument(help="Labelled photos.")],
    unlabelled: Annotated[Text, option("PATH", "Photos that you could label next.")] = None,
    count: Annotated[int, option("N", "How many of those to choose.")] = 50,
    winner: Annotated[Text, option("DIR", "Also show this winner's mistakes.")] = None,
    test: Annotated[Text, option("PATH", "Labelled photos to find those among.")] = None,
    teacher: Annotated[Text, option("SOURCE", "A backbone to judge by, in place of ours.")] = None,
    layout: Layout = None,
    label_column: LabelColumn = None,
    out: Annotated[str, option("FILE", "The page, which holds your photos.")] = "review.html",
    csv: Annotated[Text, option("FILE", "Write the same lists there.")] = None,
) -> Outcome:
    """Find wrong labels, and the photos most worth labelling.

    lutnas review photos/ --unlabelled rest/
    """
    result = lutnas.review(**locals())  # no other local may be assigned before this line
    return Outcome(result, lambda: of_training.review(result))


def convert(
    on_progress: OnProgress,
    winner: _Winner,
    out: Annotated[Text, option("DIR", "Default: WINNER-RUNTIME, beside the winner.")] = None,
    device: Annotated[Text, device_option("Time the new file on this device.")] = None,
    data: Annotated[Text, option("PATH", "Labelled images to test the new file on.")] = None,
    integer_io: Annotated[bool, flag("--integer-io", "In int8, take and give bytes.")] = False,
    verbose: Verbose = False,
    **options: Any,
) -> Outcome:
    """Write a winner for another runtime or precision.

    lutnas convert best/ --runtime litert --precision int8 --device s23
    """
    words = [word for word in (options["runtime"], options["precision"]) if word]
    if not words:
        raise InputError("Say what to convert to, with --runtime and perhaps --precision.")
    source = Path(winner).parent if Path(winner).is_file() else Path(winner)
    if source.name in ("", ".."):  # "." and ".." have no name to add a suffix to
        source = source.resolve()
    folder = Path(out or f"{source}-{safe_name('-'.join(words))}")
    options |= {"device": device, "data": data, "on_progress": on_progress}
    result = lutnas.convert(winner, out=folder, integer_io=integer_io, **options)
    return Outcome(result, lambda: of_winners.search(result, folder, verbose))
