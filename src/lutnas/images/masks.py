"""The segmentation masks that many data sets keep beside their photos."""

import re
from collections.abc import Collection

_MASKS = re.compile(
    r"masks?|trimaps|segmentations?|segmentation(class|object)|ground_?truth|annotations|labels"
)
_PHOTOS = re.compile(r"(jpeg)?images?|imgs?|photos")


def find_masks(names: Collection[str]) -> set[str]:
    """`masks/` beside `images/`, or `a_mask.png` beside `a.png`. A class may be called mask."""
    stems = {name: name.casefold().rpartition(".")[0] for name in names}
    every_stem, folders = set(stems.values()), {stem.rpartition("/")[0] for stem in stems.values()}

    def parents_of(kind: re.Pattern[str], folder: str) -> set[str]:
        parts = folder.split("/")
        return {"/".join(parts[:depth]) for depth, part in enumerate(parts) if kind.fullmatch(part)}

    with_photos = {parent for folder in folders for parent in parents_of(_PHOTOS, folder)}
    of_masks = {folder for folder in folders if parents_of(_MASKS, folder) & with_photos}
    return {
        name
        for name, stem in stems.items()
        if stem.rpartition("/")[0] in of_masks
        or (
            (match := re.fullmatch(r"(.+)[_-](mask|segmentation)(_[0-9]+)?", stem))
            and match[1] in every_stem
        )
    }
