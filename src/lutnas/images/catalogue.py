"""A data set before any image is decoded: what there is, and its labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lutnas.images.trees import Reader

Split = Literal["train", "test"]
Purpose = Literal["train", "unlabelled", "validation", "test"]
Pixels = NDArray[np.uint8]


class Item(NamedTuple):
    """`source` reads an image file, or is the image: rows, columns and, unless grey, RGB."""

    name: str
    source: Reader | Pixels
    label: str | None


@dataclass(frozen=True)
class Catalogue:
    items: list[Item]
    classes: list[str]  # in output order
    remark: str | None = None
    is_for_training: bool = False  # known to be a training split

    @classmethod
    def of_arrays(
        cls, images: Pixels, labels: Iterable[int], classes: Sequence[str]
    ) -> "Catalogue":
        pairs = enumerate(zip(images, labels, strict=True))
        return cls([Item(f"image {n}", image, classes[k]) for n, (image, k) in pairs], [*classes])
