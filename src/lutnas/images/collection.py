"""Images ready to be batched: in memory, or decoded as they are asked for."""

import math
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from lutnas.errors import RunError
from lutnas.images.catalogue import Item, Pixels, Reading
from lutnas.images.decode import WHITES, Decoded, UnreadableError, decode
from lutnas.progress import OnProgress, Progress

Indices = NDArray[np.int64]

MEMORY_BYTES = 2 * 2**30  # for all the sets in use together; what would go beyond is streamed
UNLABELLED = -1
_CHUNK = 256
_DECODERS = 8
_HELD = WeakValueDictionary[int, Pixels]()


class Skipped(NamedTuple):
    file: str
    reason: str


@dataclass(frozen=True)
class Images:
    """A view of some rows of a store. `digests` tell images apart by their content.

    Images that are not independent, such as the frames of one clip, share a number in `groups`.
    """

    fetch: Callable[[Indices], Pixels]
    rows: Indices
    labels: Indices
    digests: Indices
    groups: Indices

    @classmethod
    def of(cls, pixels: Pixels, labels: Indices | None = None) -> "Images":
        labels = np.full(len(pixels), UNLABELLED) if labels is None else labels
        digests = np.array([_digest(image) for image in pixels], np.int64)
        return cls(pixels.__getitem__, np.arange(len(pixels)), labels, digests, digests)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Indices | NDArray[np.bool_] | slice) -> "Images":
        columns = (self.rows, self.labels, self.digests, self.groups)
        return Images(self.fetch, *(column[chosen] for column in columns))

    def __add__(self, other: "Images") -> "Images":
        def fetch(rows: Indices) -> Pixels:
            is_ours = rows < len(self)
            parts = [self[rows[is_ours]].pixels(), other[rows[~is_ours] - len(self)].pixels()]
            parts = [part for part in parts if len(part)] or parts[:1]
            ours_first = np.argsort(~is_ours, kind="stable")
            as_asked = np.argsort(ours_first)
            return np.concatenate(parts)[as_asked]

        labels = np.r_[self.labels, other.labels]
        digests = np.r_[self.digests, other.digests]
        groups = np.r_[self.groups, other.groups]
        return Images(fetch, np.arange(len(labels)), labels, digests, groups)

    @property
    def group_count(self) -> int:
        """The number of equally large groups that would tell as much as these do."""
        sizes = np.unique(self.groups, return_counts=True)[1]
        return round(len(self) ** 2 / max(int(np.square(sizes).sum()), 1))

    def pixels(self) -> Pixels:
        """Return the pixels, indexed by image, row, column and RGB channel."""
        return self.fetch(self.rows)

    def batches(self, size: int) -> list["Images"]:
        """Split into batches of nearly equal size, so that none is too small for batch norm."""
        parts = np.array_split(np.arange(len(self)), max(1, math.ceil(len(self) / size)))
        return [self[part] for part in parts if len(part)]

    def shuffled(self) -> "Images":
        """Return the images in a random order, which is the same every time."""
        return self[np.random.default_rng(0).permutation(len(self))]

    def without(self, others: "Images") -> "Images":
        """Return the images whose content is not among the others, in their order."""
        return self[~np.isin(self.digests, others.digests)]

    def without_labels(self) -> "Images":
        return replace(self, labels=np.full(len(self), UNLABELLED))


class Loaded(NamedTuple):
    """The result of `load`. The images' `rows` are their places among the items."""

    images: Images
    fingerprints: list[bytes]
    skipped: list[Skipped]
    white_level: int | None
    peak: float  # among the images of over 8 bits


def load(
    items: Sequence[Item],
    classes: Sequence[str],
    resolution: int,
    reading: Reading,
    on_progress: OnProgress,
) -> Loaded:
    """Decode every image once now, so that none fails in the middle of a run."""
    shape = (resolution, resolution, 3)
    in_use = sum(each.nbytes for each in _HELD.values())
    fits = in_use + len(items) * math.prod(shape) <= MEMORY_BYTES
    held = np.empty((len(items) if fits else 0, *shape), np.uint8)
    _HELD[id(held)] = held
    digests = {}
    fingerprints = {}
    peaks = {}
    skipped = []

    def read(rows: Sequence[int]) -> None:
        for start in range(0, len(rows), _CHUNK):
            on_progress(Progress("Reading images", start / len(rows)))
            part = rows[start : start + _CHUNK]
            decoded = _decode_all([items[row] for row in part], resolution, reading)
            for row, image in zip(part, decoded, strict=True):
                if isinstance(image, Skipped):
                    skipped.append(image)
                    continue
                digests[row] = _digest(image.pixels)
                fingerprints[row] = image.fingerprint
                if image.peak is not None:
                    peaks[row] = image.peak
                if fits:
                    held[row] = image.pixels

    read(range(len(items)))
    peak = max(peaks.values(), default=0)
    if peaks and not reading.white_level:
        reading = replace(reading, white_level=next(each for each in WHITES if peak <= each))
        if reading.white_level != WHITES[-1]:  # the first pass assumed the highest level
            read(list(peaks))

    def stream(rows: Indices) -> Pixels:
        images = []
        for image in _decode_all([items[row] for row in rows], resolution, reading):
            if isinstance(image, Skipped):
                raise RunError(f"Cannot read {image.file} any more: {image.reason}. Restore it.")
            images.append(image.pixels)
        return np.array(images, np.uint8).reshape(-1, *shape)

    number = {name: index for index, name in enumerate(classes)}
    labels = [number.get(items[row].label or "", UNLABELLED) for row in digests]
    rows = np.array(list(digests), np.int64)
    contents = np.array(list(digests.values()), np.int64)
    fetch = held.__getitem__ if fits else stream
    images = Images(fetch, rows, np.array(labels, np.int64), contents, groups=contents)
    return Loaded(images, [*fingerprints.values()], skipped, reading.white_level, peak)


def _decode_all(
    items: Sequence[Item], resolution: int, reading: Reading
) -> list[Decoded | Skipped]:
    def attempt(item: Item) -> Decoded | Skipped:
        try:
            return decode(item, resolution, reading)
        except UnreadableError as error:
            return Skipped(item.name, str(error))

    if all(isinstance(item.source, np.ndarray) for item in items):  # too quick to share out
        return list(map(attempt, items))
    with ThreadPoolExecutor(_DECODERS) as decoders:
        return list(decoders.map(attempt, items))


def _digest(image: Pixels) -> int:
    data = image.tobytes()
    return (zlib.crc32(data) << 31) ^ zlib.adler32(data)
