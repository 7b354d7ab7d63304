"""Images ready to be batched: in memory, or decoded as they are asked for."""

import math
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lutnas.errors import RunError
from lutnas.images.catalogue import Item, Pixels
from lutnas.images.decode import UnreadableError, decode
from lutnas.progress import OnProgress, Progress

Indices = NDArray[np.int64]

MEMORY_BYTES = 2 * 2**30  # a larger set is streamed
UNLABELLED = -1
_CHUNK = 256
_DECODERS = 8


class Skipped(NamedTuple):
    file: str
    reason: str


@dataclass(frozen=True)
class Images:
    """A view of some rows of a store. `digests` tell images apart by their content."""

    fetch: Callable[[Indices], Pixels]
    rows: Indices
    labels: Indices
    digests: Indices

    @classmethod
    def of(cls, pixels: Pixels, labels: Indices | None = None) -> "Images":
        labels = np.full(len(pixels), UNLABELLED) if labels is None else labels
        digests = np.array([_digest(image) for image in pixels], np.int64)
        return cls(pixels.__getitem__, np.arange(len(pixels)), labels, digests)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Indices | NDArray[np.bool_] | slice) -> "Images":
        return Images(self.fetch, self.rows[chosen], self.labels[chosen], self.digests[chosen])

    def __add__(self, other: "Images") -> "Images":
        def fetch(rows: Indices) -> Pixels:
            is_ours = rows < len(self)
            parts = [self[rows[is_ours]].pixels(), other[rows[~is_ours] - len(self)].pixels()]
            return np.concatenate(parts)[np.argsort(np.argsort(~is_ours, kind="stable"))]

        labels, digests = np.r_[self.labels, other.labels], np.r_[self.digests, other.digests]
        return Images(fetch, np.arange(len(labels)), labels, digests)

    def pixels(self) -> Pixels:
        """Images, rows, columns, RGB."""
        return self.fetch(self.rows)

    def batches(self, size: int) -> list["Images"]:
        """Of nearly equal sizes, so that none is too small to normalise by."""
        parts = np.array_split(np.arange(len(self)), max(1, -(-len(self) // size)))
        return [self[part] for part in parts if len(part)]

    def without_labels(self) -> "Images":
        return replace(self, labels=np.full(len(self), UNLABELLED))


def load(
    items: Sequence[Item], classes: Sequence[str], resolution: int, on_progress: OnProgress
) -> tuple[Images, list[Skipped]]:
    """Every image is decoded once now, so that none fails in the middle of a run."""
    shape = (resolution, resolution, 3)
    fits = len(items) * math.prod(shape) <= MEMORY_BYTES
    held = np.empty((len(items) if fits else 0, *shape), np.uint8)
    digests, skipped = {}, []
    for start in range(0, len(items), _CHUNK):
        on_progress(Progress("Reading images", start / len(items)))
        for row, image in enumerate(_decode_all(items[start : start + _CHUNK], resolution), start):
            if isinstance(image, Skipped):
                skipped.append(image)
                continue
            digests[row] = _digest(image)
            if fits:
                held[row] = image

    def stream(rows: Indices) -> Pixels:
        images = _decode_all([items[row] for row in rows], resolution)
        if lost := next((image for image in images if isinstance(image, Skipped)), None):
            raise RunError(f"Cannot read {lost.file} any more: {lost.reason}. Restore it.")
        return np.array(images, np.uint8).reshape(-1, *shape)

    number = {name: index for index, name in enumerate(classes)}
    labels = [number.get(items[row].label or "", UNLABELLED) for row in digests]
    columns = (np.array(each, np.int64) for each in ([*digests], labels, [*digests.values()]))
    return Images(held.__getitem__ if fits else stream, *columns), skipped


def _decode_all(items: Sequence[Item], resolution: int) -> list[Pixels | Skipped]:
    def attempt(item: Item) -> Pixels | Skipped:
        try:
            return decode(item, resolution)
        except UnreadableError as error:
            return Skipped(item.name, str(error))

    if all(isinstance(item.source, np.ndarray) for item in items):  # too quick to share out
        return list(map(attempt, items))
    with ThreadPoolExecutor(_DECODERS) as decoders:
        return list(decoders.map(attempt, items))


def _digest(image: Pixels) -> int:
    data = image.tobytes()
    return (zlib.crc32(data) << 31) ^ zlib.adler32(data)
