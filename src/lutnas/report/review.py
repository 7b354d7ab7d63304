"""The page of a review: thumbnails with their names, in one HTML file that loads nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lutnas.images.collection import Images
from lutnas.images.thumbnails import jpeg_thumbnail
from lutnas.report.page import jpeg_address, rendered
from lutnas.results import ReviewedPhoto

MOST_SHOWN = 1000  # in each list
_SIDE = 160


class Shown(NamedTuple):
    """A list of photos, their images in the same order, and the data sets that they are from."""

    photos: list[ReviewedPhoto]
    images: Images
    roots: Sequence[Path]


class _Tile(NamedTuple):
    address: str
    name: str
    photo: ReviewedPhoto


def review_page(suspects: Shown, to_label: Shown, mistakes: Shown | None) -> bytes:
    lists = {"suspects": suspects, "to_label": to_label, "mistakes": mistakes}
    counts = {name: len(shown.photos) for name, shown in lists.items() if shown}
    tiles = {name: _tiles(shown) for name, shown in lists.items() if shown}
    return rendered("review.html", counts=counts, tiles=tiles)


def _tiles(shown: Shown) -> list[_Tile]:
    if not shown.photos:
        return []
    pixels = shown.images[:MOST_SHOWN].pixels()
    return [
        _Tile(
            jpeg_address(jpeg_thumbnail(image, _SIDE)), _name(Path(photo.file), shown.roots), photo
        )
        for photo, image in zip(shown.photos, pixels, strict=False)
    ]


def _name(file: Path, roots: Sequence[Path]) -> str:
    """Return a file's name from its data set on. The folders above may be named for the user."""
    root = next(each for each in roots if file.is_relative_to(each))
    return Path(root.name, file.relative_to(root)).as_posix()
