"""Knowing the same picture again, though it was saved anew, resized or renamed.

A fingerprint is a digest and perceptual hashes. It holds no picture, so it may be passed on.
"""

import hashlib
import zlib
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Fingerprints = NDArray[np.void]
Rows = NDArray[np.int64]

_SIDE = 16
_BITS = 256
_VIEWS = 2  # the central square, which a crop keeps, and the whole frame, which a stretch keeps
FINGERPRINT = np.dtype(
    [
        ("digest", "<i8"),
        ("hashes", "u1", (_VIEWS, _BITS // 8)),
        ("greys", "u1", (_VIEWS,)),
        ("label", "<u4"),  # a checksum of its class's name
    ]
)
_MOST_BITS_APART = 11  # their edges then correlate at about 0.99
_MOST_GREYS_APART = 3
_NEIGHBOURS = 4
_MOST_COPIES = 8


def fingerprint(image: Image.Image, content: bytes, label: str | None = None) -> bytes:
    """Return the digest of `content`, with hashes of the image's edges."""
    grey = image.convert("L")
    size = (_SIDE, _SIDE)
    method = Image.Resampling.BILINEAR
    views = np.array([ImageOps.fit(grey, size, method), grey.resize(size, method)], np.float32)
    edges = np.hstack([np.diff(views, axis=axis).reshape(_VIEWS, -1) for axis in (1, 2)])
    hashes = np.packbits(np.einsum("be,ve->vb", _directions(), edges) > 0, axis=1)
    digest = int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)
    label_digest = zlib.crc32((label or "").encode(errors="replace"))
    return np.array((digest, hashes, views.mean((1, 2)), label_digest), FINGERPRINT).tobytes()


def find_copies(prints: Fingerprints) -> Rows:
    """For each image, return the row of the first one that shows the same picture.

    A crowd of look-alikes comes from a fixed camera. In a crowd, only equal digests are copies.
    """
    _, distinct, inverse = np.unique(prints["digest"], return_index=True, return_inverse=True)
    hashes = prints["hashes"][distinct]
    greys = prints["greys"][distinct].astype(np.int16)
    links = [each for n in range(_VIEWS) for each in _look_alikes(hashes[:, n], greys[:, n])]
    alike = connected(np.concatenate(links), len(distinct))
    sizes = np.bincount(alike)[alike]
    labels = prints["label"][distinct]
    pairs = np.unique(np.c_[alike, labels][labels > 0], axis=0)
    classes = np.bincount(pairs[:, 0], minlength=len(distinct))[alike]
    is_crowd = (sizes > _MOST_COPIES) | ((sizes > 2) & (classes > 1))
    pictures = np.where(is_crowd, np.arange(len(distinct)), alike)
    return first_rows(pictures[inverse])


def connected(pairs: Rows, count: int) -> Rows:
    """For each of `count` rows, return the first row that the pairs connect it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return first_rows(connected_components(links, directed=False)[1])


def first_rows(values: Rows) -> Rows:
    """For each value, return the row where it first appears."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(firsts[inverse], np.int64)


def _look_alikes(hashes: NDArray[np.uint8], greys: NDArray[np.int16]) -> Iterator[Rows]:
    """Yield pairs of rows whose hashes and grey levels are close.

    It sorts by each part of the hash and compares neighbours, so that the time is not quadratic.
    """
    has_edges = np.asarray(hashes.any(axis=1))
    for start in range(0, hashes.shape[1], 2):
        keys = np.roll(hashes, -start, axis=1)[:, :4].copy().view(">u4").ravel()
        order = np.argsort(keys, kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            one, other = order[:-step], order[step:]
            bits_apart = np.unpackbits(hashes[one] ^ hashes[other], axis=1).sum(axis=1)
            is_alike = has_edges[one] & (bits_apart <= _MOST_BITS_APART)
            is_alike &= np.abs(greys[one] - greys[other]) <= _MOST_GREYS_APART
            yield np.c_[one, other][is_alike]


@cache
def _directions() -> NDArray[np.float32]:
    """Return random signs. Stored hashes depend on them, and NumPy may change its generators."""
    edges = 2 * _SIDE * (_SIDE - 1)
    noise = hashlib.shake_128(b"lutnas").digest(_BITS * edges // 8)
    bits = np.unpackbits(np.frombuffer(noise, np.uint8)).reshape(_BITS, edges)
    return bits.astype(np.float32) * 2 - 1
