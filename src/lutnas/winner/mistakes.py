"""A model's mistakes by name, as CSV."""

from collections.abc import Sequence

from lutnas._util.csv_rows import to_csv
from lutnas.results import Evaluation, ReviewedPhoto

COLUMNS = ["file", "label", "guess", "probability", "format_version"]


def photo_row(photo: ReviewedPhoto) -> dict[str, object]:
    return vars(photo) | {"format_version": 1}


def mistakes_as_csv(results: Sequence[Evaluation]) -> str:
    rows = [
        {"model": result.file or result.arch} | photo_row(each)
        for result in results
        for each in result.mistakes or ()
    ]
    return to_csv(rows, ["model", *COLUMNS])
